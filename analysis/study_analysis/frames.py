"""The data frames behind the report's CSV files."""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from study.core.migrations import as_written
from study.core.predictions import OUTPUTS, PREDICTIONS, Predictions, TargetOutputs, checkpoint_key
from study.core.records import Tag, flatten, plain
from study.core.remaining import required_runs
from study.core.scores import SCORES
from study.core.selection import selected
from study.core.statistics.cells import averaged_axes
from study.core.statistics.intervals import Comparison
from study.store.reader import StoredStudy
from study_analysis import names
from study_analysis.confusions import Confusion
from study_analysis.effects import Effect
from study_analysis.layouts import Tabulator
from study_analysis.pivot import standard_deviation, unfinished_text
from study_analysis.searches import tried
from study_analysis.selection import CellResult, axes_of, mean_objective
from study_analysis.wording import AVERAGE

_NOT_SUMMARISED = {"step", "restart"}


def runs_frame(studies: Sequence[StoredStudy], tabulator: Tabulator) -> pd.DataFrame:
    """A row for each run that has been started, with its metrics under the selection rule."""
    reported = tabulator.by_run()
    # Rows with the same names share one tuple of them. As dicts, they would take gigabytes.
    rows: list[tuple[tuple[str, ...], tuple[Any, ...]]] = []
    layouts: dict[tuple[str, ...], tuple[str, ...]] = {}
    for study in studies:
        for run in required_runs(study.manifest, study.records):
            if record := study.records.get(run.id):
                rule = study.manifest.rule_for(run.cell, tabulator.rule)
                row = (
                    {"run_id": record.run_id, "status": record.status.value}
                    | {"label": run.cell.label}
                    | _scalars(flatten(record.config) | run.cell.axes)
                    | (reported.get(run.id) or selected(record.selected, rule))
                    | {"study": study.manifest.name, "mlflow_run_id": record.mlflow_run_id}
                    | {"note": record.note, "reported": run.id in reported}
                    | {"sources_used": ", ".join(record.config.get("drawn", run.cell.sources))}
                    | {"train_seconds": record.train_seconds}
                    | ({"imported_from": note.source} if (note := record.imported) else {})
                )
                values = tuple(row.values())
                if rows and rows[-1][0] == tuple(row):
                    # Most settings are those of the row before, and need no objects of their own.
                    values = tuple(map(_older_if_same, rows[-1][1], values))
                rows.append((layouts.setdefault(keys := tuple(row), keys), values))
    first = ["run_id", "status", "label", "seed"]
    last = ["study", "mlflow_run_id", "note", "reported", "sources_used", "train_seconds"]
    last += ["imported_from"] if any("imported_from" in keys for keys in layouts) else []
    others = {name for keys in layouts for name in keys} - {*first, *last}
    settings = sorted(name for name in others if name.startswith(("data.", "method.")))
    columns = [*first, *settings, *names.ordered(others - set(settings)), *last]
    places = {id(keys): np.array([columns.index(key) for key in keys]) for keys in layouts}
    cells = np.full((len(rows), len(columns)), np.nan, dtype=object)
    for number, (keys, values) in enumerate(rows):
        cells[number, places[id(keys)]] = np.array(values, dtype=object)
    return pd.DataFrame(cells, columns=columns, dtype=object, copy=False)


def results_frame(by_rule: Mapping[str, Sequence[CellResult]]) -> pd.DataFrame:
    """A row for each cell, selection rule and metric. A cell with no result has empty rows."""
    rows = []
    for selection, results in by_rule.items():
        runs = (metrics for result in results for metrics in result.by_seed.values())
        scores = {name for metrics in runs for name in metrics if name in SCORES} or {""}
        for result in results:
            recorded = {name for metrics in result.by_seed.values() for name in metrics}
            gaps = "declined" if result.cell.declined else unfinished_text([result])
            cell = _scalars(result.coordinates) | {"selection": selection, "unfinished": gaps}
            for metric in names.ordered(recorded - _NOT_SUMMARISED or scores):
                summary = {}
                if values := list(result.values(metric).values()):
                    summary = {"mean": statistics.fmean(values), "std": standard_deviation(values)}
                rows.append(cell | {"metric": metric, "n": len(values)} | summary)
    cell_columns = [*_study_column(results), "label", *axes_of(results)]
    columns = [*cell_columns, "selection", "metric", "mean", "std", "n"]
    columns += ["unfinished"] * any(row["unfinished"] for row in rows)
    return pd.DataFrame(rows, columns=columns, dtype=object)


def comparisons_frame(tabulator: Tabulator) -> pd.DataFrame:
    """A row for each comparison of each score. The axes describe the cell named by `label`."""
    rows = []
    for part in tabulator.by_data_set():
        average = dict.fromkeys(averaged_axes(result.cell for result in part.results), AVERAGE)
        for family in map(part.family, part.scores()):
            for first, second, purpose, comparison in family.pairs():
                cell, against = (family.results[s][0].coordinates for s in (first, second))
                rows.append(
                    _scalars(cell | (average if first.averaged > 1 else {}))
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
        | dict(zip(("from", "to"), effect.values[:1] + effect.values[-1:], strict=False))
        | dict(zip(("from_mean", "to_mean"), effect.means[:1] + effect.means[-1:], strict=False))
        | {"at": effect.at, "turns_at": effect.turn and effect.values[effect.turn.position]}
        for effect in effects
    ]
    columns = [
        *("label", "axis", "metric", "effect", "low", "high", "variance_share"),
        *("from", "to", "from_mean", "to_mean", *_study_column(results)),
        *["data_set"] * any(result.data_set for result in results),
        *["at"] * any(effect.at for effect in effects),
        *["turns_at"] * any(effect.turn for effect in effects),
    ]
    return pd.DataFrame(rows, columns=columns, dtype=object)


def trials_frame(results: Sequence[CellResult], rule: str) -> pd.DataFrame:
    """A row for each trial of each tuned cell, in the order in which they were suggested."""
    rows = []
    for position, result in enumerate(results):
        for number, trial in enumerate(tried(result, rule) if result.cell.search_id else ()):
            status = ", ".join(trial.unfinished) or "finished"
            rows.append(
                _scalars(result.coordinates | trial.tuned)
                | {"cell": position, "trial": number, "status": status}
                | {"objective": mean_objective(trial, rule), "chosen": trial.tuned == result.tuned}
            )
    return pd.DataFrame(rows, dtype=object)


def class_frames(confusions: Sequence[Confusion]) -> dict[str, pd.DataFrame]:
    """The scores of each class, and the confusion matrices without their zeros, by file name."""
    classes: list[dict[str, Any]] = []
    pairs: list[dict[str, Any]] = []
    for confusion in confusions:
        cell, labels = _scalars(confusion.result.coordinates), confusion.names
        scores = {name: values.mean(axis=0) for name, values in confusion.scores().items()}
        total = confusion.counts.sum(axis=0)
        classes += (
            cell | {"class": label} | {name: float(values[i]) for name, values in scores.items()}
            for i, label in enumerate(labels)
        )
        pairs += (
            cell | {"class": labels[i], "prediction": labels[j], "rows": int(total[i, j])}
            for i, j in np.argwhere(total)
        )
    return {
        "classes": pd.DataFrame(classes, dtype=object),
        "confusions": pd.DataFrame(pairs, dtype=object),
    }


def predictions_frame(results: Sequence[CellResult]) -> pd.DataFrame:
    """The predicted label of each target row, for the runs whose targets lack labels."""
    rows: list[dict[str, Any]] = []
    for result in results:
        for seed, record in result.records.items():
            if Tag.UNLABELLED not in record.tags:
                continue
            run = {"run_id": record.run_id, **_scalars(result.coordinates), "seed": seed}
            rows += (run | row for row in _predicted_rows(result, seed))
    return pd.DataFrame(rows, dtype=object)


def _predicted_rows(result: CellResult, seed: int) -> Iterator[dict[str, Any]]:
    study, record, metrics = result.study, result.records[seed], result.by_seed[seed]
    if PREDICTIONS in record.files:
        stored = study.optional_artifact(record, PREDICTIONS, Predictions.unpack)
        if stored and (classes := stored.at(metrics)):
            names = as_written(stored.names, study.manifest)
            for row, predicted in zip(stored.rows, classes, strict=True):
                yield {"row": row, "prediction": names[predicted]}
    elif outputs := study.optional_artifact(record, OUTPUTS, TargetOutputs.unpack):
        values = outputs.by_checkpoint[checkpoint_key(metrics)]
        values = (values > 0).astype(int) if outputs.task == "binary" else values
        columns = [f"prediction.{task}" for task in range(1, values.shape[1] + 1)]
        columns = columns if len(columns) > 1 else ["prediction"]
        for row, numbers in zip(outputs.rows, values.tolist(), strict=True):
            yield {"row": row, **dict(zip(columns, numbers, strict=True))}


def _older_if_same(older: Any, value: Any) -> Any:
    return older if type(older) is type(value) and older == value else value


def _interval(comparison: Comparison | None) -> dict[str, float]:
    return dict(zip(("low", "high"), (comparison and comparison.interval) or (), strict=False))


def _study_column(results: Sequence[CellResult]) -> list[str]:
    return ["study"] * (len({result.study.manifest.name for result in results}) > 1)


def _scalars(values: dict[str, Any]) -> dict[str, Any]:
    """Turns lists and mappings into text, so that each value fits one cell of a CSV file."""
    return {k: plain(v) if isinstance(v, (list, dict)) else v for k, v in values.items()}
