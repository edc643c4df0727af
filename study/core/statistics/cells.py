"""Arranges the cells of one data set in a table, and gives each question its own family."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from statistics import fmean
from typing import Any, NamedTuple

from study.core.records import Cell, Trial, plain
from study.core.statistics.family import Family, Sample
from study.core.statistics.intervals import Comparison

TARGET, SOURCES = "data.target", "data.sources"
DATA_SET_AXES = ("data.kind", "data.path")
"""Cells that differ in one of these are on different data sets, and never in the same family."""
_INPUT_SETTINGS = (
    *("data.scale", "data.row_norm", "data.backbone", "data.weights", "data.size"),
    *("data.finetune", "data.views", "data.backbone_lr", "data.augment", "data.crop_scale"),
)
"""The data settings that change how the inputs are prepared, and not which problem is solved."""


@dataclass(frozen=True, eq=False)
class ScoredCell:
    """One cell's results in one metric.

    Attributes:
        trial: The configuration that it reports, if it has one.
        values: The metric by seed.
        diverged: The seeds whose runs diverged.
        looks: If seeds are added in rounds, the number of seeds after each round.
    """

    study: str
    cell: Cell
    trial: Trial | None
    values: Mapping[int, float]
    diverged: frozenset[int]
    looks: Sequence[int]


class Purpose(StrEnum):
    """The question that a comparison answers. Each is corrected for its own comparisons."""

    BASELINE = "baseline"
    TERM = "term"
    LEADER = "leader"


class Pair(NamedTuple):
    """A reported comparison: `first` minus `second`."""

    first: Sample
    second: Sample
    purpose: Purpose
    result: Comparison


class CellFamily(Family):
    """A row for each method and its settings, and a column for each choice of data.

    Columns that differ only in their target, or their pair of domains, also get an average.

    Each pair of rows answers one question, and so has one verdict in all tables. The leader is only
    known from the scores, so that question's family has all the pairs that the others leave.

    Attributes:
        cells: The cells that each sample is made of.
    """

    def __init__(
        self,
        scored: Sequence[ScoredCell],
        direction: int,
        margin: float,
        baseline: str | None = None,
        span: float = math.inf,
    ) -> None:
        """The baseline is the first row with that label or, without a label, the first of all."""
        self.cells: dict[Sample, list[ScoredCell]] = {}
        by_average: dict[Hashable, dict[Hashable, list[ScoredCell]]] = defaultdict(dict)
        averaged = averaged_axes(item.cell for item in scored)
        for item in scored:
            self._add(_axis_values(item.cell, "data."), [item])
            if TARGET in item.cell.axes:
                column = _axis_values(item.cell, "data.", without=averaged)
                by_average[column].setdefault(_row(item), []).append(item)
        for other_axes, rows in by_average.items():
            targets = {_axis_values(item.cell, "data.") for row in rows.values() for item in row}
            for row in rows.values():
                if len(row) == len(targets) > 1:
                    self._add(("average", other_axes), row)
        super().__init__(list(self.cells), direction, margin, span=span)
        labelled = (s for s in self.cells if baseline in (None, self.cells[s][0].cell.label))
        self.baseline_row = next((sample.row for sample in labelled), None)
        self._planned = {key: self._planned_pairs(column) for key, column in self.columns.items()}
        self._purposes = {
            frozenset((a, b)): why for pairs in self._planned.values() for a, b, why in pairs
        }
        self._sizes = Counter(self._purposes.values())
        self._sizes[Purpose.LEADER] = self.size - len(self._purposes)

    def pairs(self) -> list[Pair]:
        """Compares each row with the baseline and the leader, and a method with its ablations."""
        pairs = []
        for key, column in self.columns.items():
            leader = self.leader(column)
            others = (s for s in column if frozenset((s, leader)) not in self._purposes)
            wanted = self._planned[key] + [(s, leader, Purpose.LEADER) for s in others]
            pairs += [Pair(a, b, why, self.compare(a, b)) for a, b, why in wanted if a is not b]
        return pairs

    def _planned_pairs(self, column: Sequence[Sample]) -> list[tuple[Sample, Sample, Purpose]]:
        """The comparisons that are known before the scores are."""
        baselines = (sample for sample in column if sample.row == self.baseline_row)
        return [
            *((s, base, Purpose.BASELINE) for base in baselines for s in column if s is not base),
            *((whole, ablated, Purpose.TERM) for whole, ablated in self.ablations(column)),
        ]

    def _among(self, first: Sample, second: Sample) -> tuple[int, str]:
        purpose = self._purposes.get(frozenset((first, second)), Purpose.LEADER)
        return max(1, self._sizes[purpose]), purpose

    def ablations(self, column: Sequence[Sample]) -> Iterator[tuple[Sample, Sample]]:
        """Pairs each sample of a method with those in which one of its loss terms is off."""
        first_cells = {sample: self.cells[sample][0] for sample in column}
        ablated = {
            (
                item.study,
                item.cell.ablation_of,
                item.cell.term,
                _axis_values(item.cell, "method."),
            ): s
            for s, item in first_cells.items()
            if item.cell.term
        }
        terms = dict.fromkeys(term for _, _, term, _ in ablated)
        for sample, item in first_cells.items():
            for term in terms:
                axes = _axis_values(item.cell, "method.", without=[f"method.{term}"])
                other = ablated.get((item.study, item.cell.label, term, axes))
                if other and other.runs != sample.runs:
                    yield sample, other

    def _add(self, column: Hashable, cells: list[ScoredCell]) -> None:
        seeds = [seed for seed in cells[0].values if all(seed in item.values for item in cells)]
        sample = Sample(
            row=_row(cells[0]),
            column=(column, frozenset().union(*map(_tuned_problem, cells))),
            values={seed: fmean([item.values[seed] for item in cells]) for seed in seeds},
            diverged=frozenset().union(*(item.diverged for item in cells)),
            runs=tuple(item.trial.config_id for item in cells if item.trial),
            looks=cells[0].looks,
            averaged=len(cells),
            is_upper_bound=any(item.cell.is_upper_bound for item in cells),
        )
        self.cells[sample] = cells


def single_source(cell: Cell) -> str | None:
    """The name of the cell's source, if it has just one and that is an axis."""
    sources = cell.axes.get(SOURCES)
    if isinstance(sources, list) and len(sources) == 1:
        return str(sources[0])
    return sources if isinstance(sources, str) else None


def averaged_axes(cells: Iterable[Cell]) -> tuple[str, ...]:
    """The axes that the column "average" is over: the target, and a source that is paired to it."""
    are_pairs = {TARGET in cell.axes and single_source(cell) is not None for cell in cells}
    return (SOURCES, TARGET) if are_pairs == {True} else (TARGET,)


def problem_settings(tuned: Mapping[str, Any]) -> frozenset[tuple[str, str]]:
    """The tuned values that change the problem. Cells that differ in them are not compared."""
    names = (name for name in tuned if name.startswith("data.") and name not in _INPUT_SETTINGS)
    return frozenset((name, plain(tuned[name])) for name in names)


def _tuned_problem(item: ScoredCell) -> set[Hashable]:
    target = single_source(item.cell), plain(item.cell.axes.get(TARGET))
    return {(target, pair) for pair in problem_settings(item.trial.values if item.trial else {})}


def _row(item: ScoredCell) -> Hashable:
    return item.study, item.cell.label, _axis_values(item.cell, "method.")


def _axis_values(cell: Cell, block: str, without: Sequence[str] = ()) -> Hashable:
    axes = (axis for axis in sorted(cell.axes) if axis.startswith(block) and axis not in without)
    return tuple((axis, plain(cell.axes[axis])) for axis in axes)
