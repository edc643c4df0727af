"""Makes MLflow's UI agree with a study's report, and puts the report and its cells there."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from mlflow.entities import Experiment

from study.core.notices import warn_once
from study.core.records import Cell, Manifest, Status, Tag, flatten
from study.core.remaining import ReportedRuns, reported_runs, required_runs
from study.core.selection import selected
from study.core.tasks import announce
from study.store import messages, view
from study.store.cell_rows import cell_rows, write_rows
from study.store.client import Store
from study.store.companions import CELLS, REPORT, companion_id, manifest_digest, report_holder
from study.store.description import renewed
from study.store.errors import FAILURES, artifact_errors, is_refusal, reason_of
from study.store.links import artifact_page, link_to_view
from study.store.names import metric_name
from study.store.outbox import Message
from study.store.reader import StoredStudy
from study.store.run_record import RunRecord
from study.store.sql import RunRows
from study.store.writer import log_messages

_RUNS_AT_ONCE = 1000


@dataclass(frozen=True)
class Reported:
    """What a report says of one study.

    Attributes:
        metrics: By run id, the metrics of the runs that its tables rest on.
        scores: The names of its scores, with the main one first.
        description: The start of the report, in Markdown.
        page: The report's HTML file.
    """

    metrics: Mapping[str, Mapping[str, float]]
    scores: Sequence[str]
    description: str
    page: Path


def publish(study: StoredStudy, reported: Reported) -> None:
    """Renews the runs' selected scores, the list of cells, the report and the descriptions.

    The results are safe already, so a store that fails now only gets a warning.
    """
    store, stored = study.history.store, study.history.experiment
    if not store or not stored:
        return
    own, name = stored.experiment_id, study.history.name
    by_cell = list(reported_runs(study.manifest, study.records))
    try:
        _write_changes(store, own, _changes(study, by_cell, reported))
        _mark_diverged(store, study, reported.scores)
        saved = view.runs_view(study.manifest, reported.scores)
        store.client.set_experiment_tag(own, view.VIEW_TAG, saved)
        report = cells = ""
        with _unless_refused("the report", reported):
            report = (
                f"[Open the whole report]({_upload_report(store, stored, name, reported.page)})"
            )
        with _unless_refused("the list of cells", reported):
            listed = companion_id(store, stored, name, CELLS)
            write_rows(store, listed, cell_rows(study, by_cell, reported.metrics, reported.scores))
            saved = view.cells_view(study.manifest, reported.scores)
            store.client.set_experiment_tag(listed, view.VIEW_TAG, saved)
            store.client.set_experiment_tag(listed, Tag.PUBLISHED, manifest_digest(stored))
            runs = f"[See the runs]({link_to_view(own, view.VIEW_KEY)})"
            _describe(store, listed, [report, runs], _about_cells(study.manifest))
            cells = f"[Compare the cells]({link_to_view(listed, view.VIEW_KEY)})"
        _describe(store, own, [report, cells], reported.description)
    except FAILURES as error:
        warn_once(
            f"MLflow's UI may not show what the report does ({reason_of(error)}). "
            "The next `study run` tries again."
        )


@contextmanager
def _unless_refused(what: str, reported: Reported) -> Iterator[None]:
    try:
        yield
    except FAILURES as error:
        if not is_refusal(error):
            raise
        folder = reported.page.parent
        warn_once(f"MLflow refuses {what} ({reason_of(error)}). It is only in {folder}.")


def _changes(
    study: StoredStudy, by_cell: Sequence[ReportedRuns], reported: Reported
) -> Iterator[tuple[str, Message]]:
    """By MLflow id, what each run lacks. Most lack nothing, as they got it all when they ended."""
    manifest, run_view, now = study.manifest, view.RunView(study.manifest), messages.now()
    cells = {run.id: (cell, True) for cell, runs in reversed(by_cell) for run in runs}
    for run in required_runs(manifest, study.records):
        cells.setdefault(run.id, (run.cell, False))
    for run_id, record in study.records.items():
        if not record.mlflow_run_id:
            continue
        tags, params = {Tag.CELL.value: view.EARLIER_VERSIONS}, {}
        metrics: dict[str, float] = {}
        if run_id in cells:
            cell, is_reported = cells[run_id]
            params = _new_params(run_view, record, cell)
            tags[Tag.CELL] = view.group_name(cell.label, cell.axes, is_reported)
            tags[Tag.PROGRESS] = record.status.value
            tags[Tag.SHOWN_AXES] = " ".join([*record.tags.get(Tag.SHOWN_AXES, "").split(), *params])
            if record.status == Status.FINISHED:
                rule = manifest.rule_for(cell)
                chosen = reported.metrics.get(run_id) or selected(record.selected, rule)
                metrics, shown = run_view.result(chosen, rule, list(record.files))
                tags |= shown
        tags = {key: value for key, value in tags.items() if record.tags.get(key) != value}
        if tags:
            metrics = metrics if Tag.SHOWN_SCORES in tags else {}
            metrics = {metric_name(name): value for name, value in metrics.items()}
            yield (
                record.mlflow_run_id,
                Message(record.attempt, run_id, now, 0, metrics, params, tags),
            )


def _new_params(run_view: view.RunView, record: RunRecord, cell: Cell) -> dict[str, str]:
    """MLflow lets no param change, so those that the run has are left as they are."""
    lacking = set(run_view.param_names) - set(record.tags.get(Tag.SHOWN_AXES, "").split())
    if not lacking:
        return {}
    params = run_view.params(record.tags[Tag.LABEL], flatten(record.config) | cell.axes)
    return {name: value for name, value in params.items() if name in lacking}


def _mark_diverged(store: Store, study: StoredStudy, scores: Sequence[str]) -> None:
    """Gives diverged runs NaN for a score, as Compare draws an absent one above all the others.

    It also takes away the green tick that an earlier release gave them.
    """
    metrics = {view.SELECTED + name: math.nan for name in scores}
    tags = view.scores_tag(metrics)
    for record in study.records.values():
        is_marked = tags.items() <= record.tags.items()
        if record.status == Status.DIVERGED and record.mlflow_run_id and not is_marked:
            store.client.update_run(record.mlflow_run_id, "FAILED")
            message = Message(record.attempt, record.run_id, messages.now(), 0, metrics, {}, tags)
            log_messages(store.client, record.mlflow_run_id, [message])


def _write_changes(
    store: Store, experiment_id: str, changes: Iterator[tuple[str, Message]]
) -> None:
    done = 0
    while batch := list(islice(changes, _RUNS_AT_ONCE if store.tables else 1)):
        if store.tables and store.tables.accepts([message for _, message in batch]):
            store.tables.write(experiment_id, [RunRows(run, "", [m], None) for run, m in batch])
        else:
            for mlflow_id, message in batch:
                log_messages(store.client, mlflow_id, [message])
        done += len(batch)
        announce("updating runs in MLflow", done)


def _upload_report(store: Store, study: Experiment, name: str, page: Path) -> str:
    """Stores the page, and returns a link to it, which stays the same from run to run."""
    client, experiment_id = store.client, companion_id(store, study, name, REPORT)
    run = report_holder(store, experiment_id)
    run = run or client.create_run(experiment_id, run_name="report").info.run_id
    client.set_terminated(run)
    with artifact_errors():
        client.log_artifact(run, str(page))
    return artifact_page(experiment_id, run, page.name)


def _about_cells(manifest: Manifest) -> str:
    is_changed = manifest.origin and manifest.origin.overrides
    return (
        f"Each row is a cell of the last `study run`{', which had `--set`' if is_changed else ''}. "
        "It has the report's mean and standard deviation over seeds. An upper bound, or a cell "
        f"with a diverged run, never leads, so its means are under `{view.UNRANKED}`. "
        "A row is replaced when its results change."
    )


def _describe(store: Store, experiment_id: str, links: Sequence[str], markdown: str) -> None:
    # A user may have written notes since the study was loaded.
    tags = store.client.get_experiment(experiment_id).tags
    markdown = f"{' · '.join(filter(None, links))}\n\n{markdown}".strip()
    text, own = renewed(tags.get(view.DESCRIPTION, ""), tags.get(Tag.DESCRIPTION), markdown)
    for key, value in ((view.DESCRIPTION, text), (Tag.DESCRIPTION.value, own)):
        if own and tags.get(key) != value:
            store.client.set_experiment_tag(experiment_id, key, value)
