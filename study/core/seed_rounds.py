"""Decides how many seeds each cell gets when `seeds` has a `min` and a `max`.

Seeds are added in rounds. After each, the two cells of every open comparison go on to the next
number of seeds. The rounds are replayed from the results, so they are the same after a restart.
"""

from collections import defaultdict
from collections.abc import Sequence

from study.core.records import Cell, Manifest, Status, Trial, plain, run_id
from study.core.scores import DIRECTIONS, main_metric
from study.core.selection import selected
from study.core.statistics.cells import DATA_SET_AXES, CellFamily, ScoredCell
from study.core.trials import Results, search_has_ended, search_winner, status_of

_Scores = dict[int, dict[str, float] | None]
"""The metrics of each seed, or None for a seed that diverged."""


def looks(manifest: Manifest) -> list[int]:
    """The numbers of seeds at which cells are compared: `min`, doubled up to `max`."""
    counts = [len(manifest.seeds)] if manifest.max_seeds else []
    while manifest.max_seeds and counts[-1] < manifest.max_seeds:
        counts.append(min(2 * counts[-1], manifest.max_seeds))
    return counts


def added_seeds(manifest: Manifest, results: Results) -> list[list[int]]:
    """For each cell, the seeds beyond the study's own that the completed rounds have given it."""
    if own := [cell for cell in manifest.cells if not cell.imported] if manifest.max_seeds else []:
        # Imported rows come last. They get no seeds, and must not change the rounds of the others.
        more = _added_seeds(manifest.model_copy(update={"cells": own}), results)
        return more + [[] for _ in manifest.cells[len(own) :]]
    return [[] for _ in manifest.cells]


def _added_seeds(manifest: Manifest, results: Results) -> list[list[int]]:
    least = len(manifest.seeds)
    counts = [least] * len(manifest.cells)
    tuned = (cell for cell in manifest.cells if cell.search_id)
    if all(search_has_ended(manifest, cell, results) for cell in tuned):
        trials = [reported_trial(manifest, cell, results) for cell in manifest.cells]
        while (scores := _scores(manifest, results, trials, counts)) is not None:
            counts, before = _next_round(manifest, trials, scores, counts), counts
            if counts == before:
                break
    return [list(range(least, count)) for count in counts]


def reported_trial(manifest: Manifest, cell: Cell, results: Results) -> Trial | None:
    """The cell's only configuration or, if it is tuned, the winner of its search."""
    if cell.search_id:
        return search_winner(manifest, cell, results)
    return next(iter(manifest.trials(cell)), None)


def _scores(
    manifest: Manifest, results: Results, trials: Sequence[Trial | None], counts: Sequence[int]
) -> list[_Scores] | None:
    """Each cell's scores on its number of seeds, or None while any of those runs has no result."""
    by_cell: list[_Scores] = [{} for _ in trials]
    for scores, cell, trial, count in zip(by_cell, manifest.cells, trials, counts, strict=True):
        rule = manifest.rule_for(cell)
        for seed in range(count) if trial else ():
            assert trial
            run = run_id(trial.config_id, seed)
            if not (status := status_of(results, run)).is_result:
                return None
            has_finished = status == Status.FINISHED
            scores[seed] = selected(results[run].selected, rule) if has_finished else None
    return by_cell


def _next_round(
    manifest: Manifest, trials: Sequence[Trial | None], scores: Sequence[_Scores], counts: list[int]
) -> list[int]:
    """The numbers of seeds after every comparison that more seeds could settle has got its next."""
    recorded = {name for cell in scores for metrics in cell.values() for name in metrics or ()}
    metric, schedule = main_metric(manifest.metric, recorded), looks(manifest)
    if metric is None:
        return counts
    positions: dict[ScoredCell, int] = {}
    by_data_set = defaultdict(list)
    for position, (cell, trial) in enumerate(zip(manifest.cells, trials, strict=True)):
        by_seed = scores[position].items()
        values = {
            seed: metrics[metric] for seed, metrics in by_seed if metrics and metric in metrics
        }
        diverged = frozenset(seed for seed, metrics in by_seed if metrics is None)
        scored = ScoredCell(manifest.name, cell, trial, values, diverged, schedule)
        positions[scored] = position
        by_data_set[plain([cell.axes.get(axis) for axis in DATA_SET_AXES])].append(scored)
    raised = list(counts)
    for cells in by_data_set.values():
        family = CellFamily(cells, DIRECTIONS[metric], manifest.margin)
        for pair in family.pairs():
            if pair.result.seeds_needed:
                involved = [
                    positions[c] for s in (pair.first, pair.second) for c in family.cells[s]
                ]
                shared = min(counts[position] for position in involved)
                target = next((look for look in schedule if look > shared), shared)
                for position in involved:
                    raised[position] = max(raised[position], target)
    return raised
