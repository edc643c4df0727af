"""Finds the table among the lines of a CSV file, and has pyarrow read it.

A file may have a title, comments, padding and a row of totals, which no library's reader leaves
out. So its lines are sorted out first. Only the few that need it are split into cells here.
"""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice
from types import SimpleNamespace
from typing import IO, NamedTuple

import pyarrow as pa
from pyarrow import compute as pc
from pyarrow import csv as arrow_csv

from study.core.errors import SettingError
from study.datasets.readers import sheets
from study.datasets.readers.sheets import MISSING, USUAL_LABELS, Sheet, column_name

_TOTALS = ("total", "totals", "grand total", "sum")
_DELIMITERS = "\t;|,"
_NUMBER_LIKE = re.compile(r"[-+−]?[.,]?\d[\d.,\s']*(e[-+]?\d+)?")
_USUAL_NAMES = (*USUAL_LABELS, "domain", "split")
_CELLS_AT_ONCE = 2_000_000


class Row(NamedTuple):
    """One row of a file, with the number of its first line, as standard CSV of `width` cells."""

    number: int
    text: str
    delimiter: str
    width: int

    @classmethod
    def of(cls, number: int, cells: list[str], delimiter: str = ",") -> "Row":
        """Return the row that has these cells."""
        writer = csv.writer(SimpleNamespace(write=str), delimiter=delimiter)
        return cls(number, writer.writerow(cells).removesuffix("\r\n"), delimiter, len(cells))

    def cells(self, most: int | None = None) -> list[str]:
        """Return the cells, or only the first few, without the spaces around them."""
        if '"' in self.text:
            cells = next(csv.reader([self.text], delimiter=self.delimiter))
        else:
            cells = self.text.split(self.delimiter, most or -1)
        return [cell.strip() for cell in cells[:most]]

    def is_data(self) -> bool:
        """Return whether the row is neither empty nor a comment."""
        if self.text.lstrip(f" -.{self.delimiter}")[:1].isalnum():
            return True
        first, *others = self.cells() or [""]
        return any(others) or (first != "" and not first.startswith("# "))


def read_delimited(
    name: str,
    file: IO[str],
    known_columns: Collection[str],
    header: bool | None,
    delimiter: str | None,
) -> Sheet:
    """Read an open text file. If `header` or `delimiter` is None, it is detected."""
    head = [file.readline().removeprefix("\ufeff"), *file.readlines(4_000_000)]
    # Many cells hold spaces, so a space is the delimiter only where nothing else can be.
    candidates = _DELIMITERS if any("\t" in line for line in head) else _DELIMITERS + " "
    delimiter = delimiter or next((d for d in candidates if _splits_evenly(head, d)), "\t")
    rows = _rows(chain(head, file), delimiter)
    return sheet_from_rows(name, rows, known_columns, header, delimiter)


def sheet_from_rows(
    name: str,
    all_rows: Iterable[Row],
    known_columns: Collection[str],
    header: bool | None,
    delimiter: str | None,
) -> Sheet:
    """Drop any title, row of totals and padding, find the header, and read the columns.

    `known_columns` holds the names that the study file mentions. They help to find the header.
    """
    rows, count = [], 0
    for row in all_rows:
        sheets.check_cells(count := count + row.width)
        if row.is_data():
            rows.append(row)
    width = Counter(row.width for row in rows).most_common(1)[0][0] if rows else 0
    if width < 2 or len(rows) < 2:
        raise SettingError(
            "path", f"has {name}, which holds no table. It needs rows of cells, and a delimiter."
        )
    header_rows = (
        i
        for i, row in enumerate(rows[:50] if known_columns and header is not False else [])
        if any(column_name(cell) in known_columns for cell in row.cells())
    )
    non_title_rows = (i for i, row in enumerate(rows) if not _is_title(row.cells(), width))
    start = next(header_rows, None)
    rows = _without_totals(rows[next(non_title_rows, 0) if start is None else start :])
    top = rows[0].cells()
    rows = [_fitted(name, row, width, delimiter or ",", is_first=row is rows[0]) for row in rows]
    if header is None:
        header = start is not None or _is_header(rows[0].cells(), rows[1:200])
    if header:
        rows = [row for row in rows[1:] if not _repeats(row, top, width)]
    columns, lines = _read_columns(rows, width), [row.number for row in rows]
    if header:
        return _named_sheet(name, lines, top, columns, delimiter)
    for end in (0, -1):
        while _is_empty(columns[end]):
            del columns[end]
    cells = {str(i): column for i, column in enumerate(columns, 1)}
    return Sheet(name, lines, cells, has_header=False, label_is_last=True, delimiter=delimiter)


def _rows(lines: Iterator[str], delimiter: str) -> Iterator[Row]:
    number, is_usual = 1, delimiter in _DELIMITERS
    mark = re.escape(delimiter)
    needless_quotes = re.compile(f'"(?<![^{mark}]")([^"{mark}\\n]*)"(?![^{mark}\\n])')
    for line in lines:
        if "\0" in line:
            raise UnicodeError("it holds zero bytes, as UTF-16 and binary files do")
        bare = needless_quotes.sub(r"\1", line) if '"' in line else line
        if is_usual and '"' not in bare:
            yield Row(number, bare.removesuffix("\n"), delimiter, bare.count(delimiter) + 1)
            number += 1
        else:
            # A quote may follow a space, which pyarrow does not allow, or enclose more lines.
            reader = csv.reader(chain([line], lines), delimiter=delimiter, skipinitialspace=True)
            yield Row.of(number, next(reader), delimiter if is_usual else ",")
            number += reader.line_num


def _splits_evenly(lines: list[str], delimiter: str) -> bool:
    """Return whether most of the first rows split into the same number of cells, above one."""
    if not any(delimiter in line for line in lines):
        return False
    rows = filter(Row.is_data, _rows(iter(lines), delimiter))
    try:
        widths = Counter(row.width for row in islice(rows, 20 if delimiter == " " else 200))
    except csv.Error:  # With the wrong delimiter, a wide row is one cell that is too long.
        return False
    width, count = widths.most_common(1)[0] if widths else (0, 0)
    return width > 1 and count > widths.total() / 2


def _is_title(cells: list[str], width: int) -> bool:
    filled = [cell for cell in cells if cell]
    is_sparse = len(filled) <= width / 2
    return is_sparse and not any(_NUMBER_LIKE.fullmatch(cell.casefold()) for cell in filled[:1])


def _without_totals(rows: list[Row]) -> list[Row]:
    word = next(filter(None, rows[-1].cells()))
    if word.casefold().rstrip(":") not in _TOTALS or len(rows) == 1:
        return rows
    return rows if any(word in row.text and word in row.cells() for row in rows[:-1]) else rows[:-1]


def _fitted(name: str, row: Row, width: int, delimiter: str, is_first: bool) -> Row:
    """Return the row with `width` cells. It may have empty ones more, and the first row fewer."""
    if row.width == width:
        return row
    cells = row.cells()
    if (row.width < width and not is_first) or any(cells[width:]):
        raise SettingError(
            "path",
            f"has {name}:{row.number} with {row.width} cells, where most rows have {width}: "
            f"{delimiter.join(cells)[:60]!r}. Correct or remove the line.",
        )
    return Row.of(row.number, [*cells, *[""] * width][:width], row.delimiter)


def _repeats(row: Row, header: list[str], width: int) -> bool:
    start = header[: min(3, width)]
    return row.cells(len(start)) == start and row.cells() == [*header, *[""] * width][:width]


def _is_header(first: list[str], rows: list[Row]) -> bool:
    """Guess whether `first` is a header, given the rows that follow it.

    A header numbers the columns as pandas does, has text above a column of numbers, or consists of
    text that no column repeats.
    """

    def is_text(cell: str) -> bool:
        return cell.casefold() not in MISSING and not _NUMBER_LIKE.fullmatch(cell.casefold())

    if _numbers_the_columns(first):
        return True
    named = [i for i, cell in enumerate(first) if is_text(cell)]
    cells = [row.cells() for row in rows] if named or not first[0] else []
    below = {i: [row[i] for row in cells] for i in (0, *named)}
    if any(not any(map(is_text, below[i])) for i in named):
        return True
    # pandas leaves the cell above the row numbers empty, and a user may add a column `label`.
    has_index = not first[0] and len(set(below[0]) - {""}) == len(rows)
    usual = {i for i in named if first[i].casefold() in _USUAL_NAMES and first[i] not in below[i]}
    if _numbers_the_columns([cell for i, cell in enumerate(first) if i not in usual][has_index:]):
        return True
    return len(named) == sum(map(bool, first)) and all(first[i] not in below[i] for i in named)


def _numbers_the_columns(names: list[str]) -> bool:
    return bool(names) and names == [str(i) for i in range(len(names))]


def _read_columns(rows: list[Row], width: int) -> list[pa.Array]:
    """Read rows as text. pyarrow's own guess at types would take `0x1F` and `inf` for numbers."""
    schema = pa.schema([(str(i), pa.string()) for i in range(width)])
    tables, step = [schema.empty_table()] if not rows else [], max(1, _CELLS_AT_ONCE // width)
    for start in range(0, len(rows), step):
        text = "\n".join([*(row.text for row in rows[start : start + step]), ""]).encode()
        table = arrow_csv.read_csv(
            pa.BufferReader(text),
            arrow_csv.ReadOptions(
                use_threads=False, block_size=len(text) + 1, column_names=schema.names
            ),
            arrow_csv.ParseOptions(delimiter=rows[0].delimiter, newlines_in_values=True),
            arrow_csv.ConvertOptions(column_types=schema, check_utf8=False),
        )
        tables.append(table)
    return pa.concat_tables(tables).columns


def _is_empty(column: pa.Array) -> bool:
    if len(column) and column[0].as_py().strip():
        return False
    return not pc.any(pc.not_equal(pc.utf8_trim_whitespace(column), "")).as_py()


def _named_sheet(
    name: str, lines: list[int], top: list[str], columns: list[pa.Array], delimiter: str | None
) -> Sheet:
    """Name the columns. One with no name is padding, or the row names that pandas and R write."""
    if len(top) == len(columns) - 1 and not _is_empty(columns[-1]):
        # R's write.table has no cell above its row numbers.
        is_counted = columns[0].to_pylist() == [str(i + 1) for i in range(len(lines))]
        top = [""] * is_counted + top
    names = [column_name(cell) for cell in [*top, *[""] * len(columns)][: len(columns)]]
    row_names = {i for i, top in enumerate(names) if top == "unnamed:_0" or (i, top) == (0, "")}
    kept = [
        i
        for i in range(len(names))
        if i not in row_names and (names[i] or not _is_empty(columns[i]))
    ]
    names = sheets.unique_names(name, [names[i] or str(i + 1) for i in kept])
    return Sheet(
        name,
        lines,
        dict(zip(names, (columns[i] for i in kept), strict=True)),
        label_is_last=_numbers_the_columns(names),
        delimiter=delimiter,
        had_row_names=not all(_is_empty(columns[i]) for i in row_names),
    )
