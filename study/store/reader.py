"""Reads studies from MLflow."""

import json
import re
import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import sqlalchemy
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Experiment
from mlflow.exceptions import MlflowException
from sqlalchemy.exc import SQLAlchemyError

from study.core.errors import InputError, StoreError, suggest
from study.core.records import Manifest, Status, Tag, check_format
from study.core.tags import unpacked
from study.core.workspace import Workspace

_PAGE = 1000
_TAGS_QUERY = """
SELECT runs.run_uuid, runs.status, tags.key, tags.value FROM runs
JOIN tags ON tags.run_uuid = runs.run_uuid
WHERE runs.experiment_id = :experiment AND runs.lifecycle_stage = 'active' ORDER BY runs.start_time
"""
_MOVES = (
    "UPDATE experiments SET artifact_location = :new WHERE experiment_id = :experiment",
    "UPDATE runs SET artifact_uri = REPLACE(artifact_uri, :old, :new) "
    "WHERE experiment_id = :experiment",
)


@dataclass(frozen=True)
class Record:
    """One MLflow run, all of whose facts are in its tags."""

    mlflow_run_id: str
    is_open: bool
    tags: dict[str, str]

    def __post_init__(self) -> None:
        check_format(int(self.tags[Tag.FORMAT]), f"The MLflow run {self.mlflow_run_id}")

    @property
    def run_id(self) -> str:
        return self.tags[Tag.RUN_ID]

    @property
    def attempt(self) -> str:
        return self.tags[Tag.ATTEMPT]

    @property
    def note(self) -> str:
        return self.tags.get(Tag.NOTE, "")

    @cached_property
    def status(self) -> Status:
        return Status.RUNNING if self.is_open else Status(self.tags.get(Tag.STATUS, Status.KILLED))

    @property
    def config(self) -> dict[str, Any]:
        config: dict[str, Any] = json.loads(self.tags[Tag.CONFIG])
        return config

    @cached_property
    def selected(self) -> dict[str, dict[str, float]]:
        """The metrics at the checkpoint that each rule picks."""
        if self.status != Status.FINISHED:
            return {}
        stored = unpacked(self.tags, Tag.SELECTED)
        return {rule: stored["checkpoints"][i] for rule, i in stored["rules"].items()}


class Store:
    def __init__(self, workspace: Workspace, create: bool = False) -> None:
        self._uri, self._workspace = workspace.tracking_uri, workspace
        # Processes that create a SQLite store at the same time corrupt each other's schema.
        lock = workspace.root / "mlflow.lock"
        with FileLock(lock) if create or lock.exists() else nullcontext():
            if create and workspace.is_new:
                _create_database(workspace.root / "mlflow.db")
            self.client = MlflowClient(self._uri)

    def experiment(self, name: str) -> Experiment | None:
        experiment = self.client.get_experiment_by_name(name)
        if experiment is not None and experiment.lifecycle_stage == "deleted":
            raise InputError(
                f"The MLflow experiment {name} was deleted, and its name cannot be used again. "
                f"Restore it with `mlflow experiments restore -x {experiment.experiment_id}`, or "
                "give the study another name."
            )
        if experiment is not None:
            self.follow_move(experiment)
        return experiment

    def follow_move(self, experiment: Experiment) -> None:
        """MLflow stores absolute paths, which a moved or copied `--dir` would leave behind."""
        folder = self._workspace.folder(experiment.name) / "artifacts"
        paths = {"old": experiment.artifact_location, "new": folder.as_uri()}
        if self._uri.startswith("sqlite:") and paths["old"] != paths["new"] and folder.is_dir():
            with self._engine().begin() as database:
                for update in _MOVES:
                    values = paths | {"experiment": int(experiment.experiment_id)}
                    database.execute(sqlalchemy.text(update), values)

    def _engine(self) -> sqlalchemy.Engine:
        return sqlalchemy.create_engine(self._uri, poolclass=sqlalchemy.NullPool)

    def studies(self) -> list[Experiment]:
        found = self.client.search_experiments(filter_string=f"tags.`{Tag.MANIFEST}` != ''")
        return list(found)

    def records(self, experiment_id: str, query: str = "") -> Iterator[Record]:
        """Every run that this product made, oldest first. `query` is an MLflow filter."""
        is_direct = self._uri.startswith("sqlite:") and not query
        runs = self._query(experiment_id) if is_direct else self._search(experiment_id, query)
        return (
            Record(i, status == "RUNNING", tags) for i, status, tags in runs if Tag.RUN_ID in tags
        )

    def curve(self, record: Record, metric: str) -> dict[int, float]:
        points = self.client.get_metric_history(record.mlflow_run_id, metric)
        return dict(sorted((point.step, point.value) for point in points))

    def artifact(self, record: Record, path: str) -> bytes | None:
        """None if the run has no such file."""
        if path not in record.tags.get(Tag.FILES, "").split():
            return None
        with store_errors(), TemporaryDirectory() as folder:
            return Path(
                self.client.download_artifacts(record.mlflow_run_id, path, folder)
            ).read_bytes()

    def _search(self, experiment_id: str, query: str) -> Iterator[tuple[str, str, dict[str, str]]]:
        token = None
        while True:
            page = self.client.search_runs(
                [experiment_id],
                query,
                max_results=_PAGE,
                order_by=["start_time ASC"],
                page_token=token,
            )
            yield from ((run.info.run_id, run.info.status, run.data.tags) for run in page)
            if not (token := page.token):
                return

    def _query(self, experiment_id: str) -> Iterator[tuple[str, str, dict[str, str]]]:
        """Many times faster than the client, which makes an object of every setting and metric."""
        runs: dict[tuple[str, str], dict[str, str]] = {}
        with self._engine().connect() as database:
            rows = database.execute(
                sqlalchemy.text(_TAGS_QUERY), {"experiment": int(experiment_id)}
            )
            for run, status, key, value in rows:
                runs.setdefault((run, status), {})[key] = value
        return ((*run, tags) for run, tags in runs.items())


def _create_database(path: Path) -> None:
    """Makes an empty MLflow database, whole or not at all.

    MLflow's migrations commit hundreds of times, so they run in memory and not on the disk.
    """
    in_memory = f"file:{uuid.uuid4().hex}?vfs=memdb&cache=shared"
    partial = path.with_name(f"{path.name}.partial")
    partial.unlink(missing_ok=True)
    with closing(sqlite3.connect(in_memory, uri=True)) as source:
        MlflowClient(f"sqlite:///{in_memory}&uri=true")
        with closing(sqlite3.connect(partial)) as copy:
            source.backup(copy)
    partial.replace(path)


@dataclass(frozen=True)
class Recorded:
    """A study as it was last run, and the record of each run that its experiment holds, by id."""

    manifest: Manifest
    records: dict[str, Record]
    store: Store

    def status(self, run_id: str) -> Status:
        return self.records[run_id].status if run_id in self.records else Status.MISSING


def find_recorded(workspace: Workspace, name: str) -> Recorded | None:
    """The study of this name, if it has ever been run."""
    if workspace.is_new:
        return None
    with store_errors():
        store = Store(workspace)
        experiment = store.experiment(name)
        if experiment is None or not (manifest := read_manifest(experiment.tags)):
            return None
        records: dict[str, Record] = {}
        for record in store.records(experiment.experiment_id):
            if record.run_id not in records or not records[record.run_id].status.is_result:
                records[record.run_id] = record
    return Recorded(manifest, records, store)


def load_recorded(workspace: Workspace, name: str) -> Recorded:
    if recorded := find_recorded(workspace, name):
        return recorded
    raise unknown_study(workspace, name)


def unknown_study(workspace: Workspace, name: str) -> InputError:
    with store_errors():
        names = [] if workspace.is_new else [each.name for each in Store(workspace).studies()]
    hint = suggest(name, names) if names else "Run it first, or check --dir and --tracking-uri."
    return InputError(f"No study named {name} is recorded. {hint}")


def find_run(workspace: Workspace, run_id: str) -> Recorded:
    """The study that has a finished run with this id, its own or MLflow's, and that run alone."""
    if re.fullmatch("[0-9a-f]{16}|[0-9a-f]{32}", run_id) and not workspace.is_new:
        key = f"tags.`{Tag.RUN_ID}`" if len(run_id) == 16 else "attributes.run_id"
        with store_errors():
            store = Store(workspace)
            for experiment in store.studies():
                for record in store.records(experiment.experiment_id, f"{key} = '{run_id}'"):
                    if record.status == Status.FINISHED and (
                        manifest := read_manifest(experiment.tags)
                    ):
                        store.follow_move(experiment)
                        return Recorded(manifest, {record.run_id: record}, store)
    raise InputError(
        f"No finished run has the id {run_id}. Take a run_id from runs.csv, and check --dir and "
        "--tracking-uri."
    )


def read_manifest(tags: dict[str, str]) -> Manifest | None:
    if Tag.MANIFEST not in tags:
        return None
    content = unpacked(tags, Tag.MANIFEST)
    check_format(content["format"], f"The study {content['name']}")
    return Manifest.model_validate(content)


@contextmanager
def store_errors(advice: str = "") -> Iterator[None]:
    """Turns the store's failures into one line that holds no password."""
    try:
        yield
    except (MlflowException, SQLAlchemyError, sqlite3.Error, OSError, ImportError) as error:
        reason = re.sub(r"(?<=://)[^/\s]*@", "", str(error).strip().partition("\n")[0])
        raise StoreError(f"MLflow cannot be used: {reason[:400]} {advice}".strip()) from None
