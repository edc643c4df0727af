"""The rows of one domain, as a reader returns them."""

import hashlib
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from study.core.data import Array
from study.core.errors import SettingError

T = TypeVar("T")
MAX_VALUES = 2_000_000_000
"""The largest number of values in one data set, which is 8 GB in single precision."""
MAX_GENERATED_VALUES = 500_000_000
"""The same for generated data, of which each run holds its own."""


@dataclass(frozen=True)
class Domain:
    """The rows of one domain as they were read, before any scaling.

    Attributes:
        x: The features, (rows, features), with NaN for a missing value.
        y: The labels, (rows,), as whole numbers or text. Empty text is a missing label. For
            regression, or several binary tasks, they are numbers (rows, tasks), with NaN for none.
        rows: Optional names of the rows, such as file names. By default the rows are numbered.
        content: Text that replaces x in run ids, for when x only holds indices of the real data.
        columns: For a table, each feature column's categories, or None for a numeric column. For a
            libsvm file, the keys are the indices of the first and the last feature. Arrays may
            add the shape of a row.
        splits: The data set's own split of each row, such as `train`, if it has splits.
        z: The true latents, (rows, latents), if they are known. Only scoring reads them.
        groups: The group of each row, such as its patient, as a number that all domains share.
        copies: For each row, a number that only the rows equal to it have, in any domain. It is
            None if no row has a copy, or if equal rows are natural for the data.
        is_linked: Whether another domain has one of its groups, or a copy of one of its rows.
        label_keys: The labels that run ids spell in another way, such as `sick` for `Sick`. The
            classes are in the order of those spellings.
    """

    x: Array
    y: Array
    rows: Sequence[str] = ()
    content: str = ""
    columns: Mapping[str, list[str] | None] | None = None
    splits: Array | None = None
    z: Array | None = None
    groups: Array | None = None
    copies: Array | None = None
    is_linked: bool = False
    label_keys: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def known(self) -> Array:
        """A mask that is True for each row that has a label."""
        if self.y.ndim == 2:
            return np.asarray(~np.isnan(self.y).any(axis=1))
        return self.y != "" if self.y.dtype.kind in "UO" else np.ones(len(self.y), bool)

    @cached_property
    def counts(self) -> Counter[Any]:
        """The number of rows with each label, if the labels are classes."""
        return Counter(self.y[self.known].tolist() if self.y.ndim == 1 else ())

    @cached_property
    def classes(self) -> frozenset[str]:
        """The labels that its rows have, as text."""
        return frozenset(map(str, self.counts))

    @cached_property
    def labelled(self) -> int:
        """The number of rows that have a label."""
        return int(self.known.sum())

    @cached_property
    def has_missing(self) -> bool:
        """Whether some feature of some row is missing."""
        return bool(np.isnan(self.x.max(initial=0)))

    @cached_property
    def split_names(self) -> frozenset[str]:
        """The data set's own splits from which it has rows."""
        return frozenset(() if self.splits is None else self.splits.tolist())

    def once(self, purpose: str, key: Hashable, compute: Callable[[], T]) -> T:
        """Return the result of `compute`, or the last one for this purpose if `key` is the same.

        A study with many targets asks the same of each domain for every one of them.
        """
        known: dict[str, tuple[Hashable, T]] = vars(self).setdefault("_known", {})
        if purpose not in known or known[purpose][0] != key:
            known[purpose] = key, compute()
        return known[purpose][1]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_known"}

    def occurring(self, unseen: Array | None) -> Array:
        """Return a mask of the features that some row has, of those not in the mask `unseen`."""
        if unseen is None:
            return self.once("occurring", None, lambda: np.asarray(self.x.any(axis=0)))
        return np.asarray(self.x.any(axis=0, where=~unseen[:, None]))

    def only(self, mask: Array) -> "Domain":
        """Return the rows for which `mask` is True. They keep their names or numbers."""
        if mask.all():
            return self
        names = np.array(self.rows or range(1, len(mask) + 1))[mask].astype(str).tolist()
        by_row = {key: getattr(self, key) for key in ("x", "y", "splits", "z", "groups", "copies")}
        chosen: Any = {key: values[mask] for key, values in by_row.items() if values is not None}
        return replace(self, rows=names, **chosen)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the features, labels and true latents, for run ids."""
        content = hashlib.sha256(str(self.x.shape).encode())
        content.update(self.content.encode() or np.ascontiguousarray(self.x).data)
        labels, keys = self.y.tolist(), self.label_keys
        is_text = keys and self.y.ndim == 1
        content.update(repr([keys.get(y, y) for y in labels] if is_text else labels).encode())
        if self.z is not None:
            content.update(np.ascontiguousarray(self.z).data)
        return content.hexdigest()


Files = Mapping[str, Domain]
"""The domains that a kind of data has read from disk, by name."""


class LeftOut(NamedTuple):
    """Files that were found but not used.

    Attributes:
        domain: The domain in which they lie, or "" if they belong to none.
        reason: Why, in words that can follow the files' count, such as "ending in .txt".
        names: Their paths, relative to the data's folder.
    """

    domain: str
    reason: str
    names: Sequence[str]


class ReadFiles(dict[str, Domain]):
    """`Files` with what the reader has to tell the user. `study plan` and the report show both.

    Attributes:
        cautions: Warnings, each a whole sentence, such as about a column that gives the label away.
        notes: Sentences on how the files were read, for the summary of the data.
        kept: The columns that the setting `keep` names, if the reader has to look them up.
        no_label: For some domains, a label that stands for none in the format of their files.
        gathered: What `gather` has made of these files, by the settings that it depends on.
    """

    def __init__(self, domains: Files | None = None) -> None:
        super().__init__(domains or {})
        self.left_out: list[LeftOut] = []
        self.cautions: list[str] = []
        self.notes: list[str] = []
        self.kept: list[str] = []
        self.no_label: dict[str, str] = {}
        self.gathered: dict[Hashable, Files] = {}


def check_size(key: str, values: int, limit: int = MAX_VALUES) -> None:
    """Raise an error about the setting `key` if this many values exceed the limit."""
    if values > limit:
        raise SettingError(
            key, f"makes {values:,} numbers, and the limit is {limit:,}. Use less data."
        )
