"""Writes to one study's MLflow experiment. Every write can safely be repeated."""

import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from mlflow.entities import Experiment, Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from study.core.notices import warn_once
from study.core.records import Manifest, Status, Tag
from study.core.settings import digest
from study.core.tags import packed_tags
from study.core.workspace import Workspace
from study.store.client import Store, manifest_of
from study.store.errors import is_refusal, reason_of
from study.store.outbox import Entry, Message
from study.store.run_record import RunRecord

_MLFLOW_STATUS = {
    Status.FINISHED: "FINISHED",
    Status.DIVERGED: "FINISHED",
    Status.PRUNED: "KILLED",
    Status.FAILED: "FAILED",
    Status.KILLED: "KILLED",
}
_NOTE_CHARACTERS = 5000
_NAME_CHARACTERS = 250
ABANDONED = "The study stopped while this run was training."


class Writer:
    """Writes a study's manifest and runs to its experiment, which it creates if necessary.

    Each attempt at a run is one MLflow run. A new attempt deletes the earlier ones that did not
    finish, because MLflow would otherwise show their curves as the latest. With `--retrain`, an
    attempt replaces a result, which is deleted only once the new attempt is done.

    Attributes:
        done: By run id, the runs that had a result or were pruned at the last `refresh`.
        unfinished: By run id, the last attempts that were killed or failed.
    """

    def __init__(self, workspace: Workspace, name: str) -> None:
        store = self._store = Store.create(workspace)
        self._client, self._name = store.client, name
        if experiment := store.experiment(name):
            update_artifact_paths(store, experiment)
            self._experiment = experiment.experiment_id
        else:
            # Without a server, MLflow would put the files in ./mlruns under the working folder.
            is_local = not workspace.tracking_uri.startswith(("http:", "https:"))
            artifacts = store.artifact_folder(name).as_uri() if is_local else None
            self._experiment = self._client.create_experiment(name, artifacts)
        self._mlflow_ids: dict[str, str] = {}
        self._states: dict[str, dict[str, Status]] = {}
        self._maybe_created: set[str] = set()
        self.done: dict[str, RunRecord] = {}
        self.unfinished: dict[str, RunRecord] = {}
        self.refresh()

    def refresh(self) -> None:
        """Reads the status of every run from the store."""
        for record in self._store.records(self._experiment):
            self._mlflow_ids[record.attempt] = record.mlflow_run_id
            self._states.setdefault(record.run_id, {})[record.attempt] = record.status
            if not record.status.is_done:
                self.unfinished[record.run_id] = record
            elif record.supersedes(self.done.get(record.run_id)):
                self.done[record.run_id] = record

    def manifest(self) -> Manifest | None:
        """The study as it was last run."""
        return manifest_of(self._client.get_experiment(self._experiment))

    def curve(self, run_id: str, metric: str) -> dict[int, float]:
        """The stored values of one metric by step, for a run in `done`."""
        return self._store.curve(self.done[run_id], metric)

    def write_manifest(self, manifest: Manifest) -> None:
        """Replaces the manifest in the experiment's tags."""
        tags = packed_tags(Tag.MANIFEST, manifest.model_dump(mode="json"))
        before = self._client.get_experiment(self._experiment).tags
        for key, value in tags.items():
            self._client.set_experiment_tag(self._experiment, key, value)
        for key in before:
            if key.startswith(Tag.MANIFEST) and key not in tags:
                self._client.delete_experiment_tag(self._experiment, key)

    def close_abandoned(self) -> None:
        """Marks the runs that a crashed driver left open as killed."""
        for run_id, states in self._states.items():
            for attempt in [attempt for attempt in states if states[attempt] == Status.RUNNING]:
                self._client.set_tag(self._mlflow_ids[attempt], Tag.NOTE, ABANDONED)
                self._end(run_id, attempt, Status.KILLED, None)

    def write(self, entries: Sequence[Entry], files: Mapping[str, bytes]) -> None:
        """Brings MLflow up to date with one attempt, of which `entries` are all the messages."""
        first, last = entries[0].message, entries[-1].message
        states = self._states.setdefault(first.run_id, {})
        replaced = first.tags.get(Tag.REPLACES)
        results = {attempt for attempt in states if states[attempt].is_result} - {replaced}
        if not results:
            is_new = first.attempt not in self._mlflow_ids
            if is_new:
                self._create(first)
            self._delete_attempts(first.run_id, keep={first.attempt, replaced})
            messages = [
                _with_valid_names(entry.message)
                for entry in entries
                if is_new or not entry.delivered
            ]
            if not self._write_with_sql(self._mlflow_ids[first.attempt], messages, files):
                self._write_with_api(messages, last, files)
            states[first.attempt] = last.status
        if states.get(first.attempt, Status.MISSING).is_done:
            self._delete_attempts(first.run_id, keep={first.attempt})

    def _delete_attempts(self, run_id: str, keep: set[str | None]) -> None:
        """Moves a run's other attempts to MLflow's deleted runs, where they can be restored."""
        for attempt in self._states[run_id].keys() - keep:
            assert attempt
            self._client.delete_run(self._mlflow_ids[attempt])
            del self._states[run_id][attempt], self._mlflow_ids[attempt]

    def _write_with_api(
        self, messages: Sequence[Message], last: Message, files: Mapping[str, bytes]
    ) -> None:
        mlflow_id = self._mlflow_ids[last.attempt]
        self._client.log_batch(
            mlflow_id,
            [
                Metric(*pair, message.time, message.step)
                for message in messages
                for pair in message.metrics.items()
            ],
            [Param(*pair) for message in messages for pair in message.params.items()],
            [RunTag(*pair) for message in messages for pair in message.tags.items()],
            synchronous=True,
        )
        if last.status != Status.RUNNING:
            if files:
                self._upload(mlflow_id, files)
            self._end(last.run_id, last.attempt, last.status, last.time)

    def _upload(self, mlflow_id: str, files: Mapping[str, bytes]) -> None:
        """Files that the store refuses are kept in the study's folder, where readers look first."""
        with _folder_of(files) as folder:
            try:
                self._client.log_artifacts(mlflow_id, folder)
            except (MlflowException, OSError, ImportError) as error:
                if not is_refusal(error):
                    raise
                kept = self._store.artifact_folder(self._name)
                shutil.copytree(folder, kept / mlflow_id / "artifacts", dirs_exist_ok=True)
                warn_once(
                    f"MLflow refuses the runs' files ({reason_of(error)}). They are kept in {kept} "
                    "instead, and their scores are recorded."
                )

    def _write_with_sql(
        self, mlflow_id: str, messages: Sequence[Message], files: Mapping[str, bytes]
    ) -> bool:
        """Writes to a SQLite store quickly. Returns False if the API must be used instead."""
        tables = self._store.tables
        if not (tables and messages and tables.accepts(messages)):
            return False
        artifact_uri = tables.artifact_uri(mlflow_id)
        if not (artifact_uri and artifact_uri.startswith("file:")):
            return False
        *earlier, last = messages
        if last.status != Status.RUNNING:
            # The files go first, so a run that has ended always has them.
            if files:
                with _folder_of(files) as folder:
                    get_artifact_repository(artifact_uri).log_artifacts(folder)
            last = replace(last, tags=last.tags | {Tag.STATUS.value: last.status.value})
        tables.write(mlflow_id, [*earlier, last], _MLFLOW_STATUS.get(last.status))
        return True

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


def update_artifact_paths(store: Store, experiment: Experiment) -> None:
    """Tells MLflow where a study's files are now, if `--dir` was moved or copied.

    MLflow stores absolute paths. Readers do not need this, but new runs and MLflow's UI do.
    """
    folder = store.artifact_folder(experiment.name)
    if store.tables and folder.is_dir() and experiment.artifact_location != folder.as_uri():
        store.tables.move_artifacts(
            experiment.experiment_id, experiment.artifact_location, folder.as_uri()
        )


def set_description(workspace: Workspace, name: str, markdown: str) -> None:
    """Sets the text at the top of the experiment's page."""
    store = Store(workspace)
    if experiment := store.experiment(name):
        text = (
            markdown
            if len(markdown) <= _NOTE_CHARACTERS
            else markdown[:_NOTE_CHARACTERS].rpartition("\n")[0]
        )
        store.client.set_experiment_tag(experiment.experiment_id, "mlflow.note.content", text)


def _with_valid_names(message: Message) -> Message:
    """Replaces the characters that MLflow refuses in a metric's name, as in `coral (raw)`.

    A hash keeps two such names apart. The report takes the true names from the run's tags.
    """
    names = {name: _valid_name(name) for name in message.metrics}
    if all(name == valid for name, valid in names.items()):
        return message
    return replace(message, metrics={names[name]: message.metrics[name] for name in names})


@cache
def _valid_name(name: str) -> str:
    if len(name) <= _NAME_CHARACTERS and re.fullmatch(r"\w[\w.\-: ]*(/\w[\w.\-: ]*)*", name):
        return name
    valid = re.sub(r"[^\w\- ]", "_", name)[: _NAME_CHARACTERS - 10] + f" {digest(name)[:4]}"
    warn_once(f"MLflow does not accept the name {name} for a metric, and shows it as {valid}.")
    return valid


@contextmanager
def _folder_of(files: Mapping[str, bytes]) -> Iterator[str]:
    """A temporary folder that holds the files, since MLflow uploads only from disk."""
    with TemporaryDirectory() as folder:
        for name, content in files.items():
            Path(folder, name).parent.mkdir(exist_ok=True)
            Path(folder, name).write_bytes(content)
        yield folder
