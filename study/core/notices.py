"""Warnings that a user hears once, however many stacks and workers raise them."""

import logging
from functools import cache


@cache
def warn_once(text: str) -> None:
    """To the logger `study`, which by default prints to standard error."""
    logging.getLogger("study").warning("Warning: %s", text)
