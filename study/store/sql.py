"""All access to MLflow's database that does not go through MLflow's API.

The API is slow for thousands of runs: it makes an object of every value, and commits five times to
end a run. `SqliteTables` reads and writes the same rows with plain SQL. It is used only if the
tables have the columns that are known here, and its callers otherwise use the API.
Reading with SQL also leaves the file as it is, whereas a newer client upgrades its tables.
`make test-mlflow` tests this file with the oldest and the newest supported MLflow.
"""

import math
import re
import sqlite3
import uuid
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import cache
from pathlib import Path

import sqlalchemy
from mlflow import MlflowClient
from mlflow.entities import Experiment, ExperimentTag

from study.core.records import Tag
from study.store.outbox import Message

_DATABASES = ("sqlite", "postgresql", "mysql", "mssql")
_WRITTEN_COLUMNS = {
    "metrics": {"run_uuid", "key", "value", "timestamp", "step", "is_nan"},
    "latest_metrics": {"run_uuid", "key", "value", "timestamp", "step", "is_nan"},
    "params": {"run_uuid", "key", "value"},
    "tags": {"run_uuid", "key", "value"},
}
"""The tables that get new rows. They must have exactly these columns."""
_USED_COLUMNS = {
    "experiments": {
        "experiment_id",
        "name",
        "artifact_location",
        "lifecycle_stage",
        "creation_time",
    },
    "experiment_tags": {"experiment_id", "key", "value"},
    "runs": {
        *("run_uuid", "experiment_id", "status", "lifecycle_stage"),
        *("start_time", "end_time", "artifact_uri"),
    },
}
"""The tables whose rows are only read or updated. They may have more columns."""
_METRIC_ROW = "(run_uuid, key, value, timestamp, step, is_nan) VALUES (?, ?, ?, ?, ?, 0)"
_ADD_METRIC = f"INSERT INTO metrics {_METRIC_ROW} ON CONFLICT DO NOTHING"
_SET_LATEST = f"""
INSERT INTO latest_metrics {_METRIC_ROW} ON CONFLICT (key, run_uuid) DO UPDATE
SET value = excluded.value, timestamp = excluded.timestamp, step = excluded.step, is_nan = 0
WHERE (excluded.step, excluded.timestamp, excluded.value) > (step, timestamp, value)
"""
_ADD_PARAM = "INSERT INTO params (run_uuid, key, value) VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
_SET_TAG = """
INSERT INTO tags (run_uuid, key, value) VALUES (?, ?, ?)
ON CONFLICT (key, run_uuid) DO UPDATE SET value = excluded.value
"""
_FIND_RUN = "SELECT artifact_uri FROM runs WHERE run_uuid = ? AND lifecycle_stage = 'active'"
_END_RUN = "UPDATE runs SET status = ?, end_time = ? WHERE run_uuid = ?"
_READ_TAGS = """
SELECT runs.run_uuid, runs.status, tags.key, tags.value FROM runs
JOIN tags ON tags.run_uuid = runs.run_uuid
WHERE runs.experiment_id = :experiment AND runs.lifecycle_stage = 'active' AND (
    :run = '' OR runs.run_uuid = :run
    OR runs.run_uuid IN (SELECT run_uuid FROM tags WHERE key = :key AND value = :run)
) ORDER BY runs.start_time
"""
_READ_EXPERIMENTS = """
SELECT experiment_id, name, artifact_location, lifecycle_stage, creation_time FROM experiments
WHERE :name IS NULL OR name = :name ORDER BY creation_time DESC
"""
_READ_EXPERIMENT_TAGS = "SELECT key, value FROM experiment_tags WHERE experiment_id = ?"
_READ_CURVE = """
SELECT step, value FROM metrics WHERE run_uuid = ? AND key = ? AND NOT is_nan ORDER BY step, value
"""
_MOVE_EXPERIMENT = "UPDATE experiments SET artifact_location = :new WHERE experiment_id = :id"
_MOVE_RUNS = """
UPDATE runs SET artifact_uri = REPLACE(artifact_uri, :old, :new) WHERE experiment_id = :id
"""
_KEY_CHARACTERS, _VALUE_CHARACTERS = 250, 6000
_BUSY_SECONDS = 20

TaggedRun = tuple[str, str, dict[str, str]]
"""An MLflow run's id, status and tags."""


def sqlite_file(tracking_uri: str) -> Path | None:
    """The database file, if the URI is that of a SQLite file with no options."""
    if not tracking_uri.startswith("sqlite:"):
        return None
    url = sqlalchemy.make_url(tracking_uri)
    if url.query or not url.database or url.database == ":memory:":
        return None
    return Path(url.database)


def is_blank_database(tracking_uri: str) -> bool:
    """Whether the URI names a database that lacks MLflow's tables, or a file that does not exist.

    The API cannot tell, because its client creates the tables when it connects.
    """
    if not tracking_uri.startswith(_DATABASES):
        return False
    if (path := sqlite_file(tracking_uri)) and not path.exists():
        return True
    engine = sqlalchemy.create_engine(tracking_uri, poolclass=sqlalchemy.NullPool)
    return not sqlalchemy.inspect(engine).has_table("experiments")


def create_sqlite_file(path: Path) -> None:
    """Makes an empty MLflow database, which appears whole or not at all.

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


class SqliteTables:
    """MLflow's tables in one SQLite file. Its methods raise `sqlite3.Error`."""

    def __init__(self, path: Path) -> None:
        self._path = path

    @classmethod
    def open(cls, tracking_uri: str) -> "SqliteTables | None":
        """Returns None unless the store is a SQLite file whose tables have the known columns."""
        if (path := sqlite_file(tracking_uri)) is None:
            return None
        tables = cls(path)
        with tables._connect() as database:
            columns = {
                table: {row[1] for row in database.execute(f"PRAGMA table_info({table})")}
                for table in _WRITTEN_COLUMNS | _USED_COLUMNS
            }
        is_known = all(columns[table] == names for table, names in _WRITTEN_COLUMNS.items())
        is_known &= all(columns[table] >= names for table, names in _USED_COLUMNS.items())
        return tables if is_known else None

    def experiments(self, name: str | None = None) -> list[Experiment]:
        """All experiments, the deleted ones too, or the one with this name."""
        experiments = []
        with self._connect() as database:
            for number, *fields, created in database.execute(_READ_EXPERIMENTS, {"name": name}):
                tags = [
                    ExperimentTag(*tag) for tag in database.execute(_READ_EXPERIMENT_TAGS, [number])
                ]
                title, location, stage = fields
                experiments.append(Experiment(str(number), title, location, stage, tags, created))
        return experiments

    def curve(self, mlflow_id: str, metric: str) -> dict[int, float]:
        """A run's values of one metric, by step."""
        with self._connect() as database:
            return dict(database.execute(_READ_CURVE, [mlflow_id, metric]))

    def tagged_runs(self, experiment_id: str, run_id: str = "") -> Iterator[TaggedRun]:
        """The experiment's runs that have not been deleted, oldest first, or those with one id."""
        values = {"experiment": int(experiment_id), "run": run_id, "key": Tag.RUN_ID.value}
        tags_by_run: dict[tuple[str, str], dict[str, str]] = {}
        with self._connect() as database:
            for mlflow_id, status, key, value in database.execute(_READ_TAGS, values):
                tags_by_run.setdefault((mlflow_id, status), {})[key] = value
        return ((*run, tags) for run, tags in tags_by_run.items())

    def move_artifacts(self, experiment_id: str, old_uri: str, new_uri: str) -> None:
        """Changes where an experiment and its runs keep their files, which the API cannot do."""
        values = {"id": int(experiment_id), "old": old_uri, "new": new_uri}
        with self._connect() as database, database:
            database.execute(_MOVE_EXPERIMENT, values)
            database.execute(_MOVE_RUNS, values)

    @staticmethod
    def accepts(messages: Sequence[Message]) -> bool:
        """Whether MLflow would store every name and value just as it is."""
        return all(
            all(map(_is_plain_key, [*message.metrics, *message.params, *message.tags]))
            and all(map(math.isfinite, message.metrics.values()))
            and all(
                len(text) <= _VALUE_CHARACTERS
                for text in [*message.params.values(), *message.tags.values()]
            )
            for message in messages
        )

    def artifact_uri(self, mlflow_id: str) -> str | None:
        """Where the run's files go, or None if the run has been deleted."""
        with self._connect() as database:
            row = database.execute(_FIND_RUN, [mlflow_id]).fetchone()
        return row[0] if row else None

    def write(self, mlflow_id: str, messages: Sequence[Message], mlflow_status: str | None) -> None:
        """Adds the messages in one transaction. With a status, it also ends the run."""
        metrics = [
            (mlflow_id, name, value, message.time, message.step)
            for message in messages
            for name, value in message.metrics.items()
        ]
        params = [(mlflow_id, *pair) for message in messages for pair in message.params.items()]
        tags = [(mlflow_id, *pair) for message in messages for pair in message.tags.items()]
        with self._connect() as database, database:
            database.executemany(_ADD_METRIC, metrics)
            database.executemany(_SET_LATEST, metrics)
            database.executemany(_ADD_PARAM, params)
            database.executemany(_SET_TAG, tags)
            if mlflow_status:
                database.execute(_END_RUN, [mlflow_status, messages[-1].time, mlflow_id])

    def _connect(self) -> closing[sqlite3.Connection]:
        return closing(sqlite3.connect(self._path, timeout=_BUSY_SECONDS))


@cache
def _is_plain_key(key: str) -> bool:
    return len(key) <= _KEY_CHARACTERS and bool(re.fullmatch(r"\w[\w.\- ]*(/\w[\w.\- ]*)*", key))
