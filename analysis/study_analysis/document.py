"""What a report says, before it is put into a format."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from study_analysis.charts import Chart
from study_analysis.tables import Table

Importances = Callable[[Sequence[Mapping[str, Any]], Sequence[float]], dict[str, float]]
"""Maps a search's settings and objectives, by trial, to the importance of each setting."""


@dataclass(frozen=True)
class Picture:
    """A chart, with its drawings by their files' endings: png, pdf and svg."""

    chart: Chart
    files: dict[str, bytes]


class Question(StrEnum):
    """What a reader wants to know. The page puts its sections under these, in this order."""

    FOUND = "What was found"
    SURE = "How sure it is"
    PAPER = "For your paper"
    RUN = "What was run"


@dataclass(frozen=True)
class Section:
    """A part of the report, under one heading."""

    heading: str
    tables: list[Table] = field(default_factory=list)
    pictures: list[Picture] = field(default_factory=list)
    question: Question = Question.FOUND


@dataclass(frozen=True)
class Document:
    """A whole report.

    Attributes:
        label_prefix: What stands before a table's name in its LaTeX label.
        overview: What was run, in a few lines by their headings.
        findings: Its main results.
        notes: Its warnings and failures.
    """

    title: str
    label_prefix: str
    summary: str
    overview: dict[str, str]
    findings: list[str]
    notes: list[str]
    sections: list[Section]

    def named_tables(self) -> Iterator[tuple[str, Table]]:
        """Yields each table after the name of its files."""
        tables = (table for section in self.sections for table in section.tables)
        for number, table in enumerate(tables, 1):
            words = re.sub("[^a-z0-9]+", "-", table.title.lower())[:70].strip("-")
            yield f"{number:02}-{words}", table

    def pictures(self) -> list[Picture]:
        return [picture for section in self.sections for picture in section.pictures]
