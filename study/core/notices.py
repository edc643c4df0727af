"""Shows a warning only once, however many stacks and workers raise it."""

import logging
from functools import cache


@cache
def warn_once(text: str) -> None:
    """Logs a new warning to the logger `study`, which by default prints to standard error."""
    logging.getLogger("study").warning("Warning: %s", text)
