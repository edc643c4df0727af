"""Messages on their way to MLflow, kept on disk so that a crash or an outage loses none."""

import json
import sqlite3
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from study.core.errors import StoreError
from study.core.notices import warn_once
from study.core.records import FORMAT, Manifest, Status, Tag, check_format
from study.store.run_record import RunRecord

_PART_BYTES = 2**28
"""SQLite takes no value over 1 GB, so a larger file is stored in several rows."""
_SCHEMA = f"""
PRAGMA auto_vacuum = FULL;
CREATE TABLE IF NOT EXISTS messages (
    id INTEGER PRIMARY KEY AUTOINCREMENT, attempt TEXT NOT NULL, run_id TEXT NOT NULL,
    body TEXT NOT NULL, delivered INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE IF NOT EXISTS files (attempt TEXT NOT NULL, name TEXT NOT NULL, content BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS manifests (id INTEGER PRIMARY KEY AUTOINCREMENT, body TEXT NOT NULL);
CREATE INDEX IF NOT EXISTS messages_by_attempt ON messages (attempt);
CREATE INDEX IF NOT EXISTS files_by_attempt ON files (attempt);
PRAGMA user_version = {FORMAT};
"""


@dataclass(frozen=True)
class Message:
    """What to add to the MLflow run of one attempt at a run.

    Attributes:
        time: Milliseconds since the epoch. Metrics carry it, so delivering twice adds none.
    """

    attempt: str
    run_id: str
    time: int
    step: int = 0
    metrics: dict[str, float] = field(default_factory=dict)
    params: dict[str, str] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)
    status: Status = Status.RUNNING


@dataclass(frozen=True)
class Entry:
    """A message in the outbox, and whether MLflow has it already."""

    id: int
    delivered: bool
    message: Message


class Outbox:
    """A SQLite queue of messages and files, in the study's folder.

    An attempt's messages all stay until its last one is delivered. If the study then goes on with
    another store, that store still gets the whole run.
    """

    def __init__(self, folder: Path) -> None:
        self._path = folder / "outbox.db"

    def is_damaged(self) -> bool:
        """Whether the file is there, but SQLite finds it truncated or corrupt."""
        if not self._path.exists():
            return False
        try:
            with closing(sqlite3.connect(self._path, timeout=60)) as database:
                return bool(database.execute("PRAGMA quick_check(1)").fetchone() != ("ok",))
        except sqlite3.DatabaseError as error:
            return error.sqlite_errorname.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB"))

    def create(self) -> None:
        """Makes the outbox if there is none. A damaged one is set aside first."""
        if self.is_damaged():
            aside = self._path.replace(self._path.with_suffix(f".damaged-{time.time_ns()}"))
            warn_once(
                f"The outbox was damaged, and has been moved to {aside}. Any results in it that "
                "had not reached MLflow are trained again."
            )
        with self._transaction() as database:
            database.executescript(_SCHEMA)

    def add(
        self, messages: Sequence[Message], files: Sequence[tuple[str, str, bytes]] = ()
    ) -> None:
        """Stores messages, and files as (attempt, name, content), all or none."""
        rows = [
            (message.attempt, message.run_id, json.dumps(vars(message))) for message in messages
        ]
        parts = (
            (attempt, name, memoryview(content)[start : start + _PART_BYTES])
            for attempt, name, content in files
            for start in range(0, max(1, len(content)), _PART_BYTES)
        )
        with self._transaction() as database:
            database.executemany("INSERT INTO files VALUES (?, ?, ?)", parts)
            database.executemany(
                "INSERT INTO messages (attempt, run_id, body) VALUES (?, ?, ?)", rows
            )

    def set_manifest(self, manifest: Manifest) -> None:
        with self._transaction() as database:
            database.execute("DELETE FROM manifests")
            database.execute(
                "INSERT INTO manifests (body) VALUES (?)", [manifest.model_dump_json()]
            )

    @contextmanager
    def taking_manifest(self) -> Iterator[Manifest | None]:
        """Yields the waiting manifest, if any, and removes it unless the block raises."""
        rows = self._query("SELECT id, body FROM manifests")
        yield Manifest.model_validate_json(rows[0][1]) if rows else None
        with self._transaction() as database:
            database.executemany("DELETE FROM manifests WHERE id = ?", [row[:1] for row in rows])

    def attempts(self) -> list[str]:
        """The attempts that have messages here, oldest first."""
        query = "SELECT attempt FROM messages GROUP BY attempt ORDER BY MIN(id)"
        return [attempt for (attempt,) in self._query(query)]

    def undelivered(self) -> list[str]:
        """The attempts that have messages which MLflow lacks, oldest first."""
        query = "SELECT attempt FROM messages WHERE NOT delivered GROUP BY attempt ORDER BY MIN(id)"
        return [attempt for (attempt,) in self._query(query)]

    def entries(self, attempt: str) -> list[Entry]:
        query = "SELECT id, delivered, body FROM messages WHERE attempt = ? ORDER BY id"
        return [
            Entry(i, bool(done), _message(body)) for i, done, body in self._query(query, attempt)
        ]

    def files(self, attempt: str) -> dict[str, bytes]:
        parts = defaultdict(list)
        query = "SELECT name, content FROM files WHERE attempt = ? ORDER BY rowid"
        for name, content in self._query(query, attempt):
            parts[name].append(content)
        return {name: b"".join(contents) for name, contents in parts.items()}

    def waiting_manifest(self) -> Manifest | None:
        """The manifest that has not reached MLflow, if there is one."""
        rows = self._query("SELECT body FROM manifests") if self._exists() else []
        return Manifest.model_validate_json(rows[0][0]) if rows else None

    def ended_runs(self) -> list[RunRecord]:
        """The attempts that have ended and not reached MLflow. They have no MLflow id yet."""
        records = []
        for attempt in self.attempts() if self._exists() else ():
            messages = [entry.message for entry in self.entries(attempt)]
            if (status := messages[-1].status) != Status.RUNNING:
                tags = {key: value for message in messages for key, value in message.tags.items()}
                records.append(RunRecord("", False, tags | {Tag.STATUS.value: status.value}))
        return records

    def mark_delivered(self, *entries: Entry) -> None:
        """Notes that MLflow has each attempt up to its entry, and removes those that ended."""
        with self._transaction() as database:
            for entry in entries:
                attempt = entry.message.attempt
                if entry.message.status == Status.RUNNING:
                    update = "UPDATE messages SET delivered = 1 WHERE attempt = ? AND id <= ?"
                    database.execute(update, (attempt, entry.id))
                else:
                    database.execute("DELETE FROM messages WHERE attempt = ?", (attempt,))
                    database.execute("DELETE FROM files WHERE attempt = ?", (attempt,))

    def _exists(self) -> bool:
        return self._path.exists() and bool(self._query("SELECT 1 FROM sqlite_master"))

    def _query(self, query: str, *values: str) -> list[Any]:
        with self._transaction() as database:
            return database.execute(query, values).fetchall()

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self._path, timeout=60)) as database, database:
                check_format(database.execute("PRAGMA user_version").fetchone()[0], str(self._path))
                yield database
        except sqlite3.Error as error:
            raise StoreError(f"The outbox {self._path} cannot be used: {error}.") from error


def _message(body: str) -> Message:
    values = json.loads(body)
    return Message(**values | {"status": Status(values["status"])})
