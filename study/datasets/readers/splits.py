"""Recognises the names of a data set's own splits, such as `train` and `test`."""

import re
from collections.abc import Collection
from typing import Literal

from study.core.errors import SettingError, suggest

Splits = tuple[str, ...] | Literal["none"] | None
"""The `splits` setting: those to read, "none" if no name is a split's, or None to read all."""

FULL = "full"
"""The split that holds all the others again, as in VLCS."""
_SPELLINGS = {
    "train": ("train", "training", "trn"),
    "validation": ("validation", "val", "valid", "crossval", "dev"),
    "test": ("test", "testing", "tst", "eval"),
    "id_val": ("id_val",),
    "id_test": ("id_test",),
    FULL: ("full", "all"),
}
_SPLITS = {spelling: split for split, spellings in _SPELLINGS.items() for spelling in spellings}
_WORDS = "|".join(sorted(_SPLITS, key=len, reverse=True))
_SPLIT_LAST = re.compile(rf"(?P<domain>.+?)[-_. ](?P<split>{_WORDS})", re.IGNORECASE)
_SPLIT_FIRST = re.compile(rf"(?P<split>{_WORDS})[-_. ](?P<domain>.+)", re.IGNORECASE)


def split_named(name: str) -> str | None:
    """Return the split that a folder's name or a cell stands for, or None if it is not one."""
    return _SPLITS.get(name.strip().casefold())


def domain_and_split(stem: str) -> tuple[str, str | None]:
    """Take a file's name such as `clipart_train` apart. Without a split, it is all the domain's."""
    found = _SPLIT_LAST.fullmatch(stem) or _SPLIT_FIRST.fullmatch(stem)
    return (found["domain"], split_named(found["split"])) if found else (stem, None)


def splits_to_read(domain: str, found: Collection[str], wanted: Splits) -> list[str]:
    """Choose among the splits that a domain has, in the order of `found`.

    By default these are all, except that `full` stands for the others.
    """
    if not isinstance(wanted, tuple):
        return [FULL] if FULL in found else list(found)
    names = [split_named(name) or name for name in wanted]
    if not (chosen := [split for split in found if split in names]):
        problem = f"leaves no rows of {domain}. {suggest(next(iter(names), ''), list(found))}"
        raise SettingError("splits", problem)
    if FULL in chosen and len(chosen) > 1:
        raise SettingError("splits", f"has {FULL}, which repeats the other splits. Give it alone.")
    return chosen
