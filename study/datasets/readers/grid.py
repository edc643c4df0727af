"""Finds the table among the rows of a CSV file or a worksheet.

People add titles, comments, padding and totals, which no library's reader leaves out.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from study.core.errors import SettingError
from study.datasets.names import lower_name
from study.datasets.readers.sheets import (
    MISSING,
    USUAL_LABELS,
    Cells,
    Layout,
    Sheet,
    check_cells,
    column_names,
)

Row = tuple[int, Sequence[Any]]
"""The number of a row's first line, and its cells. An empty cell is "", and a number may be one."""
HEAD = 200
"""The layout is taken from this many rows."""
_MOST_TITLES = 50
_TOTALS = ("total", "totals", "grand total", "sum")
_NUMBER_LIKE = re.compile(r"[-+−]?[.,]?\d[\d.,\s']*(e[-+]?\d+)?", re.IGNORECASE)


class Grid:
    """The rows of a table, without what stands around them.

    Attributes:
        head: The cells of its first rows.
        header: The cells of its header, or None if it has none.
        lines: The numbers of the rows that `rows` has yielded.
    """

    def __init__(self, name: str, all_rows: Iterable[Row], layout: Layout) -> None:
        self._name, rows = name, (row for row in all_rows if is_data(row[1]))
        head = list(islice(rows, HEAD))
        self.width = Counter(len(cells) for _, cells in head).most_common(1)[0][0] if head else 0
        known = {lower_name(name) for name in layout.named if not name.isdecimal()}
        tops = [_texts(cells) for _, cells in head[:_MOST_TITLES]]
        starts = [i for i, top in enumerate(tops) if not _is_title(top, self.width)]
        with_names = (i for i in starts if known.intersection(map(lower_name, tops[i])))
        found = next(with_names, None) if known and layout.header is not False else None
        if self.width < 2 and found is None:
            problem = f"has {name}, which holds no table. It needs rows of cells, and a delimiter."
            raise SettingError("path", problem)
        start = min(starts, default=0) if found is None else found
        top, below = tops[start], [cells for _, cells in head[start + 1 :]]
        has_header = layout.header
        if has_header is None:
            has_header = found is not None or _is_header(top, below)
        if has_header and len(top) > self.width:
            self._fitted(head[start])
        self.header = top if has_header else None
        self.head = [cells for cells in below if len(cells) == self.width]
        self._rows = chain(head[start + has_header :], rows)
        self.lines: list[int] = []

    def rows(self) -> Iterator[Sequence[Any]]:
        """Yield the cells of each row, without a repeated header or a last row of totals."""
        top = [*self.header, *[""] * self.width][: self.width] if self.header else None
        for row in _without_totals(self._rows):
            cells = row[1] if len(row[1]) == self.width else self._fitted(row)
            if not top or _texts(cells[:2]) != top[:2] or _texts(cells) != top:
                self.lines.append(row[0])
                check_cells(len(self.lines) * self.width)
                yield cells

    def sheet(self, columns: Sequence[Cells], delimiter: str | None) -> Sheet:
        """Name the columns. One without a name is padding, or the row names of pandas and R."""
        if self.header is None:
            cells = {str(i): column for i, column in enumerate(columns, 1)}
            return Sheet(self._name, self.lines, cells, False, True, delimiter)
        top = self.header
        if len(top) == self.width - 1 and not _is_empty(columns[-1]):
            # R's write.table has no cell above its row numbers.
            numbers = [str(i + 1) for i in range(len(self.head))]
            top = ["", *top] if _texts([row[0] for row in self.head]) == numbers else top
        top = [*top, *[""] * self.width][: self.width]
        row_names = {i for i, t in enumerate(top) if t == "Unnamed: 0" or (i, t) == (0, "")}
        kept = [i for i in range(self.width) if top[i] or not _is_empty(columns[i])]
        kept = [i for i in kept if i not in row_names]
        names = column_names(self._name, [top[i] or str(i + 1) for i in kept])
        return Sheet(
            self._name,
            self.lines,
            {name: columns[i] for name, i in zip(names, kept, strict=True)},
            label_is_last=_numbers_the_columns(names),
            delimiter=delimiter,
            had_row_names=not all(_is_empty(columns[i]) for i in row_names),
        )

    def _fitted(self, row: Row) -> Sequence[Any]:
        """Return a row without the empty cells that it has too many."""
        number, cells = row
        if len(cells) < self.width or any(_texts(cells[self.width :])):
            raise SettingError(
                "path",
                f"has {self._name}:{number} with {len(cells)} cells, where most rows have "
                f"{self.width}: {', '.join(_texts(cells))[:60]!r}. Correct or remove the line.",
            )
        return cells[: self.width]


def without_padding(tables: Sequence[Sheet], least: int) -> list[Sheet]:
    """Drop the empty columns around tables without a header, but keep at least `least` columns.

    In tables of one width, a column that only some leave empty is no padding.
    """
    filled = [[not _is_empty(column) for column in table.cells.values()] for table in tables]
    if len(set(map(len, filled))) == 1:
        filled = [list(map(any, zip(*filled, strict=True)))] * len(tables)
    trimmed = []
    for table, own in zip(tables, filled, strict=True):
        first = max(0, min(own.index(True), len(own) - least))
        last = max(len(own) - own[::-1].index(True), first + least)
        columns = list(table.cells.values())[first:last]
        trimmed.append(replace(table, cells={str(i): c for i, c in enumerate(columns, 1)}))
    return trimmed


def is_data(cells: Sequence[Any]) -> bool:
    """Return whether a row is neither empty nor a comment."""
    first = str(cells[0]).strip() if cells else ""
    return (first != "" and not first.startswith("# ")) or any(_texts(cells[1:]))


def _texts(cells: Iterable[Any]) -> list[str]:
    return [str(cell).strip() for cell in cells]


def _is_empty(column: Cells) -> bool:
    if column.numbers is not None and (column.numbers == column.numbers).any():
        return False
    return column.text is None or not any(cell.as_py().strip() for cell in column.text)


def _is_title(cells: list[str], width: int) -> bool:
    filled = [cell for cell in cells if cell]
    is_comment = filled[0].startswith("# ") and len(cells) != width
    return is_comment or (len(filled) <= width / 2 and not _NUMBER_LIKE.fullmatch(filled[0]))


def _without_totals(rows: Iterator[Row]) -> Iterator[Row]:
    """Leave out a last row that starts with a word such as `Total`, unless other rows do too."""
    words, held = set(), None
    for row in rows:
        if held:
            yield held
        word = str(row[1][0]).strip() or next(filter(None, _texts(row[1])))
        if word.casefold().rstrip(":") in _TOTALS and word not in words:
            words.add(word)
            held = row
        else:
            held = None
            yield row


def _is_header(first: list[str], rows: list[Sequence[Any]]) -> bool:
    """Guess whether `first` is a header, given the rows that follow it.

    A header numbers the columns as pandas does, has text above a column of numbers, or consists of
    text that no column repeats.
    """

    def is_text(cell: str) -> bool:
        return cell.casefold() not in MISSING and not _NUMBER_LIKE.fullmatch(cell)

    named = [i for i, cell in enumerate(first) if is_text(cell)]
    cells = list(map(_texts, rows)) if named or not first[0] else []
    below = {i: [row[i] for row in cells if i < len(row)] for i in (0, *named)}
    if _numbers_the_columns(first) or any(not any(map(is_text, below[i])) for i in named):
        return True
    # pandas leaves the cell above the row numbers empty, and a user may add a column `label`.
    has_index = not first[0] and len(set(below[0]) - {""}) == len(rows)
    usual_names = (*USUAL_LABELS, "domain", "split")
    usual = {i for i in named if first[i].casefold() in usual_names and first[i] not in below[i]}
    if _numbers_the_columns([cell for i, cell in enumerate(first) if i not in usual][has_index:]):
        return True
    return len(named) == sum(map(bool, first)) and all(first[i] not in below[i] for i in named)


def _numbers_the_columns(names: list[str]) -> bool:
    return bool(names) and names == [str(i) for i in range(len(names))]
