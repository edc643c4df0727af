"""What is left of a study, as a pure function of its manifest and its runs' results.

`study plan`, `run`, `status` and `report` all take their answer from here.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from study.core.records import Cell, Manifest, Status, Trial, run_id
from study.core.seed_rounds import added_seeds, reported_trial
from study.core.trials import Results, search_has_ended, status_of, trial_status


class RequiredRun(NamedTuple):
    """A run that a cell needs. Several cells may need the same run."""

    cell: Cell
    trial: Trial
    seed: int
    id: str
    status: Status


ReportedRuns = tuple[Cell, list[RequiredRun]]


@dataclass(frozen=True)
class Remaining:
    """How much of a study is done, and how much is left.

    Attributes:
        statuses: By run id, the status of each run that the study needs so far.
        unsuggested: By search id, the number of runs whose configurations are not known yet:
            those of the trials to come, and those of the winner on the final seeds.
    """

    statuses: dict[str, Status]
    unsuggested: dict[str, int]

    @property
    def to_train(self) -> set[str]:
        """The ids of the known runs that are not done."""
        return {run for run, status in self.statuses.items() if not status.is_done}

    @property
    def run_count(self) -> int:
        """The most runs that may still be trained."""
        return len(self.to_train) + sum(self.unsuggested.values())

    def counts(self) -> dict[Status, int]:
        """The number of runs with each status. Runs that are yet to be suggested are missing."""
        counts = Counter(self.statuses.values())
        counts[Status.MISSING] += sum(self.unsuggested.values())
        return {status: counts[status] for status in Status if counts[status]}


def remaining(
    manifest: Manifest, results: Results, runs: Iterable[RequiredRun] | None = None
) -> Remaining:
    """Compares what a study asks for with its results. Give the required `runs`, if at hand."""
    statuses: dict[str, Status] = {}
    for run in required_runs(manifest, results) if runs is None else runs:
        if statuses.get(run.id) != Status.MISSING:
            statuses[run.id] = run.status
    unsuggested = {
        cell.search_id: manifest.trials_left(cell.search_id) * len(manifest.seeds)
        + len(manifest.final_seeds)
        for cell in manifest.cells
        if cell.search_id and not search_has_ended(manifest, cell, results)
    }
    return Remaining(statuses, unsuggested)


def required_runs(manifest: Manifest, results: Results) -> Iterator[RequiredRun]:
    """Yields the runs that each cell needs, as far as its search and seeds have got."""
    for cell, more_seeds in zip(manifest.cells, added_seeds(manifest, results), strict=True):
        for trial in manifest.trials(cell):
            if cell.search_id:
                yield from _trial_runs(cell, trial, manifest.seeds, results)
            else:
                yield from _whole_runs(cell, trial, manifest.seeds_of(cell), results)
        seeds = more_seeds + (manifest.final_seeds if cell.search_id else [])
        if seeds and (reported := reported_trial(manifest, cell, results)):
            yield from _whole_runs(cell, reported, seeds, results)


def reported_runs(manifest: Manifest, results: Results) -> Iterator[ReportedRuns]:
    """Yields each cell with the runs that its entry rests on. An undecided search has none."""
    for cell, more_seeds in zip(manifest.cells, added_seeds(manifest, results), strict=True):
        if cell.search_id:
            seeds = manifest.final_seeds or manifest.seeds + more_seeds
        else:
            seeds = manifest.seeds_of(cell) + more_seeds
        trial = reported_trial(manifest, cell, results)
        yield cell, list(_whole_runs(cell, trial, seeds, results)) if trial else []


def _runs(cell: Cell, trial: Trial, seeds: list[int], results: Results) -> Iterator[RequiredRun]:
    for seed in seeds:
        run = run_id(trial.config_id, seed)
        yield RequiredRun(cell, trial, seed, run, status_of(results, run))


def _whole_runs(
    cell: Cell, trial: Trial, seeds: list[int], results: Results
) -> Iterator[RequiredRun]:
    """Runs that must train to the end. One that a search has pruned counts as missing."""
    for run in _runs(cell, trial, seeds, results):
        yield run._replace(status=Status.MISSING) if run.status == Status.PRUNED else run


def _trial_runs(
    cell: Cell, trial: Trial, seeds: list[int], results: Results
) -> Iterator[RequiredRun]:
    """A trial that diverged or was pruned cannot win, and so needs none of its other seeds."""
    can_win = trial_status(results, trial, seeds) not in (Status.DIVERGED, Status.PRUNED)
    for run in _runs(cell, trial, seeds, results):
        if can_win or run.status.is_done or run.status == Status.RUNNING:
            yield run
