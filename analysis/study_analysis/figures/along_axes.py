"""A curve of each score against every axis whose values are numbers."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

from study.core.scores import OF_LATENTS, SEPARATION, SPLIT_AXES, bounds, level_of
from study.core.statistics.cells import SOURCES
from study_analysis import names
from study_analysis.charts import Chart, Plot, Series, in_groups, paged, with_shared_ranges
from study_analysis.choices import chosen, chosen_axes, chosen_text
from study_analysis.featured import featured
from study_analysis.layouts import Tabulator
from study_analysis.means import comparable
from study_analysis.pivot import (
    entry_of,
    origin_marks,
    protocol_of,
    spread_text,
    standard_deviation,
)
from study_analysis.profiles import is_numeric, profile
from study_analysis.selection import CellResult, axes_of, grouped
from study_analysis.tables import Entry

_PANELS_AT_ONCE, _LINES_AT_ONCE = 4, 8
_CEILING, _CHANCE = 6, 7
"""The positions of black and grey among the colours."""
_LOG_RATIO = 8
"""An axis is logarithmic if its values span this factor, and are more evenly spaced that way."""

_Points = dict[float, list[CellResult]]


def curves(tabulator: Tabulator) -> Iterator[Chart]:
    """For each axis, a panel for the main score and for the scores against the true latents."""
    recorded = tabulator.scores()
    of_latents = [name for name in (SEPARATION, "mcc", "r2") if name in recorded]
    metrics = list(dict.fromkeys([*tabulator.headline(), *of_latents]))
    axes = numeric_axes(tabulator)
    for axis in axes:
        sweep = Sweep(tabulator, axis)
        pages: list[list[Plot]] = []
        for lines in in_groups(len(sweep.lines), _LINES_AT_ONCE):
            plots = [sweep.plot(metric, lines) for metric in metrics]
            pages += (plots[panels] for panels in in_groups(len(plots), _PANELS_AT_ONCE))
        name = axis.partition(".")[2]
        name = (
            axis.replace(".", "-")
            if axis.startswith("data.") and f"method.{name}" in axes
            else name
        )
        yield from paged(f"by-{name}", sweep.caption(metrics, pages), with_shared_ranges(pages))


def numeric_axes(tabulator: Tabulator) -> list[str]:
    """The axes that have two or more values, all numbers, and some result."""
    axes = []
    for axis in tabulator.axes():
        cells = [result for result in _drawn(tabulator) if axis in result.cell.axes]
        values = [result.cell.axes[axis] for result in cells]
        if is_numeric(axis, values) and len(set(values)) > 1 and any(r.by_seed for r in cells):
            axes.append(axis)
    return axes


def _drawn(tabulator: Tabulator) -> list[CellResult]:
    """The rows of `ablate: terms` have their own table, and are drawn only if they lead."""
    leaders = {result.cell.label for result in featured(tabulator, 1).leaders}
    return [r for r in tabulator.results if not r.cell.term or r.cell.label in leaders]


class Sweep:
    """The methods along one axis. One that lacks the axis is a level line, at its chosen settings.

    Attributes:
        lines: Each method's name, its cells by value, and whether it has the axis.
    """

    def __init__(self, tabulator: Tabulator, axis: str) -> None:
        self._tabulator, self._axis, self._cells = tabulator, axis, _drawn(tabulator)
        self._values = sorted({r.cell.axes[axis] for r in self._cells if axis in r.cell.axes})
        self._places = _places(self._values)
        self._notes: list[str] = []
        self.lines: list[tuple[str, _Points, bool]] = []
        for key, cells in grouped(self._cells, tabulator.method_axes()).items():
            name, has_axis = ": ".join(key) + origin_marks(cells), axis in axes_of(cells)
            if has_axis:
                along = profile(tabulator, cells, axis)
                points = {own[0].cell.axes[axis]: own for own in along.cells.values()}
                name, left_out = name + (f" at {along.at}" if along.at else ""), along.left_out
            else:
                fixed = chosen_axes(cells, tabulator.rule)
                own, left_out = comparable(chosen(cells, tabulator.rule), (), fixed)
                points = dict.fromkeys(self._values, own)
            is_chosen = not has_axis or axis.startswith("data.")
            self._notes += [chosen_text(cells, tabulator.rule) if is_chosen else "", left_out]
            self.lines.append((name, points, has_axis))

    def plot(self, metric: str, lines: slice = slice(None)) -> Plot:
        """One score of some of the methods, with its levels if it has any."""
        series = [
            self._series(name, style, points, metric, has_axis)
            for style, (name, points, has_axis) in enumerate(self.lines[lines])
        ]
        # The levels depend on the sizes of a model's blocks, so they are those of one method.
        name, swept, _ = max(reversed(self.lines[lines]), key=lambda line: line[2])
        for level, style in (("ceiling", _CEILING), ("chance", _CHANCE)):
            title = f"{level} for {name}" if len(self.lines) > 1 else level
            series.append(self._series(title, style, swept, metric, False, level_of(metric, level)))
        return Plot(
            "",
            names.short(self._axis),
            names.title(metric),
            [line for line in series if line.shape == "line" or set(line.y) != {None}],
            list(self._places.values()),
            threshold=self._threshold(),
            x_names=[f"{value:g}" for value in self._values],
        )

    def caption(self, metrics: Sequence[str], pages: Sequence[Sequence[Plot]]) -> str:
        """Says what is drawn, what is averaged and what is chosen."""
        cells, axis = self._cells, self._axis
        series = [line for page in pages for plot in page for line in plot.series]
        is_of_data = axis.startswith("data.")
        averaged = [
            other
            for other in axes_of(r for r in cells if axis in r.cell.axes)
            if other != axis
            and other in self._tabulator.axes()
            and not (is_of_data and other in self._tabulator.chosen_axes(cells))
        ]
        is_log = list(self._places.values()) != self._values
        sentences = [
            f"{', '.join(map(names.title, metrics))} against {names.short(axis)}"
            + (", on a log scale." if is_log else "."),
            spread_text(cells).replace("standard deviation", "standard error"),
            f"Averaged over {', '.join(map(names.short, averaged))}." if averaged else "",
            *self._notes,
            "A method without this axis is a dashed line."
            * (not all(own for *_, own in self.lines)),
            "Chance is a random mixture of the true latents, and the ceiling is they themselves."
            * any(level_of(metric, "chance") in self._tabulator.metrics() for metric in metrics),
            "Of the scores against the truth, only separation can be compared along this axis."
            * (axis in SPLIT_AXES and bool(OF_LATENTS.keys() & metrics)),
            "A hollow point lacks some runs." * any(line.hollow for line in series),
            "A line breaks off where there is no result." * any(None in line.y for line in series),
            self._tabulator.selection_text(cells),
            protocol_of(cells),
        ]
        return " ".join(dict.fromkeys(filter(None, sentences)))

    def _series(
        self,
        name: str,
        style: int,
        points: _Points,
        metric: str,
        is_swept: bool,
        recorded: str = "",
    ) -> Series:
        """`recorded` is what is drawn in the place of the metric, such as its ceiling."""
        own = [value for value in self._values if value in points]
        entries = [entry_of(points[value], recorded or metric, False) for value in own]
        scale, (lowest, highest) = names.scale(metric), bounds(metric)
        x, notes = [self._places[value] for value in own], [entry.text for entry in entries]
        means = [scale * entry.mean if entry.by_seed else None for entry in entries]
        if not is_swept:
            return Series(name, style, x, means, notes, "dashes")
        low = [
            scale * max(min(lowest, e.mean), e.mean - _error(e)) if e.by_seed else None
            for e in entries
        ]
        high = [scale * min(highest, e.mean + _error(e)) if e.by_seed else None for e in entries]
        hollow = [i for i, entry in enumerate(entries) if any(c.unfinished for c in entry.cells)]
        return Series(name, style, x, means, notes, low=low, high=high, hollow=hollow)

    def _threshold(self) -> tuple[float, str] | None:
        """The 2 n_s + 1 domains of the theory, if the data, or else the methods, have one n_s."""
        finished = [result for result in self._cells if result.records]
        configs = [next(iter(result.records.values())).config for result in finished]
        true, assumed = (
            {c[block].get("n_s") for c in configs} - {None, 0} for block in ("data", "method")
        )
        if self._axis not in ("data.domains", SOURCES) or len(n_s := true or assumed) != 1:
            return None
        has_target = any(name.startswith("target_") for name in self._tabulator.metrics())
        count = 2 * n_s.pop() + 1 - (self._axis == SOURCES and has_target)
        is_log = list(self._places.values()) != self._values
        return math.log10(count) if is_log else count, "2 n_s + 1 domains"


def _error(entry: Entry) -> float:
    """The standard error of an entry's mean, or 0 for one seed."""
    return (standard_deviation(list(entry.by_seed.values())) or 0) / math.sqrt(len(entry.by_seed))


def _places(values: Sequence[float]) -> dict[float, float]:
    """Where each of the ascending values lies. On a log scale, 0 is one step before the others."""
    positive = [value for value in values if value > 0]
    logs = [math.log10(value) for value in positive]
    if (
        values[0] < 0
        or len(positive) < 2
        or positive[-1] < _LOG_RATIO * positive[0]
        or _unevenness(logs) > _unevenness(positive)
    ):
        return dict(zip(values, values, strict=True))
    zero = [logs[0] - (logs[-1] - logs[0]) / (len(logs) - 1)] * (len(values) - len(positive))
    return dict(zip(values, zero + logs, strict=True))


def _unevenness(places: Sequence[float]) -> float:
    gaps = [second - first for first, second in pairwise(places)]
    return max(gaps) / min(gaps)
