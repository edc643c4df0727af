"""Splits a table that is too wide for a page into blocks of columns."""

import textwrap
from dataclasses import replace

from study_analysis.tables import Table

PAGE, SCREEN = 106, 128
"""The characters in a line of 7-point text on a printed page, and on a screen of 1280 pixels."""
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
    return [
        max(1, min(len(heading), _SHORT), min(column[-1], limit))
        for heading, column, limit in zip(table.header, lengths, limits, strict=True)
    ]


def wrapped(text: str, width: int) -> list[str]:
    """The lines of a text in a column of this width."""
    return [text] if len(text) <= width else textwrap.wrap(text, width, break_on_hyphens=False)


def column_blocks(table: Table, characters: int) -> list[Table]:
    """Tables that each fit in this width, and all begin with the columns that name the rows."""
    stubs, sizes = table.stubs, [width + _GAP for width in widths(table)]
    room, entries = characters - sum(sizes[:stubs]), sizes[stubs:]
    blocks = _filled(entries, room)
    # The last block should not be left with a single column.
    even = _filled(entries, min(room, sum(entries) / len(blocks) + max(entries, default=0) / 2))
    return [
        replace(
            table,
            header=table.header[:stubs] + table.header[stubs:][block],
            rows=[replace(row, entries=row.entries[block]) for row in table.rows],
        )
        for block in (even if len(even) == len(blocks) else blocks)
    ]


def _filled(sizes: list[float], room: float) -> list[slice]:
    starts, used = [0], 0.0
    for position, size in enumerate(sizes):
        if used and used + size > room:
            starts.append(position)
            used = 0
        used += size
    return list(map(slice, starts, [*starts[1:], len(sizes)]))
