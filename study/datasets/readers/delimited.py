"""Reads delimited text, such as CSV. Columns of plain numbers are never held as text."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from study.datasets.names import lower_name
from study.datasets.readers.archives import open_text
from study.datasets.readers.cells import plain_numbers
from study.datasets.readers.grid import HEAD, Grid, Row, is_data
from study.datasets.readers.sheets import MISSING, USUAL_LABELS, Cells, Layout, Sheet

_DELIMITERS = "\t;|,"
_CELLS_AT_ONCE, _SAMPLE_CELLS = 2_000_000, 20_000
_WITH_COMMA = re.compile(r"\d,\d")


class _Plain(Sequence[str]):
    """The cells of a line without quotes. Most lines reach pyarrow without being split here."""

    def __init__(self, line: str, delimiter: str) -> None:
        self.line, self._delimiter, self._length = line, delimiter, line.count(delimiter) + 1

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[str]:
        return iter(self.line.split(self._delimiter))

    def __getitem__(self, index: Any) -> Any:
        last = index.stop if isinstance(index, slice) else index + 1
        return self.line.split(self._delimiter, last or -1)[index]


def read_delimited(name: str, path: Path, layout: Layout, as_text: bool = False) -> Sheet:
    """Read a text file. With `as_text`, no column is converted to numbers."""
    with open_text(path, layout.encoding) as file:
        delimiter, rows = rows_of(file, layout.delimiter)
        grid = Grid(name, rows, layout)
        columns = _columns(
            grid, delimiter, [] if as_text else _numeric(grid, layout, delimiter), layout
        )
    # If a word follows the numbers of a column, the message or the categories need them as written.
    return grid.sheet(columns, delimiter) if columns else read_delimited(name, path, layout, True)


def rows_of(file: IO[str], delimiter: str | None) -> tuple[str, Iterator[Row]]:
    """Return the delimiter, which is detected if it is None, and the file's rows."""
    head = file.readlines(4_000_000)
    if any("\0" in line for line in head):
        raise UnicodeError("it holds zero bytes, as UTF-16 and binary files do")
    # Many cells hold spaces, so a space is the delimiter only where nothing else can be.
    candidates = _DELIMITERS if any("\t" in line for line in head) else _DELIMITERS + " "
    delimiter = delimiter or next((d for d in candidates if _splits_evenly(head, d)), "\t")
    return delimiter, _split(chain(head, file), delimiter)


def _split(lines: Iterator[str], delimiter: str, strict: bool = True) -> Iterator[Row]:
    number, read = 1, partial(csv.reader, delimiter=delimiter, skipinitialspace=True)
    for line in lines:
        if '"' not in line and delimiter in _DELIMITERS:
            yield number, _Plain(line.removesuffix("\n"), delimiter)
            number += 1
            continue
        taken = [line]
        try:
            cells = next(read(chain([line], _noted(lines, taken))))
            if strict and taken[1:]:  # A stray quote would take the next rows for one cell.
                next(read(taken, strict=True))
        except csv.Error as error:
            raise csv.Error(f"a quote in line {number} is not closed ({error})") from error
        yield number, cells
        number += len(taken)


def _noted(lines: Iterator[str], taken: list[str]) -> Iterator[str]:
    for line in lines:
        taken.append(line)
        yield line


def _splits_evenly(lines: list[str], delimiter: str) -> bool:
    """Return whether most of the first rows split into the same number of cells, above one."""
    if not any(delimiter in line for line in lines):
        return False
    rows = filter(is_data, (cells for _, cells in _split(iter(lines), delimiter, strict=False)))
    try:
        widths = Counter(map(len, islice(rows, 20 if delimiter == " " else HEAD)))
    except csv.Error:  # With the wrong delimiter, a wide row is one cell that is too long.
        return False
    width, count = widths.most_common(1)[0] if widths else (0, 0)
    return width > 1 and count > widths.total() / 2


def _numeric(grid: Grid, layout: Layout, delimiter: str) -> list[int]:
    """Return the positions of the columns that start with plain numbers, and name nothing."""
    sample = grid.head[: max(10, _SAMPLE_CELLS // grid.width)]
    may_have_commas = delimiter == ";" or any(_WITH_COMMA.search("|".join(r)) for r in sample)
    if not sample or layout.decimal == "," or (may_have_commas and not layout.decimal):
        return []  # Then 1.300 may be a thousand and three hundred.
    top, columns = grid.header or [], list(zip(*sample, strict=True))
    if top and len(top) != grid.width:
        return []
    names = {*map(lower_name, layout.named), *USUAL_LABELS, "domain", "split", "index"}
    named = {i for i, name in enumerate(top) if lower_name(name) in names}
    # Columns are numbered without row names and padding, so a number may mean a later position.
    empty = {i for i, column in enumerate(columns) if not any(map(str.strip, column))}
    unnumbered = len(empty) + sum(name in ("", "Unnamed: 0") for name in top)
    for number in (int(name) for name in layout.named if name.isdecimal()):
        named |= set(range(number - 1, number + unnumbered))
    return [
        i
        for i, column in enumerate(columns[:-1])
        if i not in named
        and i not in empty
        and plain_numbers(pa.array(column, pa.string()), layout.missing) is not None
    ]


def _columns(grid: Grid, delimiter: str, numeric: list[int], layout: Layout) -> list[Cells] | None:
    """Have pyarrow read the rows in blocks. Return None if a `numeric` column has other cells."""
    # pyarrow's own guess at the types would take `0x1F` for a number, and drop the zero of `010`.
    names, rows = list(map(str, range(grid.width))), grid.rows()
    types = dict.fromkeys(names, pa.string()) | {names[i]: pa.float64() for i in numeric}
    nulls = [*MISSING, *map(str.upper, MISSING), "NaN", *layout.missing]
    delimiter = delimiter if delimiter in _DELIMITERS else ","
    options = (
        arrow_csv.ParseOptions(delimiter=delimiter, newlines_in_values=True),
        arrow_csv.ConvertOptions(check_utf8=False, column_types=types, null_values=nulls),
    )
    writer = csv.writer(SimpleNamespace(write=str), delimiter=delimiter)
    lines = (row.line + "\n" if isinstance(row, _Plain) else writer.writerow(row) for row in rows)
    # Features end in single precision anyway, and so take half the memory until then.
    narrow = pa.schema(types | {names[i]: pa.float32() for i in numeric})
    blocks = [narrow.empty_table()]
    while text := "".join(islice(lines, max(1, _CELLS_AT_ONCE // grid.width))).encode():
        whole = arrow_csv.ReadOptions(
            use_threads=False, block_size=len(text) + 1, column_names=names
        )
        try:
            blocks.append(arrow_csv.read_csv(pa.BufferReader(text), whole, *options).cast(narrow))
        except pa.ArrowInvalid:
            if not numeric:
                raise
            return None
    chunked, columns = pa.concat_tables(blocks).columns[::-1], []
    blocks.clear()
    while chunked:  # Each column's blocks are freed as soon as they are joined.
        column = chunked.pop().combine_chunks()
        if column.type == pa.string():
            columns.append(Cells(text=column))
        elif np.isinf(numbers := column.to_numpy(zero_copy_only=False)).any():
            return None
        else:
            columns.append(Cells(numbers))
    return columns
