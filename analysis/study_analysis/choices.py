"""Picks the cell that stands for a method with a grid: the one that the selection rule prefers."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from statistics import fmean

from study.core.selection import DEFAULT, GUARDED, LAST, RULES, inflating, objective
from study.core.statistics.cells import SOURCES, TARGET
from study.core.trials import trial_objective
from study_analysis import names
from study_analysis.selection import CellResult, Key, axes_of, grouped
from study_analysis.wording import column_heading, listed, settings_text

_SHARED = (TARGET, SOURCES, "data.domains")
_MOST_NAMED = 6
_LOSS_WEIGHTS = ("method.beta", "method.sparsity")
"""Without labels, held-out losses at two values of these are not the same quantity."""


def chosen(
    results: Sequence[CellResult], rule: str, among: Collection[str] | None = None
) -> list[CellResult]:
    """For each method and choice of data, the cells of one setting.

    All targets share it, and so do all counts of domains, since a count must change nothing else.
    A setting that lacks some runs is chosen only if all do. An axis that no label-free score can
    judge keeps all its values, and so does one that is not `among` the given ones.
    """
    kept = set()
    for cells in grouped(results, ["study", "label"]).values():
        axes, own = chosen_axes(cells, rule, among), _judging_rule(cells, rule)
        apart = [axis for axis in axes_of(cells) if axis not in (*axes, *_SHARED)]
        for part in grouped(cells, ["study", *apart]).values():
            kept.update(max(grouped(part, axes).values(), key=lambda c: _merit(c, own)))
    return [result for result in results if result in kept]


def chosen_axes(
    results: Sequence[CellResult], rule: str, among: Collection[str] | None = None
) -> Key:
    """The axes of the methods on which `chosen` takes one value."""
    first = next((run for result in results for run in result.by_seed.values()), {})
    score = objective(rule, first).metric(first)
    if any(result.cell.is_foreign for result in results) or score == RULES[LAST].metrics[0]:
        return ()
    is_loss = score == "elbo" or first.get(str(score)) == -first.get("elbo", float("nan"))
    own = [axis for axis in axes_of(results) if axis.startswith("method.")]
    if among is not None:
        own = [axis for axis in own if axis in among and len(grouped(results, [axis])) > 1]
    return tuple(axis for axis in own if not (is_loss and axis in _LOSS_WEIGHTS))


def _judging_rule(cells: Sequence[CellResult], rule: str) -> str:
    """The rule whose score ranks one method's settings. No loss term on an axis can inflate it."""
    finished = [result for result in cells if result.by_seed]
    if not finished:
        return rule
    own, first = finished[0].rule(rule), next(iter(finished[0].by_seed.values()))
    own = DEFAULT if objective(own, first) is RULES[DEFAULT] else own
    configs = (record.config for result in finished for record in list(result.records.values())[:1])
    uses_neighbours = any(config["method"].get("neighbours") for config in configs)
    return GUARDED if inflating(own, axes_of(cells), uses_neighbours) else own


def chosen_text(
    results: Sequence[CellResult], rule: str, among: Collection[str] | None = None
) -> str:
    """A caption's sentences on the settings that `chosen` takes of these results."""
    sentences = []
    for (_, label), cells in grouped(results, ["study", "label"]).items():
        picks = [result for result in chosen(cells, rule, among) if result.by_seed]
        if not picks or not (axes := chosen_axes(cells, rule, among)):
            continue
        first = next(iter(picks[0].by_seed.values()))
        score = objective(_judging_rule(cells, rule), first).metric(first)
        apart = (axis for axis in axes_of(cells) if axis not in (*axes, *_SHARED))
        varied = tuple(axis for axis in apart if len(grouped(cells, [axis])) > 1)
        where: dict[str, dict[str, None]] = defaultdict(dict)
        for result in picks:
            where[settings_text(result, axes)][column_heading(varied, result)] = None
        text = (
            f"{label} is at the {listed(list(map(names.short, axes)))} with the best mean {score}"
        )
        if len(where) == 1:
            text += f": {next(iter(where))}"
        elif sum(map(len, where.values())) <= _MOST_NAMED:
            text += ": " + "; ".join(f"{at} for {listed(list(where[at]))}" for at in where)
        sentences.append(f"{text}.")
    return " ".join(sentences)


def _merit(cells: Sequence[CellResult], rule: str) -> tuple[bool, bool, float]:
    scores = [trial_objective(result.by_seed.values(), rule) for result in cells if result.by_seed]
    is_whole = not any(result.unfinished for result in cells)
    return len(scores) == len(cells), is_whole, fmean(scores) if scores else -float("inf")
