"""Plots lines of cells along one axis. The report and a paper each decide what the lines are."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from study.core.records import plain
from study.core.scores import OF_LATENTS, SPLIT_AXES, bounds, level_of
from study.core.statistics.cells import SOURCES
from study_analysis import names
from study_analysis.charts import Plot, Series
from study_analysis.pivot import entry_of, standard_deviation
from study_analysis.profiles import is_numeric
from study_analysis.selection import CellResult
from study_analysis.tables import Entry

LINES_AT_ONCE = 8
_CEILING, _CHANCE = 6, 7
"""The positions of black and grey among the colours."""
_LOG_RATIO = 8
"""An axis is logarithmic if its values span this factor, and are more evenly spaced that way."""
_LEVELS = "The ceiling is the score of the true latents, and chance that of a random mixture."
_ONLY_SEPARATION = (
    "Of the scores against the truth, only separation can be compared along this axis."
)
_DODGE = 0.5
"""The share of the room between two names over which the methods' dots are spread."""


@dataclass(frozen=True)
class Line:
    """One method along an axis.

    Attributes:
        style: The position of its colour and its marker.
        points: The cells to average, by their value as text. A method that lacks the axis has them
            under "", and is drawn as a level line.
    """

    name: str
    style: int
    points: dict[str, list[CellResult]]

    @property
    def has_axis(self) -> bool:
        return "" not in self.points


class Sweep:
    """Lines along an axis. If its values are names, they get dots with error bars."""

    def __init__(self, axis: str, lines: Sequence[Line]) -> None:
        self._axis, self.lines = axis, lines
        self._cells = [r for line in lines for own in line.points.values() for r in own]
        given = (result.cell.axes[axis] for result in self._cells if axis in result.cell.axes)
        values = {plain(value): value for value in given}
        self._are_numbers = is_numeric(axis, list(values.values()))
        if self._are_numbers:
            at = _places(sorted(set(values.values())))
            self._places = {text: at[values[text]] for text in sorted(values, key=float)}
            self._ticks = {place: f"{value:g}" for value, place in at.items()}
            self.is_log = list(at) != list(at.values())
        else:
            self._places = {text: float(place) for place, text in enumerate(values)}
            self._ticks, self.is_log = {self._places[text]: text for text in values}, False

    def plot(self, metric: str, lines: slice = slice(None)) -> Plot:
        """One score of some of the lines, with its levels if it has any."""
        series = [self._series(line, metric) for line in self.lines[lines]]
        # The levels depend on the sizes of a model's blocks, so they are those of one method.
        swept = max(reversed(self.lines[lines]), key=lambda line: line.has_axis)
        for level, style in (("ceiling", _CEILING), ("chance", _CHANCE)):
            title = f"{level} for {swept.name}" if len(self.lines) > 1 else level
            series.append(self._series(Line(title, style, swept.points), metric, level))
        return Plot(
            "",
            names.short(self._axis),
            names.title(metric),
            [line for line in series if line.shape == "line" or set(line.y) != {None}],
            list(self._ticks),
            threshold=self._threshold(),
            x_names=list(self._ticks.values()),
        )

    def notes(self, metrics: Sequence[str], plots: Sequence[Plot]) -> list[str]:
        """The sentences of a caption that explain these plots' lines."""
        series = [line for plot in plots for line in plot.series]
        has_chance = any(r.values(level_of(m, "chance")) for r in self._cells for m in metrics)
        holds = {
            "A method without this axis is a dashed line.": any("" in x.points for x in self.lines),
            _LEVELS: has_chance,
            _ONLY_SEPARATION: self._axis in SPLIT_AXES and bool(OF_LATENTS.keys() & metrics),
            "A hollow point lacks some runs.": any(line.hollow for line in series),
            "A line breaks off where there is no result.": any(None in line.y for line in series),
        }
        return [text for text in holds if holds[text]]

    def _series(self, line: Line, metric: str, level: str = "") -> Series:
        """`level` is what is drawn in the place of the metric, such as its ceiling."""
        points = line.points if line.has_axis else dict.fromkeys(self._places, line.points[""])
        own = [value for value in self._places if value in points]
        recorded = level_of(metric, level) if level else metric
        entries = [entry_of(points[value], recorded, False) for value in own]
        scale, (lowest, highest) = names.scale(metric), bounds(metric)
        x, notes = [self._places[value] for value in own], [entry.text for entry in entries]
        means = [scale * entry.mean if entry.by_seed else None for entry in entries]
        if level or not line.has_axis:
            return Series(line.name, line.style, x, means, notes, "dashes")
        low = [
            scale * max(min(lowest, e.mean), e.mean - _error(e)) if e.by_seed else None
            for e in entries
        ]
        high = [scale * min(highest, e.mean + _error(e)) if e.by_seed else None for e in entries]
        hollow = [i for i, entry in enumerate(entries) if any(c.unfinished for c in entry.cells)]
        if self._are_numbers:
            return Series(line.name, line.style, x, means, notes, "line", low, high, hollow)
        dotted = [other.name for other in self.lines if other.has_axis]
        shift = _DODGE * ((dotted.index(line.name) + 0.5) / len(dotted) - 0.5)
        x = [place + shift for place in x]
        return Series(line.name, line.style, x, means, notes, "bars", low, high, hollow)

    def _threshold(self) -> tuple[float, str] | None:
        """The 2 n_s + 1 domains of the theory, if the data, or else the methods, have one n_s."""
        if self._axis not in ("data.domains", SOURCES) or not self._are_numbers:
            return None
        finished = [result for result in self._cells if result.records]
        configs = [result.config for result in finished]
        true, assumed = (
            {c[block].get("n_s") for c in configs} - {None, 0} for block in ("data", "method")
        )
        if len(n_s := true or assumed) != 1:
            return None
        runs = (metrics for result in finished for metrics in result.by_seed.values())
        has_target = any(name.startswith("target_") for metrics in runs for name in metrics)
        count = 2 * n_s.pop() + 1 - (self._axis == SOURCES and has_target)
        return math.log10(count) if self.is_log else count, "2 n_s + 1 domains"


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
