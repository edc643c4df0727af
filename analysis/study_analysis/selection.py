"""What each cell reports under a selection rule: which configuration, at which checkpoint."""

import statistics
from collections import Counter
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import numpy as np

from study.core.events import Metrics
from study.core.predictions import PREDICTIONS, Predictions
from study.core.records import Cell, Search, Status, Trial, run_id
from study.core.selection import SEED_AGREEMENT, merit, selected
from study.store.reader import Record, Recorded
from study_analysis.agreement import shared_information


@dataclass(frozen=True)
class CellResult:
    """The selected metrics of a cell's finished runs by seed, and what became of the others.

    Attributes:
        seeds: How many runs the cell should have.
        tuned: The values that its search chose.
    """

    study: Recorded
    cell: Cell
    seeds: int
    by_seed: dict[int, Metrics] = field(default_factory=dict)
    records: dict[int, Record] = field(default_factory=dict)
    unfinished: Counter[Status] = field(default_factory=Counter)
    tuned: dict[str, Any] = field(default_factory=dict)

    @property
    def place(self) -> dict[str, Any]:
        return {"study": self.study.manifest.name, "label": self.cell.label, **self.cell.axes}

    def values(self, metric: str) -> dict[int, float]:
        return {seed: each[metric] for seed, each in self.by_seed.items() if metric in each}


def cell_results(study: Recorded, rule: str) -> list[CellResult]:
    return [_cell_result(study, cell, rule) for cell in study.manifest.cells]


def trial_result(
    study: Recorded, cell: Cell, trial: Trial, seeds: list[int], rule: str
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
    return statistics.fmean(merit(rule, each) for each in result.by_seed.values())


def _cell_result(study: Recorded, cell: Cell, rule: str) -> CellResult:
    manifest = study.manifest
    trials = manifest.trials(cell)
    tried = [trial_result(study, cell, trial, manifest.seeds, rule) for trial in trials]
    if tried and not cell.search_id:
        return tried[0]
    winner = manifest.searches.get(cell.search_id, Search()).winner
    if winner and manifest.final_seeds and rule == manifest.select:
        trial = next(each for each in trials if each.config_id == winner)
        return trial_result(study, cell, trial, manifest.final_seeds, rule)
    if complete := [each for each in tried if not each.unfinished]:
        return max(complete, key=lambda each: mean_merit(each, rule) or 0.0)
    unfinished = sum((each.unfinished for each in tried), Counter[Status]())
    if cell.search_id and not tried:
        unfinished[Status.MISSING] = len(manifest.seeds)
    return CellResult(study, cell, len(manifest.seeds), unfinished=unfinished)


def predictions_of(study: Recorded, record: Record) -> Predictions | None:
    content = study.store.artifact(record, PREDICTIONS)
    return None if content is None else Predictions.unpack(content)


def _where_seeds_agree(study: Recorded, records: dict[int, Record]) -> dict[int, Metrics]:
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
