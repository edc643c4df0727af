"""What each cell reports under a selection rule: which configuration, at which checkpoint."""

import statistics
from collections import Counter
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import numpy as np

from study.core.events import Metrics
from study.core.predictions import PREDICTIONS, Predictions
from study.core.records import Cell, Status, Trial, run_id
from study.core.selection import SEED_AGREEMENT, selected
from study.core.trials import best_trial, search_winner, trial_objective
from study.store.reader import StoredStudy
from study.store.run_record import RunRecord
from study_analysis.agreement import shared_information


@dataclass(frozen=True)
class CellResult:
    """The selected metrics of a cell's finished runs by seed, and what became of the others.

    Attributes:
        seeds: How many runs the cell should have.
        tuned: The values that its search chose.
    """

    study: StoredStudy
    cell: Cell
    seeds: int
    by_seed: dict[int, Metrics] = field(default_factory=dict)
    records: dict[int, RunRecord] = field(default_factory=dict)
    unfinished: Counter[Status] = field(default_factory=Counter)
    tuned: dict[str, Any] = field(default_factory=dict)

    @property
    def place(self) -> dict[str, Any]:
        return {"study": self.study.manifest.name, "label": self.cell.label, **self.cell.axes}

    def values(self, metric: str) -> dict[int, float]:
        return {seed: each[metric] for seed, each in self.by_seed.items() if metric in each}


def cell_results(study: StoredStudy, rule: str) -> list[CellResult]:
    return [_cell_result(study, cell, rule) for cell in study.manifest.cells]


def trial_result(
    study: StoredStudy, cell: Cell, trial: Trial, seeds: list[int], rule: str
) -> CellResult:
    ids = {seed: run_id(trial.config_id, seed) for seed in seeds}
    records = {s: study.records[i] for s, i in ids.items() if study.status(i) == Status.FINISHED}
    unfinished = Counter(study.status(i) for seed, i in ids.items() if seed not in records)
    by_seed = {seed: selected(record.selected, rule) for seed, record in records.items()}
    if rule == SEED_AGREEMENT:
        by_seed = _where_seeds_agree(study, records) or by_seed
    return CellResult(study, cell, len(seeds), by_seed, records, unfinished, trial.values)


def mean_merit(result: CellResult, rule: str) -> float | None:
    """None unless every seed finished, so that a pruned or diverged trial is never chosen."""
    if result.unfinished:
        return None
    return trial_objective(result.by_seed.values(), rule)


def _cell_result(study: StoredStudy, cell: Cell, rule: str) -> CellResult:
    manifest = study.manifest
    trials = manifest.trials(cell)
    tried = [trial_result(study, cell, trial, manifest.seeds, rule) for trial in trials]
    if tried and not cell.search_id:
        return tried[0]
    has_final_seeds = manifest.final_seeds and rule == manifest.select
    if has_final_seeds and (winner := search_winner(manifest, cell, study.records)):
        return trial_result(study, cell, winner, manifest.final_seeds, rule)
    finished = [
        (trial, result.by_seed.values())
        for trial, result in zip(trials, tried, strict=True)
        if not result.unfinished
    ]
    if best := best_trial(finished, rule):
        return tried[trials.index(best)]
    unfinished = sum((each.unfinished for each in tried), Counter[Status]())
    if cell.search_id and not tried:
        unfinished[Status.MISSING] = len(manifest.seeds)
    return CellResult(study, cell, len(manifest.seeds), unfinished=unfinished)


def predictions_of(study: StoredStudy, record: RunRecord) -> Predictions | None:
    content = study.artifact(record, PREDICTIONS)
    return None if content is None else Predictions.unpack(content)


def _where_seeds_agree(study: StoredStudy, records: dict[int, RunRecord]) -> dict[int, Metrics]:
    """Where seeds draw their own data, their rows differ, and there is nothing to compare."""
    stored = {seed: each for seed, r in records.items() if (each := predictions_of(study, r))}
    if len(stored) < 2 or len({each.target for each in stored.values()}) > 1:
        return {}
    scores = [
        statistics.fmean(
            shared_information(np.array(a.classes), np.array(b.classes))
            for a, b in combinations(at, 2)
        )
        for at in zip(*(each.checkpoints for each in stored.values()), strict=True)
    ]
    best = max(reversed(range(len(scores))), key=scores.__getitem__)
    return {
        s: each.checkpoints[best].metrics | {SEED_AGREEMENT: scores[best]}
        for s, each in stored.items()
    }
