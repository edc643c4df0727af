"""What mattered: how far each axis moves each score, and its share of the score's variance."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from study.core.data import Array
from study.core.scores import SPLIT_AXES, moves_with_split
from study.core.statistics.family import Family, Sample
from study.core.statistics.intervals import Comparison
from study.core.statistics.trends import Turn, trend, turn
from study_analysis import names
from study_analysis.families import ResultFamily
from study_analysis.layouts import Tabulator
from study_analysis.pivot import origin_marks, protocol_of
from study_analysis.profiles import Profile, profile
from study_analysis.selection import CellResult, Key, axes_of, grouped
from study_analysis.tables import Entry, Row, Table
from study_analysis.wording import interval_text

SEED, NOISE = "seed", "noise"
HIGHER_INTERACTIONS = "higher interactions"
SHARED = "shared by several axes"
_LEAST_SHARE_SHOWN = 0.02
_MOST_SWEEPS = 200


@dataclass(frozen=True)
class Effect:
    """How much one axis, one pair of axes, or the seed matters for one method's score.

    Attributes:
        cell: One of the method's cells. If any of them uses target labels, this one does.
        axes: The dotted names of the axes, or `SEED`, `NOISE`, `SHARED` or `HIGHER_INTERACTIONS`.
        variance_share: The share of the score's variance over the method's cells and seeds.
        comparison: For an axis, the change of the score from the first of `values` to the last. For
            two axes, the most by which one changes the effect of the other.
        values: All the values of an axis of numbers, in ascending order. For another axis, those
            with the worst and the best main score, whichever score this is.
        means: The scores at those values.
        is_ordered: Whether the values are numbers, so that `comparison` is a trend.
        turn: A clear peak or dip among such values.
        at: The one value of another axis at which the values are compared, if they share no other.
        left_out: The number of the method's cells that lack some runs, and so are not used.
    """

    cell: CellResult
    axes: Key
    metric: str
    variance_share: float
    comparison: Comparison | None = None
    values: Key = ()
    means: tuple[float, ...] = ()
    is_ordered: bool = False
    turn: Turn | None = None
    at: str = ""
    left_out: int = 0

    @property
    def is_built_in(self) -> bool:
        """Whether the axis moves this score's ceiling or chance level, whatever is learned."""
        is_split = any(axis in SPLIT_AXES for axis in self.axes)
        return is_split and moves_with_split(self.metric)


def effects_of(tabulator: Tabulator) -> list[Effect]:
    """The effects for every method and score. The results must all be on one data set."""
    effects: list[Effect] = []
    scores = tabulator.scores()
    for cells in grouped(tabulator.results, ["study", "label"]).values():
        profiles = {axis: profile(tabulator, cells, axis) for axis in axes_of(cells)}
        for metric in scores:
            family = tabulator.family(metric)
            for effect in _Sweep(cells, family).effects():
                along = profiles.get(effect.axes[0]) if len(effect.axes) == 1 else None
                effects.append(_along(effect, along, family, scores[0]) if along else effect)
    return effects


def _along(effect: Effect, along: Profile, family: Family, main_metric: str) -> Effect:
    """Adds the change of the score along an axis."""
    samples = along.samples(effect.metric)
    if len(samples) < 2:
        return effect
    effect = replace(effect, at=along.at, is_ordered=along.is_ordered)
    limits = family.margin, family.span
    if along.is_ordered:
        line = list(samples.values())
        change, clear_turn = trend(line, family.direction, *limits), turn(line, *limits)
        means = tuple(sample.mean for sample in line)
        return replace(effect, comparison=change, turn=clear_turn, values=(*samples,), means=means)
    main = along.samples(main_metric)
    main, sign = (
        (main, names.direction(main_metric))
        if main.keys() == samples.keys()
        else (samples, family.direction)
    )
    worst, *_, best = sorted(main, key=lambda value: sign * main[value].mean)
    among = Family(list(samples.values()), family.direction, family.margin, span=family.span)
    change, means = (
        among.compare(samples[best], samples[worst]),
        (samples[worst].mean, samples[best].mean),
    )
    return replace(effect, comparison=change, values=(worst, best), means=means)


def main_methods(effects: Sequence[Effect]) -> list[Effect]:
    """The effects that the report shows: those of the methods that have axes, if any has."""
    whole = [effect for effect in effects if not effect.cell.cell.term]
    swept = [e for e in whole if any(axis.startswith("method.") for axis in e.cell.cell.axes)]
    return swept or whole


def effects_table(tabulator: Tabulator, effects: Sequence[Effect]) -> Table | None:
    """A row for each method's axes, its larger interactions and its seeds."""
    shown = main_methods(effects)
    metrics = tuple(dict.fromkeys(effect.metric for effect in shown))
    by_row: dict[tuple[Key, Key], dict[str, Effect]] = defaultdict(dict)
    for effect in shown:
        method = tuple(effect.cell.coordinates[axis] for axis in tabulator.method_axes())
        by_row[method, effect.axes][effect.metric] = effect
    rows = [
        Row((*method, _axis_text(*row.values())), [_entry(row.get(m)) for m in metrics])
        for (method, axes), row in by_row.items()
        if (len(axes) == 1 and axes != (HIGHER_INTERACTIONS,))
        or max(effect.variance_share for effect in row.values()) >= _LEAST_SHARE_SHOWN
    ]
    if not rows:
        return None
    caption = (
        "Each axis's share of the variance over a method's cells and seeds, and its effect: the "
        "change of the score from the first value named to the second, with a 95% t interval, "
        "paired by seed. For numbers this is the linear trend over all values. Other axes go from "
        "the worst value to the best, with Bonferroni's correction for choosing those two. For two "
        "axes, it is the most by which one changes the effect of the other. Along an axis of the "
        "data, a method is at its chosen settings. The share of the seed is what it does to all "
        "cells alike, as by drawing the problem, and pairing removes it. The rest is noise."
    )
    if any(effect.left_out for effect in shown):
        caption += " Cells with diverged or missing runs are left out."
    if any(effect.is_built_in for effect in shown):
        caption += " A score is not comparable along an axis that moves its chance level."
    header = [*map(names.short, tabulator.method_axes()), "axis", *map(names.title, metrics)]
    protocol = protocol_of(tabulator.results)
    caption = f"{caption} {tabulator.selection_text(tabulator.results)} {protocol}".strip()
    return Table(
        metrics,
        tabulator.titled("Share of variance and effect of each axis"),
        caption,
        header,
        rows,
        protocol,
    )


def _axis_text(effect: Effect, *_: Effect) -> str:
    text = " × ".join(map(names.short, effect.axes))
    return f"{text}, {effect.values[0]} to {effect.values[-1]}" if effect.values else text


def _entry(effect: Effect | None) -> Entry:
    if effect is None:
        return Entry("not measured")
    if effect.is_built_in:
        return Entry("not comparable")
    size = f", {interval_text(effect.comparison, effect.metric)}" if effect.comparison else ""
    at = f" at {effect.at}" if effect.at else ""
    turns = f", turns at {effect.values[effect.turn.position]}" if effect.turn else ""
    return Entry(f"{effect.variance_share:.0%}{size}{turns}{at}{origin_marks([effect.cell])}")


def residual_squares(values: Array, groupings: Sequence[Array]) -> float:
    """The sum of squares that is left after fitting a mean for each group of each grouping.

    It takes out group means in turn until nothing changes, which converges to least squares.
    """
    residuals = values - values.mean()
    total = left = float(residuals @ residuals)
    for _ in range(_MOST_SWEEPS):
        for groups in groupings:
            residuals -= (np.bincount(groups, residuals) / np.bincount(groups))[groups]
        before, left = left, float(residuals @ residuals)
        if before - left <= 1e-12 * total:
            break
    return left


class _Sweep:
    """One method's values of one score: `scores` is (cells, seeds)."""

    def __init__(self, cells: Sequence[CellResult], family: ResultFamily) -> None:
        self._family, metric = family, family.metric
        manifest = cells[0].study.manifest
        measured = next((values for cell in cells if (values := cell.values(metric))), {})
        # Seeds that were added to some cells depend on the results, so they are not used here.
        is_fresh = bool(measured) and set(measured) <= set(manifest.final_seeds)
        self._seeds = manifest.final_seeds if is_fresh else manifest.seeds
        self._cells = [cell for cell in cells if cell.values(metric).keys() >= set(self._seeds)]
        self._left_out = sum(bool(c.unfinished) for c in set(cells) - set(self._cells))
        self._axes = [axis for axis in axes_of(cells) if len(grouped(self._cells, [axis])) > 1]
        by_seed = [cell.values(metric) for cell in self._cells]
        self._scores = np.array([[values[seed] for seed in self._seeds] for values in by_seed])
        self._position = {cell: position for position, cell in enumerate(self._cells)}

    def effects(self) -> Iterator[Effect]:
        if not self._axes:
            return
        cell = next((cell for cell in self._cells if cell.cell.target_labels), self._cells[0])
        for axes, share in self._variance_shares().items():
            effect = Effect(cell, axes, self._family.metric, share, left_out=self._left_out)
            yield replace(effect, comparison=self._interaction(*axes)) if len(axes) == 2 else effect

    def _variance_shares(self) -> dict[Key, float]:
        """The analysis of variance. An axis gets only what no other axis can explain."""
        cell_means = self._scores.mean(axis=1)
        mains, pairs = list(combinations(self._axes, 1)), list(combinations(self._axes, 2))
        groups = {axes: self._group_numbers(axes) for axes in [*mains, *pairs]}

        def unexplained(terms: Sequence[Key]) -> float:
            return residual_squares(cell_means, [groups[axes] for axes in terms])

        left = unexplained(mains)
        squares = {main: unexplained([m for m in mains if m != main]) - left for main in mains}
        # This is 0 for a full grid, whose axes are independent of each other.
        shared = unexplained([]) - left - sum(squares.values())
        if shared > 1e-6 * unexplained([]):
            squares[SHARED,] = shared
        for count, pair in enumerate(pairs, 1):
            before, left = left, unexplained([*mains, *pairs[:count]])
            squares[pair] = before - left
        if len(self._axes) > 2:
            squares[HIGHER_INTERACTIONS,] = left
        if len(self._seeds) > 1:
            squares[SEED,] = len(cell_means) * float(self._scores.mean(axis=0).var())
            squares[NOISE,] = float(self._scores.var(axis=1).sum()) - squares[SEED,]
        squares = {axes: max(0.0, part) for axes, part in squares.items()}
        total = sum(squares.values())
        return {axes: part / total if total > 1e-24 else 0.0 for axes, part in squares.items()}

    def _group_numbers(self, axes: Key) -> Array:
        """For each cell, the number of its combination of values on these axes."""
        numbers = np.zeros(len(self._cells), int)
        for number, cells in enumerate(grouped(self._cells, axes).values()):
            numbers[self._positions(cells)] = number
        return numbers

    def _interaction(self, first: str, second: str) -> Comparison | None:
        """The largest difference of differences, if the two axes are fully crossed."""
        levels = {axis: list(grouped(self._cells, [axis])) for axis in (first, second)}
        fewer, more = sorted(levels, key=lambda axis: len(levels[axis]))
        by_levels = self._matched([fewer, more], self._cells)
        if len(by_levels) < len(levels[fewer]) * len(levels[more]):
            return None
        table = np.array(
            [[self._mean(by_levels[a + b]) for b in levels[more]] for a in levels[fewer]]
        )
        differences = (a - b for a, b in combinations(table, 2))
        widest = max(differences, key=lambda difference: np.ptp(difference.mean(axis=1)))
        samples = sorted((self._sample(*row) for row in enumerate(widest)), key=lambda s: s.mean)
        size = math.comb(len(levels[fewer]), 2) * math.comb(len(levels[more]), 2)
        family = Family(samples, 1, self._family.margin, size, self._family.span)
        return family.compare(samples[-1], samples[0])

    def _matched(self, axes: list[str], cells: list[CellResult]) -> dict[Key, list[CellResult]]:
        """Groups cells by `axes`, keeping the settings of the other axes that every group has."""
        others = [axis for axis in self._axes if axis not in axes]
        count = len(grouped(cells, axes))
        settings = [group for group in grouped(cells, others).values() if len(group) == count]
        return grouped((cell for group in settings for cell in group), axes)

    def _positions(self, cells: Sequence[CellResult]) -> list[int]:
        return [self._position[cell] for cell in cells]

    def _mean(self, cells: Sequence[CellResult]) -> Array:
        """The cells' mean score for each seed."""
        return self._scores[self._positions(cells)].mean(axis=0)

    def _sample(self, row: object, by_seed: Array) -> Sample:
        return Sample(str(row), "", dict(zip(self._seeds, by_seed.tolist(), strict=True)))
