"""The state of a search's trials, and its winner, as pure functions of the runs' results."""

import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol

from study.core.records import Cell, Manifest, SearchSettings, Status, Trial, run_id
from study.core.selection import merit, selected

RANDOM_TRIALS = 8
"""TPE needs the results of this many trials before it chooses any."""


class RunResult(Protocol):
    """How a run ended, whether it is read from the store or has just been trained."""

    @property
    def status(self) -> Status: ...

    @property
    def selected(self) -> Mapping[str, dict[str, float]]:
        """For each selection rule, the metrics of the checkpoint that it picks."""


Results = Mapping[str, RunResult]
"""By run id. A run that has no entry is missing."""


def status_of(results: Results, run: str) -> Status:
    """The status of the run with this id."""
    return results[run].status if run in results else Status.MISSING


def trial_status(results: Results, trial: Trial, seeds: Iterable[int]) -> Status:
    """A trial's status, from those of its runs. It is `MISSING` while the trial must train on.

    One run that diverged, was pruned or failed decides the whole trial.
    """
    statuses = {status_of(results, run_id(trial.config_id, seed)) for seed in seeds}
    for status in (Status.DIVERGED, Status.PRUNED, Status.FAILED):
        if status in statuses:
            return status
    return Status.FINISHED if statuses == {Status.FINISHED} else Status.MISSING


def selected_metrics(
    results: Results, trial: Trial, seeds: Iterable[int], rule: str
) -> list[dict[str, float]]:
    """The metrics that each seed of a finished trial reports under a selection rule."""
    return [selected(results[run_id(trial.config_id, seed)].selected, rule) for seed in seeds]


def trial_objective(by_seed: Iterable[Mapping[str, float]], rule: str) -> float:
    """The value that a search maximises: the mean over the seeds of the rule's score."""
    return statistics.fmean(merit(rule, metrics) for metrics in by_seed)


def best_trial(
    finished: Sequence[tuple[Trial, Iterable[Mapping[str, float]]]], rule: str
) -> Trial | None:
    """The first of the trials with the best objective. Each comes with its metrics by seed."""
    if not finished:
        return None
    return max(finished, key=lambda pair: trial_objective(pair[1], rule))[0]


def round_ends(settings: SearchSettings, points: float = math.inf) -> list[int]:
    """The number of trials after each round of a search, in a space with this many `points`.

    There is one round if nothing is learned from results, or if every point is tried anyway.
    """
    trials, rounds = settings.trials, min(settings.rounds, settings.trials)
    first = max(RANDOM_TRIALS, math.ceil(trials / rounds))
    if settings.sampler != "tpe" or first >= trials or points <= trials:
        return [trials]
    return sorted({first + math.ceil((trials - first) * i / (rounds - 1)) for i in range(rounds)})


def search_has_ended(manifest: Manifest, cell: Cell, results: Results) -> bool:
    """Whether a tuned cell has no trial left to suggest or to train."""
    return not manifest.trials_left(cell.search_id) and all(
        trial_status(results, trial, manifest.seeds) != Status.MISSING
        for trial in manifest.trials(cell)
    )


def search_winner(manifest: Manifest, cell: Cell, results: Results) -> Trial | None:
    """The best finished trial of a tuned cell under the study's rule, once its search has ended."""
    if not cell.search_id or not search_has_ended(manifest, cell, results):
        return None
    rule = manifest.rule_for(cell)
    finished = [
        (trial, selected_metrics(results, trial, manifest.seeds, rule))
        for trial in manifest.trials(cell)
        if trial_status(results, trial, manifest.seeds) == Status.FINISHED
    ]
    return best_trial(finished, rule)
