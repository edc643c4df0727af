"""What each cell reports under a selection rule: which configuration, at which checkpoint."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from study.core.events import Metrics
from study.core.predictions import PREDICTIONS, Predictions
from study.core.records import Cell, Status, Trial, plain, run_id
from study.core.seed_rounds import added_seeds
from study.core.selection import COLLAPSED, RULES, SEED_AGREEMENT, selected
from study.core.trials import best_trial, search_winner, trial_objective
from study.store.reader import StoredStudy
from study.store.run_record import RunRecord
from study_analysis.agreement import shared_information

Key = tuple[str, ...]


@dataclass(frozen=True, eq=False)
class CellResult:
    """What one cell reports.

    Attributes:
        seeds: The number of runs that the cell should have.
        by_seed: The selected metrics of its finished runs.
        records: The records of those runs, by seed.
        unfinished: The number of its other runs, by status.
        diverged: The seeds whose runs diverged.
        trial: The configuration that it reports, if it has one.
        data_set: The name of its data set, if the report has several.
    """

    study: StoredStudy
    cell: Cell
    seeds: int
    by_seed: dict[int, Metrics] = field(default_factory=dict)
    records: dict[int, RunRecord] = field(default_factory=dict)
    unfinished: Counter[Status] = field(default_factory=Counter)
    diverged: frozenset[int] = frozenset()
    trial: Trial | None = None
    data_set: str = ""

    @cached_property
    def coordinates(self) -> dict[str, Any]:
        """The cell's study, its label, and its value on each axis."""
        return {"study": self.study.manifest.name, "label": self.cell.label, **self.cell.axes}

    @property
    def config(self) -> dict[str, Any]:
        """The settings of its first finished run. It must have one."""
        return next(iter(self.records.values())).config

    @property
    def tuned(self) -> dict[str, Any]:
        """The values that its search chose."""
        return self.trial.values if self.trial else {}

    @property
    def has_collapsed(self) -> bool:
        """Whether the target's predictions collapsed to a few classes in a third of its runs."""
        collapsed = sum(variety < COLLAPSED for variety in self.values("variety").values())
        return 3 * collapsed >= max(1, len(self.by_seed))

    @property
    def ended_records(self) -> list[RunRecord]:
        """The records of its finished and its diverged runs."""
        diverged = (run_id(self.trial.config_id, s) for s in sorted(self.diverged) if self.trial)
        return [*self.records.values(), *(self.study.records[run] for run in diverged)]

    @property
    def mlflow_ids(self) -> list[str]:
        """The ids that MLflow has for those runs."""
        return [record.mlflow_run_id for record in self.ended_records if record.mlflow_run_id]

    def rule(self, select: str) -> str:
        """The rule that selects this cell's results in a report under the rule `select`."""
        return self.study.manifest.rule_for(self.cell, select)

    def values(self, metric: str) -> dict[int, float]:
        """One metric by seed."""
        return {seed: run[metric] for seed, run in self.by_seed.items() if metric in run}


def cell_results(study: StoredStudy, rule: str) -> list[CellResult]:
    """The result of each of the study's cells under a selection rule."""
    cells = zip(study.manifest.cells, added_seeds(study.manifest, study.records), strict=True)
    return [_cell_result(study, cell, more_seeds, rule) for cell, more_seeds in cells]


def trial_result(
    study: StoredStudy, cell: Cell, trial: Trial, seeds: list[int], rule: str
) -> CellResult:
    """The result of one configuration on these seeds."""
    ids = {seed: run_id(trial.config_id, seed) for seed in seeds}
    statuses = {seed: study.status(ids[seed]) for seed in seeds}
    records = {s: study.records[ids[s]] for s in seeds if statuses[s] == Status.FINISHED}
    rule = study.manifest.rule_for(cell, rule)
    by_seed = {seed: selected(record.selected, rule) for seed, record in records.items()}
    if rule == SEED_AGREEMENT:
        by_seed = _where_seeds_agree(study, records) or by_seed
    unfinished = Counter(statuses[seed] for seed in seeds if seed not in records)
    diverged = frozenset(seed for seed in seeds if statuses[seed] == Status.DIVERGED)
    runs = by_seed, records, unfinished, diverged
    return CellResult(study, cell, len(seeds), *runs, trial)


def mean_objective(result: CellResult, rule: str) -> float | None:
    """A trial's objective, or None unless every seed finished."""
    return (
        None if result.unfinished else trial_objective(result.by_seed.values(), result.rule(rule))
    )


def _cell_result(study: StoredStudy, cell: Cell, more_seeds: list[int], rule: str) -> CellResult:
    manifest = study.manifest
    trials = manifest.trials(cell)
    if trials and not cell.search_id:
        return trial_result(study, cell, trials[0], manifest.seeds_of(cell) + more_seeds, rule)
    winner = search_winner(manifest, cell, study.records)
    if winner and manifest.final_seeds and rule == manifest.select:
        return trial_result(study, cell, winner, manifest.final_seeds, rule)
    tried = [trial_result(study, cell, trial, manifest.seeds, rule) for trial in trials]
    finished = [
        (trial, result.by_seed.values())
        for trial, result in zip(trials, tried, strict=True)
        if not result.unfinished
    ]
    if best := best_trial(finished, manifest.rule_for(cell, rule)):
        seeds = manifest.seeds + (more_seeds if best == winner else [])
        return trial_result(study, cell, best, seeds, rule)
    unfinished = sum((result.unfinished for result in tried), Counter[Status]())
    if cell.search_id and not tried:
        unfinished[Status.MISSING] = len(manifest.seeds)
    return CellResult(study, cell, len(manifest.seeds), unfinished=unfinished)


def rule_applies(rule: str, results: Iterable[CellResult]) -> bool:
    """Whether some run of these cells has the score that the rule selects by."""
    return any(RULES[rule].metric(run) for result in results for run in result.by_seed.values())


def grouped(results: Iterable[CellResult], axes: Sequence[str]) -> dict[Key, list[CellResult]]:
    """Groups cells by their values on these axes, as text. A cell that lacks an axis has ""."""
    groups = defaultdict(list)
    for result in results:
        values = result.coordinates
        groups[tuple(plain(values[axis]) if axis in values else "" for axis in axes)].append(result)
    return groups


def axes_of(results: Iterable[CellResult]) -> list[str]:
    """The cells' axes in the order of the study file, with the data's first."""
    axes = dict.fromkeys(name for result in results for name in result.cell.axes)
    return sorted(axes, key=lambda name: not name.startswith("data."))


def _where_seeds_agree(study: StoredStudy, records: dict[int, RunRecord]) -> dict[int, Metrics]:
    """Each seed's metrics at the checkpoint where the seeds' predictions agree most.

    The result is empty if the seeds drew different target rows, which cannot be compared.
    """
    by_seed = {
        seed: predictions
        for seed, record in records.items()
        if (predictions := study.artifact(record, PREDICTIONS, Predictions.unpack))
    }
    if len(by_seed) < 2 or len({predictions.target for predictions in by_seed.values()}) > 1:
        return {}
    scores = [
        statistics.fmean(
            shared_information(np.array(first.classes), np.array(second.classes))
            for first, second in combinations(checkpoint, 2)
        )
        for checkpoint in zip(*(run.checkpoints for run in by_seed.values()), strict=True)
    ]
    best = max(reversed(range(len(scores))), key=scores.__getitem__)
    return {
        seed: predictions.checkpoints[best].metrics | {SEED_AGREEMENT: scores[best]}
        for seed, predictions in by_seed.items()
    }
