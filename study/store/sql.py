"""Writes to a run in MLflow's SQLite database with plain SQL.

MLflow's client makes an object of every value, and commits five times to end a run. This writes
the same rows in one transaction. It declines anything unusual, which then goes through the client.
"""

import math
import re
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from functools import cache

from sqlalchemy import make_url

from study.store.outbox import Message

_COLUMNS = {
    "metrics": {"run_uuid", "key", "value", "timestamp", "step", "is_nan"},
    "latest_metrics": {"run_uuid", "key", "value", "timestamp", "step", "is_nan"},
    "params": {"run_uuid", "key", "value"},
    "tags": {"run_uuid", "key", "value"},
}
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
_KEY_CHARACTERS, _VALUE_CHARACTERS = 250, 6000
_BUSY_SECONDS = 20


class DirectRuns:
    """The runs of one SQLite store. Its methods raise `sqlite3.Error`."""

    def __init__(self, path: str) -> None:
        self._path = path

    @classmethod
    def at(cls, tracking_uri: str) -> "DirectRuns | None":
        """None unless the store is a SQLite file whose tables have the columns known here."""
        if not tracking_uri.startswith("sqlite:"):
            return None
        url = make_url(tracking_uri)
        if url.query or not url.database or url.database == ":memory:":
            return None
        runs = cls(url.database)
        with runs._connect() as database:
            columns = {
                table: {row[1] for row in database.execute(f"PRAGMA table_info({table})")}
                for table in _COLUMNS
            }
        return runs if columns == _COLUMNS else None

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
        """Where the run's files go. None if the run has been deleted."""
        with self._connect() as database:
            row = database.execute(_FIND_RUN, [mlflow_id]).fetchone()
        return row[0] if row else None

    def write(self, mlflow_id: str, messages: Sequence[Message], mlflow_status: str | None) -> None:
        """Adds the messages, all or none. With a status, the run ends at the last one's time."""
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
