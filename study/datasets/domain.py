"""The rows of one domain, as a reader returns them."""

import hashlib
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from study.core.data import Array
from study.core.errors import SettingError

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
            libsvm file, the keys are the indices of the first and the last feature.
        splits: The data set's own split of each row, such as `train`, if it has splits.
        z: The true latents, (rows, latents), if they are known. Only scoring reads them.
    """

    x: Array
    y: Array
    rows: Sequence[str] = ()
    content: str = ""
    columns: Mapping[str, list[str] | None] | None = None
    splits: Array | None = None
    z: Array | None = None

    @cached_property
    def known(self) -> Array:
        """A mask that is True for each row that has a label."""
        if self.y.ndim == 2:
            return np.asarray(~np.isnan(self.y).any(axis=1))
        return self.y != "" if self.y.dtype.kind in "UO" else np.ones(len(self.y), bool)

    def only(self, mask: Array) -> "Domain":
        """Return the rows for which `mask` is True. They keep their names or numbers."""
        if mask.all():
            return self
        names = np.array(self.rows or range(1, len(mask) + 1))[mask].astype(str).tolist()
        splits, z = (None if values is None else values[mask] for values in (self.splits, self.z))
        return replace(self, x=self.x[mask], y=self.y[mask], rows=names, splits=splits, z=z)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the features, labels and true latents, for run ids."""
        content = hashlib.sha256(str(self.x.shape).encode())
        content.update(self.content.encode() or np.ascontiguousarray(self.x).data)
        content.update(repr(self.y.tolist()).encode())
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
        gathered: What `gather` has made of these files, by the settings that it depends on.
    """

    def __init__(self, domains: Files | None = None) -> None:
        super().__init__(domains or {})
        self.left_out: list[LeftOut] = []
        self.cautions: list[str] = []
        self.gathered: dict[Hashable, Files] = {}


def check_size(key: str, values: int, limit: int = MAX_VALUES) -> None:
    """Raise an error about the setting `key` if this many values exceed the limit."""
    if values > limit:
        raise SettingError(
            key, f"makes {values:,} numbers, and the limit is {limit:,}. Use less data."
        )
