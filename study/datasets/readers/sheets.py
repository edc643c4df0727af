"""The cells of one table file, in whichever format it came, and the limits on their number."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from study.core.data import Array
from study.core.errors import SettingError
from study.datasets.names import lower_name, tidy

if TYPE_CHECKING:
    import pyarrow as pa

MAX_BYTES, MAX_CELLS = 2_000_000_000, 100_000_000
MISSING = frozenset({"", "?", "-", ".", "na", "n/a", "#n/a", "nan", "null", "<na>"})
USUAL_LABELS = ("label", "class", "target", "y")
_SMALLER = "Use fewer rows, or save the numbers as .npy for kind: features."


class Layout(NamedTuple):
    """What a study file says about its tables, in the settings of these names. None is detected.

    Attributes:
        named: The columns of labels, domains and the like, by name or by number. They help to
            find the header, and their cells are read as they are written.
    """

    named: tuple[str, ...] = ()
    format: str | None = None
    header: bool | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    sheet: str | None = None
    missing: tuple[str, ...] = ()


class Cells(NamedTuple):
    """One column of a file. A spreadsheet's column may have both numbers and text.

    Attributes:
        numbers: The cells that the file holds as numbers, and NaN for the others.
        text: The cells that it holds as text, and "" for the others.
    """

    numbers: Array | None = None
    text: "pa.Array | None" = None


@dataclass(frozen=True)
class Sheet:
    """The cells of one table file.

    Attributes:
        name: The file's name, for messages.
        lines: The number of each row's line in the file.
        cells: Each column, by its name in lower case. Without a header they are "1", "2" and so on.
        label_is_last: Whether the last column is the label, if no column has a label's usual name.
        delimiter: The delimiter, if the file is delimited text.
        categorical: The columns that the file itself declares to hold categories.
        dates: Those that it declares to hold dates.
        had_row_names: Whether a column of row names, as pandas and R write, was left out.
    """

    name: str
    lines: Sequence[int]
    cells: Mapping[str, Cells]
    has_header: bool = True
    label_is_last: bool = False
    delimiter: str | None = None
    categorical: Collection[str] = ()
    dates: Collection[str] = ()
    had_row_names: bool = False


def column_names(file: str, header: Sequence[str]) -> list[str]:
    """Return the columns' names in lower case. Two such as `T` and `t` stay as they are written."""
    lower = Counter(map(lower_name, header))
    names = [lower_name(name) if lower[lower_name(name)] == 1 else tidy(name) for name in header]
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
