"""Makes MLflow's UI agree with a study's report, and puts the report itself there."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, count, islice
from pathlib import Path

from mlflow.entities import Experiment

from study.core.notices import warn_once
from study.core.records import Status, Tag
from study.core.remaining import required_runs
from study.core.selection import selected
from study.core.tasks import announce
from study.store import view
from study.store.client import Store
from study.store.description import renewed
from study.store.errors import FAILURES, artifact_errors, is_refusal, reason_of
from study.store.experiments import free_name
from study.store.links import artifact_page, server_address
from study.store.names import metric_name
from study.store.outbox import Message
from study.store.reader import StoredStudy
from study.store.run_record import RunRecord
from study.store.sql import RunRows
from study.store.writer import REPORT_FOLDER, log_messages, report_experiments

_DESCRIPTION = "mlflow.note.content"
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
    """Renews the runs' groups and selected scores, the saved view, the report and the description.

    The results are safe already, so a store that fails now only gets a warning.
    """
    store, stored = study.history.store, study.history.experiment
    if not store or not stored:
        return
    try:
        _write_changes(store, stored.experiment_id, _changes(study, reported))
        saved = view.saved_view(study.manifest, reported.scores, len(study.history.stored))
        store.client.set_experiment_tag(stored.experiment_id, view.VIEW_TAG, saved)
        link = _upload_report(store, stored, study.history.name, reported.page)
        _describe(store, stored.experiment_id, link + reported.description)
    except FAILURES as error:
        warn_once(
            f"MLflow's UI may not show what the report does ({reason_of(error)}). "
            "The next `study run` tries again."
        )


def _changes(study: StoredStudy, reported: Reported) -> Iterator[tuple[str, Message]]:
    """By MLflow id, what each run lacks. Most lack nothing, as they got it all when they ended."""
    run_view, now = view.RunView(study.manifest), time.time_ns() // 1_000_000
    groups: dict[str, str] = {}
    rules: dict[str, str] = {}
    for run in required_runs(study.manifest, study.records):
        rules.setdefault(run.id, study.manifest.rule_for(run.cell))
        is_reported = run.id in reported.metrics or not run.cell.search_id
        is_reported |= run.seed in study.manifest.final_seeds
        groups.setdefault(run.id, view.group_name(run.cell.label, run.cell.axes, is_reported))
    for run_id, record in study.records.items():
        if not record.mlflow_run_id:
            continue
        tags = {Tag.CELL.value: groups.get(run_id, view.EARLIER_VERSIONS)}
        metrics, params = {}, {}
        if run_id in groups:
            params = _new_params(run_view, record)
            known = record.tags.get(Tag.SHOWN_AXES, "").split()
            tags[Tag.SHOWN_AXES] = " ".join([*known, *params])
        if run_id in groups and record.status == Status.FINISHED:
            chosen = reported.metrics.get(run_id) or selected(record.selected, rules[run_id])
            metrics = run_view.metrics(chosen)
            tags |= view.scores_tag(metrics)
        tags = {key: value for key, value in tags.items() if record.tags.get(key) != value}
        if tags:
            metrics = metrics if Tag.SHOWN_SCORES in tags else {}
            metrics = {metric_name(name): value for name, value in metrics.items()}
            yield (
                record.mlflow_run_id,
                Message(record.attempt, run_id, now, 0, metrics, params, tags),
            )


def _new_params(run_view: view.RunView, record: RunRecord) -> dict[str, str]:
    """MLflow lets no param change, so those that the run has are left as they are."""
    lacking = set(run_view.param_names) - set(record.tags.get(Tag.SHOWN_AXES, "").split())
    params = run_view.params(record.tags[Tag.LABEL], record.config) if lacking else {}
    return {name: value for name, value in params.items() if name in lacking}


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
    """Stores the page, and returns a paragraph that links to it, or none if MLflow refuses it.

    It gets an experiment of its own, so that the study's holds nothing but training runs.
    """
    client = store.client
    try:
        reports = report_experiments(store, study, name)
        if active := [report for report in reports if report.lifecycle_stage == "active"]:
            experiment_id = active[0].experiment_id
        else:
            folder = store.workspace.artifact_folder(name) / REPORT_FOLDER
            is_local = not server_address(store.workspace.tracking_uri)
            endings = chain(["report"], (f"report {number}" for number in count(2)))
            experiment_id = client.create_experiment(
                free_name(store, (f"{study.name} ({ending})" for ending in endings)),
                folder.as_uri() if is_local else None,
                {Tag.REPORT_OF.value: study.experiment_id},
            )
        runs = client.search_runs([experiment_id], max_results=1)
        run = (runs[0] if runs else client.create_run(experiment_id, run_name="report")).info.run_id
        client.set_terminated(run)
        with artifact_errors():
            client.log_artifact(run, str(page))
    except FAILURES as error:
        if not is_refusal(error):
            raise
        warn_once(f"MLflow refuses the report ({reason_of(error)}). It is only in {page.parent}.")
        return ""
    return f"[Open the whole report]({artifact_page(experiment_id, run, page.name)})\n\n"


def _describe(store: Store, experiment_id: str, markdown: str) -> None:
    # A user may have written notes since the study was loaded.
    tags = store.client.get_experiment(experiment_id).tags
    text, own = renewed(tags.get(_DESCRIPTION, ""), tags.get(Tag.DESCRIPTION), markdown.strip())
    for key, value in ((_DESCRIPTION, text), (Tag.DESCRIPTION.value, own)):
        if own and tags.get(key) != value:
            store.client.set_experiment_tag(experiment_id, key, value)
