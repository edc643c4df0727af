"""What a report says, before it is put into a format."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from study_analysis.tables import Table

Importances = Callable[[Sequence[Mapping[str, Any]], Sequence[float]], dict[str, float]]
"""Maps a search's settings and objectives, by trial, to the importance of each setting."""


@dataclass(frozen=True)
class Picture:
    """A figure in two formats. `name` is that of its files, without their endings."""

    name: str
    caption: str
    png: bytes
    pdf: bytes


@dataclass(frozen=True)
class Section:
    """A part of the report, under one heading."""

    heading: str
    tables: list[Table] = field(default_factory=list)
    pictures: list[Picture] = field(default_factory=list)


@dataclass(frozen=True)
class Document:
    """A whole report. `findings` are its main results, and `notes` its warnings and failures."""

    title: str
    summary: str
    findings: list[str]
    notes: list[str]
    sections: list[Section]
