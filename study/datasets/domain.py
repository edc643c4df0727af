"""The rows of one domain, as a reader returns them."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from study.core.data import Array
from study.core.errors import SettingError

MAX_VALUES = 500_000_000
"""The largest number of values in one data set, which is 2 GB in single precision."""


@dataclass(frozen=True)
class Domain:
    """The rows of one domain as they were read, before any scaling.

    Attributes:
        x: The features, (rows, features), with NaN for a missing value.
        y: The labels, (rows,), as whole numbers or text. Empty text is a missing label.
        rows: Optional names of the rows, such as file names. By default the rows are numbered.
        content: Text that replaces x in run ids, for when x only holds indices of the real data.
        columns: For a table, each feature column's categories, or None for a numeric column. For a
            libsvm file, the keys are the indices of the first and the last feature.
    """

    x: Array
    y: Array
    rows: Sequence[str] = ()
    content: str = ""
    columns: Mapping[str, list[str] | None] | None = None

    @cached_property
    def known(self) -> Array:
        """A mask that is True for each row that has a label."""
        return self.y != "" if self.y.dtype.kind == "U" else np.ones(len(self.y), bool)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the features and labels, for run ids."""
        content = hashlib.sha256(str(self.x.shape).encode())
        content.update(self.content.encode() or np.ascontiguousarray(self.x).data)
        content.update(repr(self.y.tolist()).encode())
        return content.hexdigest()


Files = Mapping[str, Domain]
"""The domains that a kind of data has read from disk, by name."""


def check_size(key: str, values: int) -> None:
    """Raise an error about the setting `key` if this many values exceed `MAX_VALUES`."""
    if values > MAX_VALUES:
        raise SettingError(
            key, f"makes {values:,} numbers, and the limit is {MAX_VALUES:,}. Use less data."
        )
