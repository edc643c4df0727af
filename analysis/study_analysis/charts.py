"""What a figure shows, as plain numbers. `figures.drawing` and the report's page both draw it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from study.core.data import Array

Value = float | None
"""None is a gap."""


@dataclass(frozen=True)
class Series:
    """Points that share a name and a colour.

    Attributes:
        style: The position of its colour and its marker.
        notes: For each point, what a reader gets by pointing at it.
        low, high: The edges of a band around the points, or the ends of their `bars`.
        shape: How it is drawn. The points of a rug have no value, and lie on the horizontal axis.
        low, high: The edges of a band around the points, if there is one.
        hollow: The positions of the points that rest on fewer runs than they should.
    """

    name: str
    style: int
    x: list[float]
    y: list[Value]
    notes: list[str]
    shape: Literal["line", "points", "steps", "dashes", "bars", "rug"] = "line"
    low: list[Value] = field(default_factory=list)
    high: list[Value] = field(default_factory=list)
    hollow: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class Plot:
    """A panel of series.

    Attributes:
        x_ticks: The places of the ticks, unless any round numbers will do.
        x_names: What the ticks stand for, if their places are not their values, as on a log scale.
        y_range: The lowest and the highest value to show, if other panels are to match.
        threshold: The place and the name of a vertical line.
    """

    title: str
    x_label: str
    y_label: str
    series: list[Series]
    x_ticks: list[float] = field(default_factory=list)
    y_range: tuple[float, float] | None = None
    threshold: tuple[float, str] | None = None
    x_names: list[str] = field(default_factory=list)
    kind: str = "plot"


@dataclass(frozen=True)
class HeatMap:
    """A panel of coloured cells. `values`, `texts` and `notes` are (rows, columns).

    A cell without a value is grey and has a cross, so that it is not taken for a high or a low one.

    Attributes:
        texts: What is written into each cell, where there is room.
        scale: The name of the values, and the values at the two ends of the colours.
    """

    title: str
    x_label: str
    y_label: str
    columns: list[str]
    rows: list[str]
    values: list[list[Value]]
    texts: list[list[str]]
    notes: list[list[str]]
    scale: tuple[str, float, float]
    kind: str = "heat map"


@dataclass(frozen=True)
class Bars:
    """A panel of shares of 1, from top to bottom."""

    title: str
    x_label: str
    y_label: str
    shares: list[tuple[str, float]]
    kind: str = "bars"


@dataclass(frozen=True)
class Cloud:
    """A panel of dots whose places have no unit.

    Attributes:
        columns, rows: If it is a grid of small plots, their names. Each is then a unit square.
    """

    title: str
    series: list[Series]
    x_label: str
    y_label: str
    columns: list[str] = field(default_factory=list)
    rows: list[str] = field(default_factory=list)
    kind: str = "cloud"


@dataclass(frozen=True)
class Tiles:
    """A grid of small images. `pixels` is uint8 (rows, columns, height, width, colours)."""

    title: str
    x_label: str
    y_label: str
    columns: list[str]
    rows: list[str]
    pixels: Array
    kind: str = "tiles"


Panel = Plot | HeatMap | Bars | Cloud | Tiles


@dataclass(frozen=True)
class Chart:
    """A figure of one column's width, with `across` panels in a row.

    Attributes:
        name: That of its files, without their endings.
    """

    name: str
    caption: str
    panels: Sequence[Panel]
    across: int = 1


def paged(
    name: str, caption: str, pages: Sequence[Sequence[Panel]], across: int = 1
) -> Iterator[Chart]:
    """A figure for each list of panels. From the second on, their names are numbered."""
    for number, panels in enumerate(pages, 1):
        part = f" Part {number} of {len(pages)}." * (len(pages) > 1)
        yield Chart(name + f"-{number}" * (number > 1), caption + part, panels, across)


def with_shared_ranges(pages: Sequence[Sequence[Plot]]) -> list[list[Plot]]:
    """Gives the plots of the same quantity one range, so that they can be compared."""
    edges: dict[str, list[float]] = {}
    for plot in (plot for page in pages for plot in page):
        values = (
            y
            for series in plot.series
            for y in series.low + series.high + series.y
            if y is not None
        )
        edges.setdefault(plot.y_label, []).extend(filter(math.isfinite, values))
    ranges = {
        label: (min(values) - room, max(values) + room)
        for label, values in edges.items()
        if values and (room := (max(values) - min(values)) / 20)
    }
    return [[replace(plot, y_range=ranges.get(plot.y_label)) for plot in page] for page in pages]


def in_groups(count: int, most: int) -> list[slice]:
    """Splits `count` items into the fewest groups of up to `most`, of nearly equal size."""
    groups = -(-count // most)
    return [slice(count * i // groups, count * (i + 1) // groups) for i in range(groups)]
