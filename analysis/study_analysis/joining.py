"""Joins tables side by side, or one under another. Each keeps its own marks and averages."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from study_analysis.selection import Key
from study_analysis.tables import Entry, Row, Table
from study_analysis.wording import AVERAGE


@dataclass(frozen=True)
class Piece:
    """A table, with the words that place it in a larger one.

    Attributes:
        stubs: Further stubs that all its rows get, by their headings.
        above: Further headings that all its columns get.
    """

    table: Table
    stubs: dict[str, str] = field(default_factory=dict)
    above: Key = ()


def joined(pieces: Sequence[Piece], title: str, gap: str = "") -> Table:
    """Rows with the same stubs become one, and so do columns with the same headings."""
    own = (name for piece in pieces for name in piece.table.header[: piece.table.stubs])
    stubs = list(dict.fromkeys([*(name for piece in pieces for name in piece.stubs), *own]))
    metrics: dict[Key, str] = {}
    rows: dict[Key, tuple[str, dict[Key, Entry]]] = {}
    for piece in pieces:
        table = piece.table
        columns = [(*piece.above, *filter(None, [name])) for name in table.header[table.stubs :]]
        metrics |= {
            key: table.metric_of(i) if table.metrics else "" for i, key in enumerate(columns)
        }
        for row in table.rows:
            named = piece.stubs | dict(zip(table.header, row.stubs, strict=False))
            _, entries = rows.setdefault(tuple(named.get(s, "") for s in stubs), (row.source, {}))
            entries.update(zip(columns, row.entries, strict=True))
    above = list(dict.fromkeys(key[:-1] or key for key in metrics))
    # The columns of one piece stay together, and an average comes after what it is of.
    keys = sorted(
        metrics, key=lambda key: (key[-1] == AVERAGE and not key[:-1], above.index(key[:-1] or key))
    )
    groups = tuple(", ".join(key[:-1]) for key in keys)
    header = [
        ": ".join(filter(None, (group, key[-1]))) for group, key in zip(groups, keys, strict=True)
    ]
    body = [
        Row(names, [entries.get(key, Entry(gap)) for key in keys], source)
        for names, (source, entries) in rows.items()
    ]
    # Rows that begin with the same stubs stay together, and quoted ones come last.
    starts = dict.fromkeys(key[:end] for key in rows for end in range(1, len(stubs) + 1))
    place = {start: number for number, start in enumerate(starts)}
    body.sort(
        key=lambda row: (bool(row.source), [place[row.stubs[: i + 1]] for i in range(len(stubs))])
    )
    scores = tuple(metrics[key] for key in keys) if any(metrics.values()) else ()
    return Table(scores, title, "", stubs + header, body, groups=groups if any(groups) else ())
