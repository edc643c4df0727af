"""Splits a table that is too wide for a page into blocks of columns."""

import textwrap
from dataclasses import replace
from itertools import accumulate, groupby, pairwise

from study_analysis.tables import Table

PAGE, SCREEN = 106, 128
"""The characters in a line of 7-point text on a printed page, and on a screen of 1280 pixels."""
PER_INCH = 22
"""The characters in an inch of 7-point text."""
COLUMN = 60
"""The characters in a line of 8-point text, in one of a paper's two columns."""
_LONGEST_STUB, _LONGEST_ENTRY = 32, 30
_SHORT = 14
"""Headings are wrapped at this width, and nothing is wrapped at less."""
_GAP = 2.5


def widths(table: Table) -> list[int]:
    """The characters in each column, once its longer texts are wrapped."""
    lines = [
        [*row.stubs, *(e.text + " ?" * bool(e.mark) for e in row.entries)] for row in table.rows
    ]
    lengths = [sorted(map(len, column)) for column in zip(*lines, strict=True)]
    long_stubs = sum(column[-1] > _SHORT for column in lengths[: table.stubs])
    limits = [max(_SHORT, _LONGEST_STUB // max(1, long_stubs))] * table.stubs
    # A few long entries, such as those that explain a gap, are wrapped and widen no column.
    usual = (column[3 * (len(column) - 1) // 4] for column in lengths[table.stubs :])
    limits += (min(_LONGEST_ENTRY, max(_SHORT, length + 2)) for length in usual)
    words = (" ".join(column).split() for column in zip(table.short_header, *lines, strict=True))
    return [
        max(1, min(len(heading), _SHORT), min(column[-1], limit), *map(len, own))
        for heading, column, limit, own in zip(
            table.short_header, lengths, limits, words, strict=True
        )
    ]


def total_width(table: Table) -> float:
    """The characters in one line of the table."""
    return sum(width + _GAP for width in widths(table))


def wrapped(text: str, width: int) -> list[str]:
    """The lines of a text in a column of this width. No word is cut."""
    return textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False) or [""]


def column_blocks(table: Table, characters: int) -> list[Table]:
    """Tables that each fit in this width, and all begin with the columns that name the rows."""
    stubs, sizes = table.stubs, [width + _GAP for width in widths(table)]
    room, entries = characters - sum(sizes[:stubs]), sizes[stubs:]
    blocks = _filled(entries, room)
    # The last block should not be left with a single column.
    even = _filled(entries, min(room, sum(entries) / len(blocks) + max(entries, default=0) / 2))
    blocks = even if len(even) == len(blocks) else blocks
    if table.groups and len(blocks) > 1:
        # Columns under one heading stay together, if they fit.
        ends = [0, *accumulate(len(list(members)) for _, members in groupby(table.groups))]
        totals = [sum(entries[start:end]) for start, end in pairwise(ends)]
        if max(totals) <= room:
            blocks = [slice(ends[part.start], ends[part.stop]) for part in _filled(totals, room)]
    return [
        replace(
            table,
            header=table.header[:stubs] + table.header[stubs:][block],
            groups=table.groups[block],
            rows=[replace(row, entries=row.entries[block]) for row in table.rows],
        )
        for block in blocks
    ]


def _filled(sizes: list[float], room: float) -> list[slice]:
    starts, used = [0], 0.0
    for position, size in enumerate(sizes):
        if used and used + size > room:
            starts.append(position)
            used = 0
        used += size
    return list(map(slice, starts, [*starts[1:], len(sizes)]))
