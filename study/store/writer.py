"""Writes to one study's MLflow experiment. Doing any write twice does no harm."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from mlflow.entities import Metric, Param, Run, RunTag
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from study.core.records import Manifest, Status, Tag
from study.core.tags import packed_tags
from study.core.workspace import Workspace
from study.store.outbox import Entry, Message
from study.store.reader import Record, Store, read_manifest
from study.store.sql import DirectRuns

_MLFLOW_STATUS = {
    Status.FINISHED: "FINISHED",
    Status.DIVERGED: "FINISHED",
    Status.PRUNED: "KILLED",
    Status.FAILED: "FAILED",
    Status.KILLED: "KILLED",
}
_NOTE_CHARACTERS = 5000
ABANDONED = "The study stopped while this run was training."


class Writer:
    """Each attempt at a run is one MLflow run. A new attempt deletes those that did not finish,
    because their curves would otherwise mask its own."""

    def __init__(self, workspace: Workspace, name: str) -> None:
        store = self._store = Store(workspace, create=True)
        self._client = store.client
        self._direct = DirectRuns.at(workspace.tracking_uri)
        experiment = store.experiment(name)
        if experiment is None:
            is_local = workspace.tracking_uri.startswith("sqlite:")
            artifacts = (workspace.folder(name) / "artifacts").as_uri() if is_local else None
            self._experiment = self._client.create_experiment(name, artifacts)
        else:
            self._experiment = experiment.experiment_id
        self._mlflow_ids: dict[str, str] = {}
        self._states: dict[str, dict[str, Status]] = {}
        self._in_doubt: set[str] = set()
        self.ended: dict[str, Record] = {}
        self.refresh()

    def refresh(self) -> None:
        """Reads what the store holds. `ended` gets the runs that have a result or were pruned."""
        for record in self._store.records(self._experiment):
            self._mlflow_ids[record.attempt] = record.mlflow_run_id
            self._states.setdefault(record.run_id, {})[record.attempt] = record.status
            if record.status.is_result or record.status == Status.PRUNED:
                self.ended[record.run_id] = record

    def manifest(self) -> Manifest | None:
        return read_manifest(self._client.get_experiment(self._experiment).tags)

    def curve(self, run_id: str, metric: str) -> dict[int, float]:
        return self._store.curve(self.ended[run_id], metric)

    def write_manifest(self, manifest: Manifest) -> None:
        tags = packed_tags(Tag.MANIFEST, manifest.model_dump(mode="json"))
        before = self._client.get_experiment(self._experiment).tags
        for key, value in tags.items():
            self._client.set_experiment_tag(self._experiment, key, value)
        for key in before:
            if key.startswith(Tag.MANIFEST) and key not in tags:
                self._client.delete_experiment_tag(self._experiment, key)

    def close_abandoned(self) -> None:
        """Ends the runs that a dead driver left open."""
        for run_id, states in self._states.items():
            for attempt in [each for each in states if states[each] == Status.RUNNING]:
                self._client.set_tag(self._mlflow_ids[attempt], Tag.NOTE, ABANDONED)
                self._end(run_id, attempt, Status.KILLED, None)

    def write(self, entries: Sequence[Entry], files: Mapping[str, bytes]) -> None:
        """Brings MLflow up to date with one attempt, of which `entries` are all the messages."""
        first, last = entries[0].message, entries[-1].message
        states = self._states.setdefault(first.run_id, {})
        if _has_result(states):
            return
        if first.attempt in self._mlflow_ids:
            messages = [entry.message for entry in entries if not entry.delivered]
        else:
            messages = [entry.message for entry in entries]
            self._create(first)
        mlflow_id = self._mlflow_ids[first.attempt]
        for earlier in [attempt for attempt in states if attempt != first.attempt]:
            self._client.delete_run(self._mlflow_ids[earlier])
            del states[earlier], self._mlflow_ids[earlier]

        if self._write_directly(mlflow_id, messages, files):
            states[first.attempt] = last.status
            return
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
                with _folder_of(files) as folder:
                    self._client.log_artifacts(mlflow_id, folder)
            self._end(first.run_id, first.attempt, last.status, last.time)

    def _write_directly(
        self, mlflow_id: str, messages: Sequence[Message], files: Mapping[str, bytes]
    ) -> bool:
        """The fast way into a SQLite store. Returns False if the client must do the work."""
        direct = self._direct
        if not (direct and messages and direct.accepts(messages)):
            return False
        artifact_uri = direct.artifact_uri(mlflow_id)
        if not (artifact_uri and artifact_uri.startswith("file:")):
            return False
        *earlier, last = messages
        if last.status != Status.RUNNING:
            # The files go first, so a run that has ended always has them.
            if files:
                with _folder_of(files) as folder:
                    get_artifact_repository(artifact_uri).log_artifacts(folder)
            last = replace(last, tags=last.tags | {Tag.STATUS.value: last.status.value})
        direct.write(mlflow_id, [*earlier, last], _MLFLOW_STATUS.get(last.status))
        return True

    def _create(self, first: Message) -> None:
        found: list[Run] = []
        if first.attempt in self._in_doubt:
            # The store may have made the run although its answer never came.
            query = f"tags.`{Tag.ATTEMPT}` = '{first.attempt}'"
            found = self._client.search_runs([self._experiment], query)
        self._in_doubt.add(first.attempt)
        run = (
            found[0] if found else self._client.create_run(self._experiment, first.time, first.tags)
        )
        self._in_doubt.remove(first.attempt)
        self._mlflow_ids[first.attempt] = run.info.run_id
        self._states[first.run_id][first.attempt] = Status.RUNNING

    def _end(self, run_id: str, attempt: str, status: Status, time: int | None) -> None:
        self._client.set_tag(self._mlflow_ids[attempt], Tag.STATUS, status.value)
        self._client.set_terminated(self._mlflow_ids[attempt], _MLFLOW_STATUS[status], time)
        self._states[run_id][attempt] = status


def describe(workspace: Workspace, name: str, markdown: str) -> None:
    """Sets the text at the top of the experiment's page."""
    store = Store(workspace)
    if experiment := store.experiment(name):
        text = (
            markdown
            if len(markdown) <= _NOTE_CHARACTERS
            else markdown[:_NOTE_CHARACTERS].rpartition("\n")[0]
        )
        store.client.set_experiment_tag(experiment.experiment_id, "mlflow.note.content", text)


@contextmanager
def _folder_of(files: Mapping[str, bytes]) -> Iterator[str]:
    """A temporary folder that holds the files, since MLflow uploads only from disk."""
    with TemporaryDirectory() as folder:
        for name, content in files.items():
            Path(folder, name).parent.mkdir(exist_ok=True)
            Path(folder, name).write_bytes(content)
        yield folder


def _has_result(states: Mapping[str, Status]) -> bool:
    return any(status.is_result for status in states.values())
