"""The data frames behind the report's CSV files."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from study.core.predictions import PREDICTIONS, Predictions
from study.core.records import Tag, flatten, plain
from study.core.remaining import required_runs
from study.core.selection import selected
from study.core.statistics.cells import TARGET
from study.core.statistics.intervals import Comparison
from study.store.reader import StoredStudy
from study_analysis import names
from study_analysis.effects import Effect
from study_analysis.layouts import Tabulator
from study_analysis.pivot import standard_deviation
from study_analysis.selection import (
    CellResult,
    axes_of,
    mean_objective,
    trial_result,
)
from study_analysis.wording import AVERAGE

_NOT_SUMMARISED = {"step", "restart"}


def runs_frame(
    studies: Sequence[StoredStudy], results: Sequence[CellResult], rule: str
) -> pd.DataFrame:
    """A row for each run that has been started, with its metrics under the selection rule."""
    reported = {
        record.run_id: result.by_seed[seed]
        for result in results
        for seed, record in result.records.items()
    }
    rows = []
    for study in studies:
        for run in required_runs(study.manifest, study.records):
            if record := study.records.get(run.id):
                rows.append(
                    {"run_id": run.id, "status": record.status.value, "label": run.cell.label}
                    | _scalars(flatten(record.config) | run.cell.axes)
                    | (reported.get(run.id) or selected(record.selected, rule))
                    | {"study": study.manifest.name, "mlflow_run_id": record.mlflow_run_id}
                    | {"note": record.note}
                )
    first, last = ["run_id", "status", "label", "seed"], ["study", "mlflow_run_id", "note"]
    others = {name for row in rows for name in row} - {*first, *last}
    settings = sorted(name for name in others if name.startswith(("data.", "method.")))
    metrics = names.ordered(others - set(settings))
    return pd.DataFrame(rows, columns=[*first, *settings, *metrics, *last], dtype=object)


def results_frame(by_rule: Mapping[str, Sequence[CellResult]]) -> pd.DataFrame:
    """A row for each cell, selection rule and metric."""
    rows = []
    for selection, results in by_rule.items():
        for result in results:
            recorded = {name for metrics in result.by_seed.values() for name in metrics}
            cell = _scalars(result.coordinates) | {"selection": selection}
            for metric in names.ordered(recorded - _NOT_SUMMARISED):
                values = list(result.values(metric).values())
                summary = {"mean": statistics.fmean(values), "std": standard_deviation(values)}
                rows.append(cell | {"metric": metric, "n": len(values)} | summary)
    cell_columns = [*_study_column(results), "label", *axes_of(results)]
    columns = [*cell_columns, "selection", "metric", "mean", "std", "n"]
    return pd.DataFrame(rows, columns=columns, dtype=object)


def comparisons_frame(tabulator: Tabulator, baseline: str | None) -> pd.DataFrame:
    """A row for each comparison of each score. The axes describe the cell named by `label`."""
    rows = []
    for part in tabulator.by_data_set():
        for family in map(part.family, part.scores()):
            for first, second, purpose, comparison in family.pairs(baseline):
                cell, against = (family.results[s][0].coordinates for s in (first, second))
                rows.append(
                    _scalars(cell | ({TARGET: AVERAGE} if first.averaged > 1 else {}))
                    | {f"against.{name}": value for name, value in _scalars(against).items()}
                    | {"against": against["label"], "metric": family.metric}
                    | {"difference": comparison.difference, **_interval(comparison)}
                    | {"verdict": comparison.verdict.value, "seeds_needed": comparison.seeds_needed}
                    | {"seeds": comparison.seeds, "paired": comparison.paired}
                    | {"purpose": purpose.value, "note": comparison.reason}
                )
    axes, study = axes_of(tabulator.results), _study_column(tabulator.results)
    method_axes = [*study, *(axis for axis in axes if axis.startswith("method."))]
    columns = [
        *("label", "against", *study, *axes, "metric", "difference", "low", "high"),
        *("verdict", "seeds_needed", "seeds", "paired", "purpose", "note"),
        *(f"against.{axis}" for axis in method_axes),
    ]
    return pd.DataFrame(rows, columns=columns, dtype=object)


def effects_frame(effects: Sequence[Effect], results: Sequence[CellResult]) -> pd.DataFrame:
    """A row for each method, axis or interaction, and score."""
    rows = [
        {"study": effect.cell.study.manifest.name, "data_set": effect.cell.data_set}
        | {"label": effect.cell.cell.label, "axis": " × ".join(effect.axes)}
        | {"metric": effect.metric, "variance_share": effect.variance_share}
        | {"effect": effect.comparison and effect.comparison.difference}
        | _interval(effect.comparison)
        | dict(zip(("from", "to"), effect.levels or (), strict=False))
        | dict(zip(("from_mean", "to_mean"), effect.means or (), strict=False))
        for effect in effects
    ]
    columns = [
        *("label", "axis", "metric", "effect", "low", "high", "variance_share"),
        *("from", "to", "from_mean", "to_mean", *_study_column(results)),
        *["data_set"] * any(result.data_set for result in results),
    ]
    return pd.DataFrame(rows, columns=columns, dtype=object)


def trials_frame(results: Sequence[CellResult], rule: str) -> pd.DataFrame:
    """A row for each trial of each tuned cell, in the order in which they were suggested."""
    rows = []
    for position, result in enumerate(results):
        study, cell = result.study, result.cell
        for number, trial in enumerate(study.manifest.trials(cell) if cell.search_id else ()):
            tried = trial_result(study, cell, trial, study.manifest.seeds, rule)
            status = ", ".join(tried.unfinished) or "finished"
            rows.append(
                _scalars(result.coordinates | trial.values)
                | {"cell": position, "trial": number, "status": status}
                | {"objective": mean_objective(tried, rule), "chosen": trial.values == result.tuned}
            )
    return pd.DataFrame(rows, dtype=object)


def predictions_frame(results: Sequence[CellResult]) -> pd.DataFrame:
    """The predicted label of each target row, for the runs whose targets lack labels."""
    rows = []
    for result in results:
        for seed, record in result.records.items():
            if Tag.UNLABELLED not in record.tags:
                continue
            if stored := result.study.optional_artifact(record, PREDICTIONS, Predictions.unpack):
                step = result.by_seed[seed]["step"]
                checkpoint = next(c for c in stored.checkpoints if c.metrics["step"] == step)
                run = {"run_id": record.run_id, **_scalars(result.coordinates), "seed": seed}
                rows += [
                    run | {"row": row, "prediction": stored.names[predicted]}
                    for row, predicted in zip(stored.rows, checkpoint.classes, strict=True)
                ]
    return pd.DataFrame(rows, dtype=object)


def _interval(comparison: Comparison | None) -> dict[str, float]:
    return dict(zip(("low", "high"), (comparison and comparison.interval) or (), strict=False))


def _study_column(results: Sequence[CellResult]) -> list[str]:
    return ["study"] * (len({result.study.manifest.name for result in results}) > 1)


def _scalars(values: dict[str, Any]) -> dict[str, Any]:
    """Turns lists and mappings into text, so that each value fits one cell of a CSV file."""
    return {k: plain(v) if isinstance(v, list | dict) else v for k, v in values.items()}
