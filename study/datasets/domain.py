"""The rows of one domain, as a reader returns them."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from study.core.data import Array
from study.core.errors import SettingError

MAX_VALUES = 500_000_000
"""The most numbers in one data set: 2 GB in single precision."""


@dataclass(frozen=True)
class Domain:
    """One domain as it was read.

    Attributes:
        x: (rows, features), with NaN for a missing value.
        y: (rows,), whole numbers or text. Empty text is a missing label.
        rows: The rows' names, where they have better ones than their numbers.
        content: What stands for x in run ids, where x only points to the data.
        columns: For a table, each feature column's categories, or None for numbers. For a libsvm
            file, the numbers of the first and the last feature are its keys.
    """

    x: Array
    y: Array
    rows: Sequence[str] = ()
    content: str = ""
    columns: Mapping[str, list[str] | None] | None = None

    @cached_property
    def known(self) -> Array:
        """Whether each row has a label."""
        return self.y != "" if self.y.dtype.kind == "U" else np.ones(len(self.y), bool)

    @cached_property
    def fingerprint(self) -> str:
        content = hashlib.sha256(str(self.x.shape).encode())
        content.update(self.content.encode() or np.ascontiguousarray(self.x).data)
        content.update(repr(self.y.tolist()).encode())
        return content.hexdigest()


Files = Mapping[str, Domain]
"""What a kind read from disk, by domain."""


def check_size(key: str, values: int) -> None:
    if values > MAX_VALUES:
        raise SettingError(
            key, f"makes {values:,} numbers, and the limit is {MAX_VALUES:,}. Use less data."
        )
