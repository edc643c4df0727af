"""Writes to one study's MLflow experiment. Every write can safely be repeated."""

import shutil
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import chain, count
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Experiment, Metric, Param, Run, RunTag
from mlflow.utils.file_utils import local_file_uri_to_path

from study.core.identity import Identity
from study.core.notices import warn_once
from study.core.records import Manifest, Status, Tag
from study.core.tags import packed_tags
from study.core.workspace import Workspace
from study.store.client import Store
from study.store.companions import CELLS, KIND_TAG, REPORT, companions
from study.store.errors import FAILURES, artifact_errors, is_refusal, reason_of
from study.store.experiments import free_name, identity_tags, own_experiment, usable
from study.store.links import server_address
from study.store.names import is_valid_name, metric_name
from study.store.outbox import Entry, Message, Outbox
from study.store.run_record import RunRecord
from study.store.sql import RunRows
from study.store.view import VIEW_TAG, runs_view

_MLFLOW_STATUS = {
    Status.FINISHED: "FINISHED",
    Status.DIVERGED: "FAILED",  # Only the tag tells readers that it is a result.
    Status.PRUNED: "KILLED",
    Status.FAILED: "FAILED",
    Status.KILLED: "KILLED",
}
ABANDONED = "The study stopped while this run was training."


class Writer:
    """Writes a study's manifest and runs to its experiment, which it creates if necessary.

    Each attempt at a run is one MLflow run. A new attempt deletes the earlier ones that did not
    finish, because MLflow would otherwise show their curves as the latest. With `--retrain`, an
    attempt replaces a result, which is deleted only once the new attempt is done.
    """

    def __init__(self, workspace: Workspace, name: str) -> None:
        store = self.store = Store.create(workspace)
        self._client, self._outbox = store.client, Outbox(workspace.folder(name))
        self._artifact_folder = workspace.artifact_folder(name)
        identity = Identity.of(workspace.folder(name), None).save(workspace.folder(name))
        tags = identity_tags(name, identity)
        if experiment := usable(store, own_experiment(store, name, identity)):
            self._experiment = experiment.experiment_id
            update_artifact_paths(store, experiment, name)
            self._tag(tags, experiment)
        else:
            # Without a server, MLflow would put the files in ./mlruns under the working folder.
            is_local = not server_address(workspace.tracking_uri)
            artifacts = self._artifact_folder.as_uri() if is_local else None
            title = free_name(store, chain([name], (f"{name} ({n})" for n in count(2))))
            self._experiment = self._client.create_experiment(title, artifacts, tags)
        self._mlflow_ids: dict[str, str] = {}
        self._states: dict[str, dict[str, Status]] = {}
        self._maybe_created: set[str] = set()
        self._superseded: list[RunRecord] = []
        self._refused_files = ""

    def _tag(self, tags: Mapping[str, str], experiment: Experiment) -> None:
        for key in (key for key in tags if experiment.tags.get(key) != tags[key]):
            try:
                self._client.set_experiment_tag(self._experiment, key, tags[key])
            except FAILURES as error:
                # The experiment is then found in the same way as this time.
                if not is_refusal(error):
                    raise

    def read(self) -> tuple[Experiment, list[RunRecord]]:
        """Reads the experiment and its runs, which the writer must know before it writes a run."""
        records = list(self.store.records(self._experiment))
        standing: dict[str, RunRecord] = {}
        passed_over: dict[str, list[RunRecord]] = {}
        for record in records:
            self._mlflow_ids[record.attempt] = record.mlflow_run_id
            states = self._states.setdefault(record.run_id, {})
            states[record.attempt] = record.status
            loser: RunRecord | None = record
            if record.supersedes(earlier := standing.get(record.run_id)):
                standing[record.run_id], loser = record, earlier
                self._superseded += filter(None, [earlier, *passed_over.pop(record.run_id, ())])
            else:
                passed_over.setdefault(record.run_id, []).append(record)
            if loser and loser.status.is_result:
                # It should have been deleted, and must not keep the next replacement out.
                states[loser.attempt] = Status.KILLED
        # A result that was restored in the UI would otherwise stand there beside its successor.
        self._superseded += (r for rest in passed_over.values() for r in rest if r.status.is_result)
        return self._client.get_experiment(self._experiment), records

    def mlflow_id(self, attempt: str) -> str | None:
        """The id of an attempt's MLflow run, if it has one."""
        return self._mlflow_ids.get(attempt)

    def write_manifest(self, manifest: Manifest) -> None:
        """Replaces the manifest in the experiment's tags."""
        tags = packed_tags(Tag.MANIFEST, manifest.model_dump(mode="json"))
        before = self._client.get_experiment(self._experiment).tags
        if VIEW_TAG not in before:
            # It serves while the study first trains. The report then knows the scores to show.
            tags |= {VIEW_TAG: runs_view(manifest), **KIND_TAG}
        for key, value in tags.items():
            if before.get(key) != value:
                self._client.set_experiment_tag(self._experiment, key, value)
        for key in before:
            if key.startswith(Tag.MANIFEST) and key not in tags:
                self._client.delete_experiment_tag(self._experiment, key)

    def close_abandoned(self, keep: Collection[str]) -> None:
        """Marks the runs that a crashed driver left open as killed, except those in `keep`."""
        for run_id, states in self._states.items():
            for attempt in [attempt for attempt in states if states[attempt] == Status.RUNNING]:
                if attempt not in keep:
                    for tag in ((Tag.NOTE, ABANDONED), (Tag.PROGRESS, Status.KILLED.value)):
                        self._client.set_tag(self._mlflow_ids[attempt], *tag)
                    self._end(run_id, attempt, Status.KILLED, None)

    def delete_superseded(self, keep: Collection[str]) -> None:
        """Deletes the attempts that another one stands for, except those in `keep`."""
        for record in self._superseded:
            if record.attempt not in keep:
                self._client.delete_run(record.mlflow_run_id)
                del self._states[record.run_id][record.attempt], self._mlflow_ids[record.attempt]

    def write_together(self, batch: Sequence[Sequence[Entry]]) -> set[str]:
        """Writes in one go those attempts that allow it, and returns them. The rest need `write`.

        They allow it in a SQLite store, if their run has no other attempt to be deleted or obeyed.
        """
        counts = Counter(entries[0].message.run_id for entries in batch)
        return self._write_with_sql(
            [
                entries
                for entries in batch
                if counts[(first := entries[0].message).run_id] == 1
                and self._states.get(first.run_id, {}) in ({}, {first.attempt: Status.RUNNING})
            ]
        )

    def write(self, entries: Sequence[Entry]) -> None:
        """Brings MLflow up to date with one attempt, of which `entries` are all the messages."""
        first = entries[0].message
        states = self._states.setdefault(first.run_id, {})
        replaced = first.tags.get(Tag.REPLACES)
        results = {attempt for attempt in states if states[attempt].is_result} - {replaced}
        if not results:
            if not self._write_with_sql([entries]):
                self._write_with_api(entries)
            self._delete_attempts(first.run_id, keep={first.attempt, replaced})
        if states.get(first.attempt, Status.MISSING).is_done:
            self._delete_attempts(first.run_id, keep={first.attempt})

    def _delete_attempts(self, run_id: str, keep: set[str | None]) -> None:
        """Moves a run's other attempts to MLflow's deleted runs, where they can be restored."""
        for attempt in self._states[run_id].keys() - keep:
            assert attempt
            try:
                self._client.delete_run(self._mlflow_ids[attempt])
            except FAILURES as error:
                # A user may be allowed to log but not to delete. Readers know which attempt counts.
                if not is_refusal(error):
                    raise
            del self._states[run_id][attempt], self._mlflow_ids[attempt]

    def _lacking(self, entries: Sequence[Entry]) -> list[Message]:
        """The messages that MLflow lacks. A run that is not there lacks them all."""
        is_new = entries[0].message.attempt not in self._mlflow_ids
        return [_with_valid_names(e.message) for e in entries if is_new or not e.delivered]

    def _write_with_api(self, entries: Sequence[Entry]) -> None:
        messages, last = self._lacking(entries), entries[-1].message
        if last.attempt not in self._mlflow_ids:
            if entries[0].delivered:
                # They went to a run that is gone. The new one needs them, also on a later try.
                self._outbox.mark_undelivered(last.attempt)
            self._create(entries[0].message)
        mlflow_id = self._mlflow_ids[last.attempt]
        log_messages(self._client, mlflow_id, messages)
        if last.status != Status.RUNNING:
            if last.tags.get(Tag.FILES):
                self._upload(last.attempt)
            self._end(last.run_id, last.attempt, last.status, last.time)

    def _upload(self, attempt: str) -> None:
        """Files that the store refuses are kept in the study's folder, where readers look first."""
        mlflow_id, kept = self._mlflow_ids[attempt], self._artifact_folder
        # MLflow uploads only from disk, and a node's own temporary folder may be small.
        scratch = kept.with_name("uploading")
        shutil.rmtree(scratch, ignore_errors=True)
        try:
            self._outbox.copy_files({attempt: scratch})
            with artifact_errors():
                self._client.log_artifacts(mlflow_id, str(scratch))
        except FAILURES as error:
            if not is_refusal(error):
                raise
            self._outbox.copy_files({attempt: kept / mlflow_id / "artifacts"})
            self._refused_files = self._refused_files or reason_of(error)
            warn_once(
                f"MLflow refuses the runs' files ({self._refused_files}). They are kept in {kept} "
                "instead, and their scores are recorded."
            )
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    def _write_with_sql(self, batch: Sequence[Sequence[Entry]]) -> set[str]:
        """Writes to a SQLite store quickly. Returns the attempts that did not need the API."""
        if not (tables := self.store.tables) or not batch:
            return set()
        lacking = {entries[0].message.attempt: self._lacking(entries) for entries in batch}
        ids = {attempt: self._mlflow_ids.get(attempt, attempt) for attempt in lacking}
        uris = tables.artifact_uris(self._experiment, list(ids.values()))
        runs, folders = {}, {}
        for attempt, messages in lacking.items():
            uri = uris.get(ids[attempt], "")
            if uri.startswith("file:") and messages and tables.accepts(messages):
                *earlier, last = messages
                if last.status != Status.RUNNING:
                    folders[attempt] = Path(local_file_uri_to_path(uri))
                    last = replace(last, tags=last.tags | {Tag.STATUS.value: last.status.value})
                status = _MLFLOW_STATUS.get(last.status)
                runs[attempt] = RunRows(ids[attempt], uri, [*earlier, last], status)
        # The files go first, so a run that has ended always has them.
        self._outbox.copy_files(folders)
        tables.write(self._experiment, list(runs.values()))
        for attempt, (mlflow_id, _, (*_, last), _) in runs.items():
            self._mlflow_ids[attempt] = mlflow_id
            self._states.setdefault(last.run_id, {})[attempt] = last.status
        return set(runs)

    def _create(self, first: Message) -> None:
        existing: list[Run] = []
        if first.attempt in self._maybe_created:
            # The store may have made the run although its answer never came.
            query = f"tags.`{Tag.ATTEMPT}` = '{first.attempt}'"
            existing = self._client.search_runs([self._experiment], query)
        self._maybe_created.add(first.attempt)
        run = (
            existing[0]
            if existing
            else self._client.create_run(self._experiment, first.time, first.tags)
        )
        self._maybe_created.remove(first.attempt)
        self._mlflow_ids[first.attempt] = run.info.run_id
        self._states[first.run_id][first.attempt] = Status.RUNNING

    def _end(self, run_id: str, attempt: str, status: Status, time: int | None) -> None:
        self._client.set_tag(self._mlflow_ids[attempt], Tag.STATUS, status.value)
        self._client.set_terminated(self._mlflow_ids[attempt], _MLFLOW_STATUS[status], time)
        self._states[run_id][attempt] = status


def log_messages(client: MlflowClient, mlflow_id: str, messages: Sequence[Message]) -> None:
    """Adds the messages' metrics, params and tags to a run, in one call of MLflow's API."""
    client.log_batch(
        mlflow_id,
        [
            Metric(*pair, message.time, message.step)
            for message in messages
            for pair in message.metrics.items()
        ],
        [Param(*pair) for message in messages for pair in message.params.items()],
        [RunTag(*pair) for pair in {k: m.tags[k] for m in messages for k in m.tags}.items()],
        synchronous=True,
    )


def update_artifact_paths(store: Store, experiment: Experiment, name: str) -> None:
    """Tells MLflow where a study's files are now, if `--dir` was moved or copied.

    MLflow stores absolute paths. Readers do not need this, but new runs and MLflow's UI do.
    """
    folder = store.workspace.artifact_folder(name)
    if not store.tables or not folder.is_dir():
        return
    places = [
        (other, folder / kind)
        for kind in (REPORT, CELLS)
        for other in companions(store, experiment, name, kind)
    ]
    for moved, place in [(experiment, folder), *places]:
        if moved.artifact_location != (uri := place.as_uri()):
            store.tables.move_artifacts(moved.experiment_id, moved.artifact_location, uri)


def _with_valid_names(message: Message) -> Message:
    if all(map(is_valid_name, message.metrics)):
        return message
    metrics = {metric_name(name): value for name, value in message.metrics.items()}
    return replace(message, metrics=metrics)
