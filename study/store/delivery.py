"""Takes what is in the outbox to MLflow, and sets aside what MLflow refuses."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from mlflow.entities import Experiment

from study.core.notices import warn_once
from study.core.records import Manifest, Status
from study.core.workspace import Workspace
from study.store.client import manifest_of
from study.store.errors import FAILURES, is_refusal, reason_of
from study.store.local_copy import LocalCopy
from study.store.outbox import MANIFEST, Entry, Outbox, points_of, record_of
from study.store.run_record import RunRecord
from study.store.writer import Writer

_BATCH_FOR_SQLITE, _BATCH_FOR_API = 128, 16
"""After a crash, up to this many deliveries are made again, which does no harm."""


class Delivery:
    """The way from one study's outbox to its store. One thread at a time may use it.

    A refusal concerns one record, so the others go on. An outage raises one of `FAILURES`.

    Attributes:
        manifest: The last one that the store has taken or refused.
    """

    def __init__(self, workspace: Workspace, name: str) -> None:
        self._workspace, self._name = workspace, name
        self._outbox = Outbox(workspace.folder(name))
        self._writer: Writer | None = None
        self._copy: LocalCopy | None = None
        # By run id, the end of the run's first attempt that was refused.
        self._refused: dict[str, Entry] = {}
        self._failed_at: dict[str, float] = {}
        self._has_warned = False
        self.manifest: Manifest | None = None

    @property
    def is_connected(self) -> bool:
        """Whether the store has answered since this start."""
        return self._writer is not None

    @property
    def writer(self) -> Writer:
        """The study's writer, which connects if it has not yet."""
        if self._writer is None:
            self.connect()
        assert self._writer
        return self._writer

    def connect(self) -> tuple[Experiment, list[RunRecord]]:
        """Reads what the store holds, and closes the runs that a crashed driver left open."""
        writer = Writer(self._workspace, self._name)
        experiment, records = writer.read()
        if not self._workspace.tracking_uri.startswith("sqlite:"):
            self._copy = LocalCopy(self._workspace, self._name)
            self._copy.replace(manifest_of(experiment), records)
        with _noting_refusal({}, ""):
            writer.close_abandoned(keep := set(self._outbox.attempts()))
            writer.delete_superseded(keep)
        self._writer = writer
        return experiment, records

    def offer_again(self) -> None:
        """Lets what was set aside be delivered again."""
        if MANIFEST in self._outbox.refusals():
            self.manifest = None
        self._outbox.offer_again()
        self._refused.clear()

    def send_manifest(self, manifest: Manifest) -> None:
        writer, reasons = self.writer, dict[str, str]()
        with _noting_refusal(reasons, MANIFEST):
            writer.write_manifest(manifest)
            if self._copy:
                self._copy.set_manifest(manifest)
        self._set_aside(reasons)
        self.manifest = manifest

    def send(self, is_due: Callable[[str], bool]) -> Iterator[tuple[list[str], int, int]]:
        """Delivers the attempts that are due, in batches, and each run's attempts in order.

        After each batch, it yields the attempts that no longer wait, and how many of all are done.
        """
        writer, run_ids = self.writer, self._outbox.undelivered()
        # One record that keeps failing must not hold up all the others.
        due = sorted(filter(is_due, run_ids), key=lambda a: self._failed_at.get(run_ids[a], 0))
        size = _BATCH_FOR_SQLITE if writer.store.tables else _BATCH_FOR_API
        for start in range(0, len(due), size):
            batch = self._outbox.entries(*due[start : start + size])
            self._send_batch(batch)
            last = [entries[-1].message for entries in batch]
            ended = [message.attempt for message in last if message.status != Status.RUNNING]
            yield ended, start + len(batch), len(due)
        if due:
            self._outbox.shrink()

    def _send_batch(self, batch: Sequence[list[Entry]]) -> None:
        first_tries = [e for e in batch if e[0].message.run_id not in self._refused]
        written = self.writer.write_together(first_tries)
        delivered = [entries for entries in batch if entries[0].message.attempt in written]
        reasons: dict[str, str] = {}
        try:
            for entries in batch:
                if entries[0].message.attempt not in written and self._send_one(entries, reasons):
                    delivered.append(entries)
        finally:
            self._set_aside(reasons)
            self._keep_copies(delivered)
            self._outbox.mark_delivered(*(entries[-1] for entries in delivered))

    def _send_one(self, entries: list[Entry], reasons: dict[str, str]) -> bool:
        """Returns whether the store has taken the attempt. If not, `reasons` may get why."""
        last = entries[-1].message
        refusal: dict[str, str] = {}
        earlier = self._refused.get(last.run_id)
        if earlier and earlier.message.attempt == last.attempt:
            # The outbox could not note the refusal, so the same attempt has come again.
            del self._refused[last.run_id]
            earlier = None
        if earlier and earlier.message.status.is_result:
            refusal[last.attempt] = "it replaces a result that was refused"
        else:
            if earlier:
                # MLflow would delete it now, as it does every attempt without a result.
                self._outbox.mark_delivered(self._refused.pop(last.run_id))
                reasons.pop(earlier.message.attempt, None)
            self._failed_at[last.run_id] = time.monotonic()
            with _noting_refusal(refusal, last.attempt):
                self.writer.write(entries)
            del self._failed_at[last.run_id]
        # An attempt that is still training is offered again with its next curve.
        if refusal and last.status != Status.RUNNING:
            reasons |= refusal
            self._refused.setdefault(last.run_id, Entry(0, False, replace(last, tags={})))
        return not refusal

    def _set_aside(self, reasons: dict[str, str]) -> None:
        if not reasons:
            return
        self._outbox.set_aside(reasons)
        if not self._has_warned:
            self._has_warned = True
            warn_once(
                f"MLflow refuses a record ({next(iter(reasons.values()))}). What it refuses stays "
                "in the outbox and still counts, and the study goes on."
            )

    def _keep_copies(self, delivered: Sequence[Sequence[Entry]]) -> None:
        if self._copy:
            self._copy.add(
                (record_of(entries[0].message, last, mlflow_id), points_of(entries))
                for entries in delivered
                if (last := entries[-1].message).status != Status.RUNNING
                and (mlflow_id := self.writer.mlflow_id(last.attempt))
            )


@contextmanager
def _noting_refusal(reasons: dict[str, str], key: str) -> Iterator[None]:
    """Ends the block at a refusal, and puts its reason under `key`. An outage is raised."""
    try:
        yield
    except FAILURES as error:
        if not is_refusal(error):
            raise
        reasons[key] = reason_of(error)
