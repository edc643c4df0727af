"""The report's data frames: runs, results, search trials and predictions."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from study.core.records import Tag, flatten, plain
from study.core.remaining import required_runs
from study.core.selection import selected
from study.store.reader import StoredStudy
from study_analysis import names
from study_analysis.selection import CellResult, mean_merit, predictions_of, trial_result
from study_analysis.stats import Summary

_POSITIONS = {"step", "restart"}


def axes_of(results: Sequence[CellResult]) -> list[str]:
    """The cells' axes in the order of the study file, the data's first."""
    axes = dict.fromkeys(name for each in results for name in each.cell.axes)
    return sorted(axes, key=lambda name: not name.startswith("data."))


def runs_frame(
    studies: Sequence[StoredStudy], results: Sequence[CellResult], rule: str
) -> pd.DataFrame:
    """A row for each run of each cell that has been started. The metrics are those of `rule`."""
    reported = {
        r.run_id: each.by_seed[seed] for each in results for seed, r in each.records.items()
    }
    rows = []
    for study in studies:
        for cell, _, _, run_id, _ in required_runs(study.manifest, study.records):
            if record := study.records.get(run_id):
                rows.append(
                    {"run_id": run_id, "status": record.status.value, "label": cell.label}
                    | _scalars(flatten(record.config) | cell.axes)
                    | (reported.get(run_id) or selected(record.selected, rule))
                    | {"study": study.manifest.name, "mlflow_run_id": record.mlflow_run_id}
                    | {"note": record.note}
                )
    first, last = ["run_id", "status", "label", "seed"], ["study", "mlflow_run_id", "note"]
    others = {name for row in rows for name in row} - {*first, *last}
    settings = sorted(name for name in others if name.startswith(("data.", "method.")))
    metrics = names.ordered(others - set(settings))
    return pd.DataFrame(rows, columns=[*first, *settings, *metrics, *last], dtype=object)


def results_frame(by_rule: Mapping[str, Sequence[CellResult]]) -> pd.DataFrame:
    """A row for each cell, selection and metric."""
    rows = []
    for selection, results in by_rule.items():
        for result in results:
            present = {name for metrics in result.by_seed.values() for name in metrics}
            place = _scalars(result.place) | {"selection": selection}
            for metric in names.ordered(present - _POSITIONS):
                summary = Summary.of(list(result.values(metric).values()))
                rows.append(place | {"metric": metric} | vars(summary))
    several = len({each.study.manifest.name for each in results}) > 1
    columns = [
        *["study"] * several,
        "label",
        *axes_of(results),
        "selection",
        "metric",
        "mean",
        "std",
        "n",
    ]
    return pd.DataFrame(rows, columns=columns, dtype=object)


def trials_frame(results: Sequence[CellResult], rule: str) -> pd.DataFrame:
    """A row for each trial of each tuned cell, in the order in which they were suggested."""
    rows = []
    for position, result in enumerate(results):
        study, cell = result.study, result.cell
        for number, trial in enumerate(study.manifest.trials(cell) if cell.search_id else ()):
            tried = trial_result(study, cell, trial, study.manifest.seeds, rule)
            state = ", ".join(tried.unfinished) or "finished"
            rows.append(
                _scalars(result.place | trial.values)
                | {"cell": position, "trial": number, "status": state}
                | {"objective": mean_merit(tried, rule), "chosen": trial.values == result.tuned}
            )
    return pd.DataFrame(rows, dtype=object)


def predictions_frame(results: Sequence[CellResult]) -> pd.DataFrame:
    """The predicted label of each target row, for the runs whose targets lack labels."""
    rows = []
    for result in results:
        for seed, record in result.records.items():
            if Tag.UNLABELLED in record.tags and (stored := predictions_of(result.study, record)):
                step = result.by_seed[seed]["step"]
                at = next(each for each in stored.checkpoints if each.metrics["step"] == step)
                place = {"run_id": record.run_id, **_scalars(result.place), "seed": seed}
                rows += [
                    place | {"row": row, "prediction": stored.names[i]}
                    for row, i in zip(stored.rows, at.classes, strict=True)
                ]
    return pd.DataFrame(rows, dtype=object)


def _scalars(values: dict[str, Any]) -> dict[str, Any]:
    return {k: plain(v) if isinstance(v, list | dict) else v for k, v in values.items()}
