"""What a report says, before it is put into a format."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from study_analysis.charts import Chart
from study_analysis.leaders import Lead
from study_analysis.tables import Table

Importances = Callable[[Sequence[Mapping[str, Any]], Sequence[float]], dict[str, float]]
"""Maps a search's settings and objectives, by trial, to the importance of each setting."""


@dataclass(frozen=True)
class Picture:
    """A chart, with its drawings by their files' endings: png, pdf and svg."""

    chart: Chart
    files: dict[str, bytes]


class Topic(StrEnum):
    """The headings of a report's sections. The tables' files are numbered in this order."""

    RESULTS = "Results of every cell"
    CURVES = "Curves"
    CHOSEN = "Chosen settings"
    METHODS = "Results of each method"
    MATTERED = "What mattered"
    DIFFERENCES = "Differences"
    ABLATIONS = "Ablations"
    OTHER_SCORES = "Other scores"
    ORACLE = "Oracle, for comparison only"
    CLASSES = "By class"
    LATENTS = "Latents"
    DATA = "Data"
    SEARCHES = "Searches"
    RUN = "What was run"

    @property
    def anchor(self) -> str:
        """The end of a link to the section, as Markdown's viewers make it from the heading."""
        return _in_words(self)


@dataclass(frozen=True)
class Section:
    """A part of the report, under one heading. Its sentences come before its tables and figures."""

    topic: Topic
    tables: list[Table] = field(default_factory=list)
    pictures: list[Picture] = field(default_factory=list)
    sentences: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Document:
    """A whole report.

    Attributes:
        label_prefix: What stands before a table's name in its LaTeX label.
        summary: The data, and how many runs have finished.
        glossary: What the words and brackets of the leads mean.
        notes: Its warnings and failures.
        main: The topic of the section that has the main tables.
    """

    title: str
    label_prefix: str
    summary: str
    leads: list[Lead]
    glossary: str
    notes: list[str]
    sections: list[Section]
    main: Topic

    def opening(self) -> list[Section]:
        """The sections that every reader wants: the main tables, and then the curves."""
        return [s for topic in (self.main, Topic.CURVES) for s in self.sections if s.topic == topic]

    def rest(self) -> list[Section]:
        """The other sections, which the page folds away."""
        return [s for s in self.sections if s.topic not in (self.main, Topic.CURVES)]

    def named_tables(self) -> Iterator[tuple[str, Table]]:
        """Yields each table after the name of its files."""
        tables = (table for section in self.sections for table in section.tables)
        for number, table in enumerate(tables, 1):
            yield f"{number:02}-{_in_words(table.title)}", table

    def pictures(self) -> list[Picture]:
        return [picture for section in self.sections for picture in section.pictures]


def _in_words(title: str) -> str:
    return re.sub("[^a-z0-9]+", "-", title.lower())[:70].strip("-")
