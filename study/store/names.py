"""The names that MLflow accepts for metrics, params and tags."""

import re
from functools import cache

from study.core.notices import warn_once
from study.core.settings import digest

_CHARACTERS = 250


@cache
def is_valid_name(name: str) -> bool:
    """Whether MLflow stores this name just as it is."""
    return len(name) <= _CHARACTERS and bool(re.fullmatch(r"\w[\w.\-: ]*(/\w[\w.\-: ]*)*", name))


@cache
def metric_name(name: str) -> str:
    """Replaces the characters that MLflow refuses in a metric's name, as in `coral (raw)`.

    A hash keeps two such names apart. The report takes the true names from the run's tags.
    """
    if is_valid_name(name):
        return name
    valid = re.sub(r"[^\w\- ]", "_", name)[: _CHARACTERS - 10] + f" {digest(name)[:4]}"
    warn_once(f"MLflow does not accept the name {name} for a metric, and shows it as {valid}.")
    return valid
