"""Lists a study's cells in MLflow's UI, each as one row with its mean, spread and count.

The UI can average a group of runs itself, but only over the 100 runs that it has loaded, and after
a sort those are the best ones. Rows are sorted by the store, and so are right at any size.
"""

import math
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from study.core.records import Cell, Status, Tag, cell_name, flatten
from study.core.remaining import ReportedRuns, RequiredRun
from study.core.selection import RULES
from study.core.settings import digest
from study.core.tasks import in_batches
from study.store import messages, view
from study.store.client import Store
from study.store.links import link_to_runs
from study.store.names import metric_name
from study.store.outbox import Message
from study.store.reader import StoredStudy
from study.store.sql import RunRows
from study.store.writer import log_messages

_MOST_LINKED_RUNS = 100
"""A link to more would not fit into a tag."""
_NAME_CHARACTERS = 200
Row = tuple[Message, str]
"""What one row holds, and MLflow's status for it."""


def cell_rows(
    study: StoredStudy,
    cells: Iterable[ReportedRuns],
    metrics: Mapping[str, Mapping[str, float]],
    scores: Sequence[str],
) -> Iterator[Row]:
    """A row for each cell that is not declined. `metrics` are the reported ones, by run id."""
    run_view = view.RunView(study.manifest)
    for cell, runs in cells:
        if cell.declined:
            continue
        statuses = Counter(run.status for run in runs)
        finished = [run_view.scores(metrics[run.id]) for run in runs if run.id in metrics]
        records = [study.records[run.id] for run in runs if run.status.is_result]
        # The report never lets such a cell lead, so it must not come first in a sort.
        is_ranked = not (statuses[Status.DIVERGED] or cell.is_upper_bound)
        values = _summary(finished, scores, is_ranked)
        if records and None not in (times := [record.train_seconds for record in records]):
            values[view.TRAIN_SECONDS] = sum(filter(None, times))
        settings = (flatten(records[0].config) if records else {}) | cell.axes
        params = run_view.params(cell.label, settings | (runs[0].trial.values if runs else {}))
        del params[f"{view.AXIS}seed"]
        tags = {"mlflow.runName": _name(study, cell, runs)}
        ids = [record.mlflow_run_id for record in records if record.mlflow_run_id]
        if study.history.experiment and 0 < len(ids) <= _MOST_LINKED_RUNS:
            order = f"metrics.`{view.SELECTED}{scores[0]}`" if scores else ""
            link = link_to_runs(study.history.experiment.experiment_id, ids, order)
            tags[view.DESCRIPTION] = f"[Open this cell's runs]({link})"
        yield Message("", "", 0, 0, values, params, tags), _status(statuses)


def _summary(
    runs: Sequence[Mapping[str, float]], scores: Sequence[str], is_ranked: bool
) -> dict[str, float]:
    """A mean that is absent is NaN, which a sort puts last and Compare does not draw."""
    summary = {view.MEAN + name: math.nan for name in scores}
    for name in sorted({name for run in runs for name in run}):
        values = [run[name] for run in runs if name in run]
        mean = statistics.fmean(values)
        summary[(view.MEAN if is_ranked else view.UNRANKED) + name] = mean
        if len(values) > 1:
            spread = math.dist(values, [mean] * len(values)) / math.sqrt(len(values) - 1)
            summary[view.SPREAD + name] = spread
    return {metric_name(name): x for name, x in summary.items()} | {view.SEEDS: float(len(runs))}


def _name(study: StoredStudy, cell: Cell, runs: Sequence[RequiredRun]) -> str:
    """The cell's name, with whatever a reader must know to compare its mean with the others."""
    lacking = Counter(run.status for run in runs if run.status != Status.FINISHED)
    remarks = [f"{count} of {len(runs)} {status}" for status, count in lacking.items()]
    if not runs:
        remarks.append("no trial chosen")
    if cell.is_upper_bound:
        remarks.append("upper bound")
    elif cell.target_labels:
        remarks.append("uses target labels")
    if RULES[study.manifest.rule_for(cell)].reads_truth:
        remarks.append("oracle")
    name = cell_name(cell.label, cell.axes)[:_NAME_CHARACTERS]
    return f"{name} ({', '.join(remarks)})" if remarks else name


def _status(statuses: Counter[Status]) -> str:
    if statuses[Status.DIVERGED] or statuses[Status.FAILED]:
        return "FAILED"
    return "FINISHED" if set(statuses) == {Status.FINISHED} else "SCHEDULED"


def write_rows(store: Store, experiment_id: str, rows: Iterator[Row]) -> None:
    """Makes these the experiment's rows, and writes only those that it has never had.

    MLflow can neither change a param nor remove a metric. So a row is known by a hash of its
    content, and one that has changed is deleted. It is restored if the same content comes again.
    """
    wanted = {digest([repr(message), status]): (message, status) for message, status in rows}
    stale, returning = [], []
    for is_deleted in (False, True):
        for mlflow_id, status, tags in store.tagged_runs(experiment_id, deleted=is_deleted):
            # A row that is still running was left half written.
            if status != "RUNNING" and tags.get(Tag.ROW) in wanted:
                del wanted[tags[Tag.ROW]]
                returning += [mlflow_id] if is_deleted else []
            elif Tag.ROW in tags and not is_deleted:
                stale.append(mlflow_id)
        if not wanted:
            break
    _set_deleted(store, stale, True)
    _set_deleted(store, returning, False)
    now = messages.now()
    new = [
        (replace(message, time=now, tags=message.tags | {Tag.ROW.value: key}), status)
        for key, (message, status) in wanted.items()
    ]
    for batch in in_batches("listing cells in MLflow", new, 1000 if store.tables else 10):
        _add(store, experiment_id, batch)


def _set_deleted(store: Store, mlflow_ids: Sequence[str], is_deleted: bool) -> None:
    """Deletes or restores runs."""
    if store.tables:
        store.tables.set_deleted(mlflow_ids, messages.now() if is_deleted else None)
        return
    for batch in in_batches("listing cells in MLflow", mlflow_ids, 10):
        for mlflow_id in batch:
            (store.client.delete_run if is_deleted else store.client.restore_run)(mlflow_id)


def _add(store: Store, experiment_id: str, rows: Sequence[Row]) -> None:
    if store.tables and store.tables.accepts([message for message, _ in rows]):
        uris = store.tables.artifact_uris(experiment_id, [messages.new_attempt() for _ in rows])
        pairs = zip(uris.items(), rows, strict=False)  # There are none if it was just deleted.
        store.tables.write(experiment_id, [RunRows(*at, [m], status) for at, (m, status) in pairs])
        return
    for message, status in rows:
        mlflow_id = store.client.create_run(experiment_id, message.time, message.tags).info.run_id
        log_messages(store.client, mlflow_id, [message])
        store.client.set_terminated(mlflow_id, status, message.time)
