"""Recognises the names of a data set's own splits, such as `train` and `test`, and chooses some."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Literal

from study.core.errors import SettingError, suggest

Splits = tuple[str, ...] | Literal["none"] | None
"""The `splits` setting: those to read, "none" if no name is a split's, or None to read all."""

FULL = "full"
"""The split that holds all the others again, as in VLCS."""
NO_SPLIT = "other"
"""The split of rows that have none."""
TEST_SPLITS = frozenset({"test", "id_test"})
_SPELLINGS = {
    "train": ("train", "training", "trn"),
    "validation": ("validation", "val", "valid", "crossval", "dev"),
    "test": ("test", "testing", "tst", "eval"),
    "id_val": ("id_val",),
    "id_test": ("id_test",),
    FULL: ("full", "all"),
}
_SPLITS = {spelling: split for split, spellings in _SPELLINGS.items() for spelling in spellings}
_SPLIT = f"(?P<split>{'|'.join(sorted(_SPLITS, key=len, reverse=True))})"
_AT_AN_END = (rf"(?P<before>.+?)[-_. ]{_SPLIT}", rf"{_SPLIT}[-_. ](?P<after>.+)")
_INSIDE = rf"(?P<before>.+?[-_. ]){_SPLIT}[-_. ](?P<after>.+)"


def split_named(name: str) -> str | None:
    """Return the split that a folder's name or a cell stands for, or None if it is not one."""
    return _SPLITS.get(name.strip().casefold())


def split_name(written: str) -> str:
    """Return the name of any split, such as `train` for `Training` and `fold1` for `Fold1`."""
    return split_named(written) or written.lower()


def without_split(name: str, inside: bool = False) -> tuple[str, str]:
    """Take a name such as `clipart_train` apart. With `inside`, also `clipart_train_vgg`."""
    if split := split_named(name):
        return "", split
    for pattern in (*_AT_AN_END, _INSIDE) if inside else _AT_AN_END:
        if found := re.fullmatch(pattern, name, re.IGNORECASE):
            parts = found.groupdict()
            return parts.get("before", "") + parts.get("after", ""), _SPLITS[found["split"].lower()]
    return name, NO_SPLIT


def taken_apart(names: Sequence[str]) -> dict[str, tuple[str, str]]:
    """Return the domain and the split in each name. All may end alike, as `art_test_kfold` does."""
    apart = {name: without_split(name) for name in names}
    endings = {name.rpartition("_")[2] for name in names}
    if len(endings) == 1 and all(split == NO_SPLIT for _, split in apart.values()):
        apart = {name: without_split(name.rpartition("_")[0]) for name in names}
    return {n: (d, s) if d and s != NO_SPLIT else (n, NO_SPLIT) for n, (d, s) in apart.items()}


def domains_and_splits(names: Sequence[str], wanted: Splits) -> dict[str, tuple[str, str]]:
    """Return the domain and the split of each list or folder, given their names.

    Unless `splits` names some, the names stay whole if no domain then has two splits.
    """
    whole, apart = {name: (name, NO_SPLIT) for name in names}, taken_apart(names)
    for name, (domain, split) in apart.items():
        if split != NO_SPLIT and apart.get(domain) == (domain, NO_SPLIT):
            if wanted is None:
                raise SettingError(
                    "splits",
                    f"is needed, since {name} may be a split of {domain} or a domain of its own. "
                    f"Set splits: none for two domains, or name the splits to read, where {FULL} "
                    f"stands for {domain}.",
                )
            apart[domain] = domain, FULL
    are_joined = len({domain for domain, _ in apart.values()}) < len(names)
    return apart if isinstance(wanted, tuple) or (are_joined and wanted is None) else whole


def split_order(split: str) -> int:
    """A key that sorts the training rows first, and the test rows last."""
    return {"train": 0, "validation": 1, "test": 3}.get(split, 2)


def splits_to_read(found: Mapping[str, Collection[str]], wanted: Splits) -> dict[str, set[str]]:
    """Choose among each domain's splits. A domain without any is read whole.

    By default they are all read, except that `full` stands for the others.
    """
    with_splits = {domain: set(own) for domain, own in found.items() if set(own) != {NO_SPLIT}}
    whole = {domain: {NO_SPLIT} for domain in found}
    if not (isinstance(wanted, tuple) and with_splits):
        return whole | {domain: own & {FULL} or own for domain, own in with_splits.items()}
    names, known = set(map(split_name, wanted)), set().union(*with_splits.values())
    if unknown := sorted(names - known):
        hint = suggest(unknown[0], sorted(known))
        raise SettingError("splits", f"names {unknown[0]}, which is not a split. {hint}")
    for domain, own in with_splits.items():
        if not own & names:
            raise SettingError("splits", f"leaves no rows of {domain}. {suggest('', sorted(own))}")
        if {FULL} < own & names:
            problem = f"has {FULL}, which repeats the other splits. Give it alone."
            raise SettingError("splits", problem)
    return whole | {domain: own & names for domain, own in with_splits.items()}
