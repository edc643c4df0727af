"""What a report says, before it is put into a format."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from study_analysis.tables import Table

Importances = Callable[[Sequence[Mapping[str, Any]], Sequence[float]], dict[str, float]]
"""Maps a search's settings and objectives, by trial, to the importance of each setting."""


@dataclass(frozen=True)
class Picture:
    """`name` is the file's, without a suffix."""

    name: str
    caption: str
    png: bytes
    pdf: bytes


@dataclass(frozen=True)
class Section:
    heading: str
    tables: list[Table] = field(default_factory=list)
    pictures: list[Picture] = field(default_factory=list)


@dataclass(frozen=True)
class Document:
    """`findings` are sentences read off the first tables, and `notes` are warnings and failures."""

    title: str
    summary: str
    findings: list[str]
    notes: list[str]
    sections: list[Section]


def findings(tables: list[Table]) -> list[str]:
    """Who leads in each table's last column, and whether the seeds can tell."""
    sentences = []
    for table in tables[:6]:
        column = 0 if len(table.metrics) > 1 else -1
        rows = [row for row in table.rows if row.entries[column].by_seed]
        best = next((row for row in rows if row.entries[column].mark == "best"), None)
        if best is None:
            continue
        name = table.name_of(best)
        close = sum(row.entries[column].mark != "" for row in rows) - 1
        verdict = f"{close} of the other {len(rows) - 1} rows cannot be told from it"
        if "too few" in table.legend:
            verdict = "There are too few seeds to tell it from the others"
        elif not close:
            verdict = "It can be told from every other row"
        heading = table.header[table.stubs :][column]
        sentences.append(
            f"{table.title}, {heading}: {name} leads with {best.entries[column].text}. {verdict}."
        )
    return sentences
