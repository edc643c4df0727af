"""Each cell's results under a selection rule, and the two CSV tables."""

import statistics
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from study.core.records import Cell, Status, flatten, plain
from study.core.selection import LAST, ORACLE
from study_analysis.store import Record, Recorded

SCORES = (
    *("target_accuracy", "source_accuracy", "mcc", "mcc_within", "r2", "leak"),
    *("label_r2", "label_accuracy", "agreement"),
)
"""The metrics that can be compared between methods, the most telling first."""
_POSITIONS = ("step", "restart")


@dataclass(frozen=True)
class Summary:
    """The sample standard deviation of one value is None."""

    mean: float
    std: float | None
    n: int

    @classmethod
    def of(cls, values: Sequence[float]) -> "Summary":
        std = statistics.stdev(values) if len(values) > 1 else None
        return cls(statistics.fmean(values), std, len(values))


@dataclass(frozen=True)
class CellResult:
    """The selected metrics of a cell's finished runs by seed, and what became of the others."""

    cell: Cell
    by_seed: dict[int, dict[str, float]]
    unfinished: Counter[Status]

    def values(self, metric: str) -> dict[int, float]:
        return {seed: each[metric] for seed, each in self.by_seed.items() if metric in each}


def selected(record: Record, rule: str) -> dict[str, float]:
    """A run's metrics under a rule. A run that lacks the rule's score has its last checkpoint."""
    return record.selected.get(rule) or record.selected.get(LAST, {})


def cell_results(recorded: Recorded, rule: str) -> list[CellResult]:
    results = []
    for cell in recorded.manifest.cells:
        by_seed, unfinished = {}, Counter[Status]()
        for seed, run_id in recorded.manifest.run_ids(cell).items():
            if recorded.status(run_id) == Status.FINISHED:
                by_seed[seed] = selected(recorded.records[run_id], rule)
            else:
                unfinished[recorded.status(run_id)] += 1
        results.append(CellResult(cell, by_seed, unfinished))
    return results


def axes_of(cells: Iterable[Cell]) -> list[str]:
    """The cells' axes in the order of the study file, the data's first."""
    names = dict.fromkeys(name for cell in cells for name in cell.axes)
    return sorted(names, key=lambda name: not name.startswith("data."))


def runs_frame(recorded: Recorded, rule: str) -> pd.DataFrame:
    """A row for each cell and seed that has been started. The metrics are those of `rule`."""
    rows = []
    for cell in recorded.manifest.cells:
        for run_id in recorded.manifest.run_ids(cell).values():
            if record := recorded.records.get(run_id):
                rows.append(
                    {"run_id": run_id, "status": record.status.value, "label": cell.label}
                    | _scalars(flatten(record.config) | cell.axes)
                    | selected(record, rule)
                    | {"mlflow_run_id": record.mlflow_run_id, "note": record.note}
                )
    first, last = ["run_id", "status", "label", "seed"], ["mlflow_run_id", "note"]
    names = {name for row in rows for name in row} - {*first, *last}
    settings = sorted(name for name in names if name.startswith(("data.", "method.")))
    metrics = _ordered(names - set(settings))
    return pd.DataFrame(rows, columns=[*first, *settings, *metrics, *last], dtype=object)


def results_frame(recorded: Recorded, rule: str) -> pd.DataFrame:
    """A row for each cell, selection and metric: under `rule`, and under the oracle."""
    rows = []
    for selection in dict.fromkeys((rule, ORACLE)):
        for result in cell_results(recorded, selection):
            place = {"label": result.cell.label, **_scalars(result.cell.axes)}
            names = {name for metrics in result.by_seed.values() for name in metrics}
            for metric in _ordered(names - set(_POSITIONS)):
                summary = Summary.of(list(result.values(metric).values()))
                rows.append(place | {"selection": selection, "metric": metric} | vars(summary))
    axes = axes_of(recorded.manifest.cells)
    columns = ["label", *axes, "selection", "metric", "mean", "std", "n"]
    return pd.DataFrame(rows, columns=columns, dtype=object)


def _ordered(metrics: set[str]) -> list[str]:
    return [name for name in SCORES if name in metrics] + sorted(metrics - set(SCORES))


def _scalars(values: dict[str, Any]) -> dict[str, Any]:
    return {k: plain(v) if isinstance(v, list | dict) else v for k, v in values.items()}
