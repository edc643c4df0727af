"""The cells of one table file, in whichever format it came, and the limits on their number."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from study.core.errors import SettingError

MAX_BYTES, MAX_CELLS = 2_000_000_000, 100_000_000
MISSING = frozenset({"", "?", "-", ".", "na", "n/a", "#n/a", "nan", "null", "<na>"})
USUAL_LABELS = ("label", "class", "target", "y")
_SMALLER = "Use fewer rows, or save the numbers as .npy for kind: features."


@dataclass(frozen=True)
class Sheet:
    """The cells of one table file, before they are parsed into numbers and categories.

    Attributes:
        name: The file's name, for messages.
        lines: The number of each row's line in the file.
        cells: Each column, as an Arrow array of text or a NumPy array of floats. Without a header
            the columns are named "1", "2" and so on.
        has_header: Whether the file has a row of column names.
        label_is_last: Whether the last column is the label, if no column has a label's usual name.
        delimiter: The delimiter, if the file is text.
        categorical: The columns that the file itself declares to hold categories.
        had_row_names: Whether a column of row names, as pandas and R write, was left out.
    """

    name: str
    lines: Sequence[int]
    cells: Mapping[str, Any]
    has_header: bool = True
    label_is_last: bool = False
    delimiter: str | None = None
    categorical: Collection[str] = ()
    had_row_names: bool = False


def column_name(written: object) -> str:
    """Normalise a column's name, so that `Blood Pressure` and `blood_pressure` are equal."""
    return "_".join(re.split(r"[\s_]+", str(written).strip().casefold()))


def unique_names(file: str, names: list[str]) -> list[str]:
    """Return the names of a file's columns, or raise an error if one is repeated."""
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise SettingError("path", f"has {file} with two columns named {repeated[0]}. Rename one.")
    return names


def check_bytes(count: int) -> None:
    """Raise an error if there are more than `MAX_BYTES` bytes."""
    if count > MAX_BYTES:
        problem = f"has {count:,} bytes of tables or more, and the limit is {MAX_BYTES:,}."
        raise SettingError("path", f"{problem} {_SMALLER}")


def check_cells(count: int) -> None:
    """Raise an error if there are more than `MAX_CELLS` cells."""
    if count > MAX_CELLS:
        problem = f"has {count:,} cells or more, and the limit is {MAX_CELLS:,}."
        raise SettingError("path", f"{problem} {_SMALLER}")
