"""Reads the cells of a CSV, TSV or Parquet table, and copes with titles, totals and padding."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from study.core.errors import SettingError

SUFFIXES = (".csv", ".tsv", ".tab", ".data", ".parquet", ".pq")
MAX_BYTES, MAX_CELLS = 200_000_000, 20_000_000
MISSING = frozenset({"", "?", "-", ".", "na", "n/a", "#n/a", "nan", "null", "<na>"})
_TOTALS = ("total", "totals", "grand total", "sum")
_DELIMITERS = "\t;|,"
_NUMBER_LIKE = re.compile(r"[-+−]?[.,]?\d[\d.,\s']*(e[-+]?\d+)?")
Line = tuple[int, list[str]]


@dataclass(frozen=True)
class Sheet:
    """The cells of one table file, before they are parsed into numbers and categories.

    Attributes:
        name: The file's name, for messages.
        cells: The cells, indexed by line number. Without a header the columns are named "1", "2"
            and so on.
        has_header: Whether the file has a row of column names.
        delimiter: The delimiter, or None for Parquet, whose numbers are not stored as text.
    """

    name: str
    cells: pd.DataFrame
    has_header: bool = True
    delimiter: str | None = None


def column_name(written: object) -> str:
    """Normalise a column's name, so that `Blood Pressure` and `blood_pressure` are equal."""
    return "_".join(re.split(r"[\s_]+", str(written).strip().casefold()))


def read_sheet(
    path: Path, known_columns: set[str], header: bool | None, delimiter: str | None, encoding: str
) -> Sheet:
    """Read a table file. If `header` or `delimiter` is None, it is detected.

    `known_columns` holds the column names that the study file mentions. They help to find the
    header.
    """
    try:
        if path.suffix.lower() in (".parquet", ".pq"):
            return _read_parquet(path)
        text = path.read_text(encoding).removeprefix("\ufeff")
        if "\0" in text:
            raise UnicodeError("it holds zero bytes, as UTF-16 and binary files do")
        delimiter = delimiter or max(
            _DELIMITERS, key=lambda candidate: _splits_evenly(text, candidate)
        )
        check_cells(text.count(delimiter))
        lines = list(_data_lines(text, delimiter))
    except (UnicodeError, LookupError) as error:
        problem = f"is {encoding}, and {path.name} cannot be decoded with it: {error}."
        remedy = "Save it as CSV UTF-8, or give its encoding, such as cp1252 or utf-16."
        raise SettingError("encoding", f"{problem} {remedy}") from error
    except (OSError, csv.Error, pa.ArrowException) as error:
        raise SettingError("path", f"has {path.name}, which cannot be read: {error}.") from error
    return _sheet_from_lines(path.name, lines, known_columns, header, delimiter)


def check_cells(count: int) -> None:
    """Raise an error if there are more than `MAX_CELLS` cells."""
    if count > MAX_CELLS:
        raise SettingError(
            "path",
            f"has {count:,} cells or more, and the limit is {MAX_CELLS:,}. Use fewer rows, or "
            "save the numbers as .npz for kind: features.",
        )


def _read_parquet(path: Path) -> Sheet:
    size = parquet.read_metadata(path)
    check_cells(size.num_rows * size.num_columns)
    frame = parquet.read_table(path).to_pandas(ignore_metadata=True)
    frame = frame.drop(columns="__index_level_0__", errors="ignore").dropna(how="all")
    return from_frame(path.name, frame)


def from_frame(name: str, frame: pd.DataFrame) -> Sheet:
    """Convert a data frame to a sheet, with normalised column names and rows numbered from 1."""
    names = _check_unique(name, [column_name(column) for column in frame])
    frame = frame.set_axis(names, axis=1).set_axis(frame.index + 1)
    for column in frame.select_dtypes(exclude="number"):
        frame[column] = frame[column].astype("string").fillna("").str.strip()
    return Sheet(name, frame)


def _data_lines(text: str, delimiter: str) -> Iterator[Line]:
    """Yield the rows that are neither empty nor comments, each with its first line's number."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    number = 1
    for row in reader:
        cells = [cell.strip() for cell in row]
        if any(cells) and not (cells[0].startswith("# ") and not any(cells[1:])):
            yield number, cells
        number = reader.line_num + 1


def _splits_evenly(text: str, delimiter: str) -> bool:
    """Return whether most of the first rows split into the same number of cells, above one."""
    widths = Counter(
        len(cells) for _, cells in islice(_data_lines(text[:4_000_000], delimiter), 200)
    )
    width, rows = widths.most_common(1)[0] if widths else (0, 0)
    return width > 1 and rows > widths.total() / 2


def _sheet_from_lines(
    name: str, lines: list[Line], known_columns: set[str], header: bool | None, delimiter: str
) -> Sheet:
    """Drop any title, row of totals and padding, find the header, and check the rows' widths."""
    width = Counter(len(cells) for _, cells in lines).most_common(1)[0][0] if lines else 0
    if width < 2 or len(lines) < 2:
        raise SettingError(
            "path", f"has {name}, which holds no table. It needs rows of cells, and a delimiter."
        )
    header_rows = (
        i for i, (_, row) in enumerate(lines[:50]) if known_columns & set(map(column_name, row))
    )
    non_title_rows = (i for i, (_, row) in enumerate(lines) if not _is_title(row, width))
    start = next(header_rows, None) if header is not False else None
    lines = lines[next(non_title_rows, 0) if start is None else start :]
    last_row_start = next(filter(None, lines[-1][1]))
    if (
        last_row_start.casefold().rstrip(":") in _TOTALS
        and sum(last_row_start in row for _, row in lines) == 1
    ):
        lines = lines[:-1]
    for number, cells in lines:
        if (len(cells) < width and cells is not lines[0][1]) or any(cells[width:]):
            raise SettingError(
                "path",
                f"has {name}:{number} with {len(cells)} cells, where most rows have {width}: "
                f"{delimiter.join(cells)[:60]!r}. Correct or remove the line.",
            )
    first = [*lines[0][1], *[""] * width][:width]
    if header is None:
        header = start is not None or _is_header(first, [cells for _, cells in lines[1:200]])
    body = [line for line in lines if not header or line[1] != lines[0][1]]
    frame = pd.DataFrame([cells[:width] for _, cells in body], [i for i, _ in body], range(width))
    if header:
        # A column with no name is padding, or the row numbers that pandas and R write.
        names = {i: column_name(cell) for i, cell in enumerate(first)}
        unnamed = {i for i in names if not names[i] and (i == 0 or not frame[i].any())}
        unnamed |= {i for i in names if names[i] == "unnamed:_0"}
        frame = frame.drop(columns=list(unnamed))
        frame.columns = _check_unique(name, [names[i] or str(i + 1) for i in frame])
    else:
        used = [i for i in frame if (frame[i] != "").any()]
        frame = frame.loc[:, used[0] : used[-1]]
        frame.columns = [str(i + 1) for i in range(frame.shape[1])]
    return Sheet(name, frame.astype("string"), header, delimiter)


def _is_title(cells: list[str], width: int) -> bool:
    filled = [cell for cell in cells if cell]
    is_sparse = len(filled) <= width / 2
    return is_sparse and not any(_NUMBER_LIKE.fullmatch(cell.casefold()) for cell in filled[:1])


def _is_header(first: list[str], rows: list[list[str]]) -> bool:
    """Guess whether `first` is a header, given the rows that follow it.

    A header has text above a column of numbers, or consists of text that no column repeats.
    """

    def is_text(cell: str) -> bool:
        return cell.casefold() not in MISSING and not _NUMBER_LIKE.fullmatch(cell.casefold())

    if first == [str(i) for i in range(len(first))]:
        return True
    columns = [(top, below) for top, *below in zip(first, *rows, strict=False) if top]
    if any(is_text(top) and not any(map(is_text, below)) for top, below in columns):
        return True
    return all(is_text(top) and top not in below for top, below in columns)


def _check_unique(file: str, names: list[str]) -> list[str]:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise SettingError("path", f"has {file} with two columns named {repeated[0]}. Rename one.")
    return names
