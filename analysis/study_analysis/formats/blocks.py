"""Splits a table that is too wide for a page into blocks of columns."""

import textwrap
from dataclasses import replace

from study_analysis.tables import Table

PAGE, SCREEN = 92, 128
"""The characters in a line of 7-point text on a printed page, and on a screen of 1280 pixels."""
_LONGEST_STUB, _LONGEST_HEADING, _LONGEST_ENTRY = 32, 14, 30
_GAP = 2.5


def widths(table: Table) -> list[int]:
    """The characters in each column, once its longer texts are wrapped."""
    lines = [
        [*row.stubs, *(e.text + " ?" * bool(e.mark) for e in row.entries)] for row in table.rows
    ]
    longest = [max(map(len, column)) for column in zip(*lines, strict=True)]
    long_stubs = sum(length > _LONGEST_HEADING for length in longest[: table.stubs])
    stub = max(_LONGEST_HEADING, _LONGEST_STUB // max(1, long_stubs))
    return [
        max(1, min(len(heading), _LONGEST_HEADING), min(length, limit))
        for number, (heading, length) in enumerate(zip(table.header, longest, strict=True))
        for limit in [stub if number < table.stubs else _LONGEST_ENTRY]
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
