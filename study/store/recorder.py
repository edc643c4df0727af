"""Records the trials' events in MLflow, without ever making training wait for it."""

import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from study.core.errors import StoreError
from study.core.events import Checkpoint, Event, Outcome
from study.core.records import Manifest, Status
from study.core.runs import Run
from study.core.tasks import announce
from study.core.workspace import Workspace
from study.store import messages
from study.store.errors import store_errors
from study.store.lock import locked
from study.store.outbox import Entry, Message, Outbox
from study.store.writer import ABANDONED, Writer

_DELIVERY_SECONDS = 2.0
_CURVE_SECONDS = 30.0
"""The time between deliveries for a run that is training. Each takes CPU time from trials."""
_PATIENCE_SECONDS = 120.0
_DELIVERIES_PER_COMMIT = 32
"""After a crash, up to this many deliveries are made again, which does no harm."""
_OUTBOX_ADVICE = (
    "Results that it lacks are safe in the outbox; run the study again to deliver them."
)


@dataclass
class _Attempt:
    """An open attempt, its last recorded step, and the time of its next delivery."""

    id: str
    step: int = -1
    due: float = 0.0


class Recorder:
    """Writes everything to the outbox first. A background thread delivers it from there.

    Attributes:
        mixed_code: The ids of the runs that go on from a snapshot which other code made.
    """

    def __init__(self, outbox: Outbox, writer: Writer) -> None:
        self._outbox = outbox
        self.writer = writer
        self._open: dict[str, _Attempt] = {}
        self.mixed_code: set[str] = set()

    def set_manifest(self, manifest: Manifest) -> None:
        self._outbox.set_manifest(manifest)

    def start(self, runs: Sequence[Run], device: str) -> None:
        """Opens an attempt for each run. After a pause or a lost worker, a run keeps its own."""
        new = {
            run.id: (_Attempt(uuid.uuid4().hex), run) for run in runs if run.id not in self._open
        }
        if not new:
            return
        self._outbox.add([self._started(attempt, run, device) for attempt, run in new.values()])
        self._open |= {run_id: attempt for run_id, (attempt, _) in new.items()}

    def _started(self, attempt: _Attempt, run: Run, device: str) -> Message:
        earlier = self.writer.done.get(run.id)
        replaces = earlier.attempt if earlier and earlier.status.is_result else ""
        return messages.started(attempt.id, run, device, replaces, run.id in self.mixed_code)

    def record(self, runs: Sequence[Run], events: Sequence[Event]) -> None:
        """Stores the events of the stack that holds `runs`. A step is recorded only once."""
        batch, files = [], []
        for event in events:
            if isinstance(event, Checkpoint | Outcome):
                run = runs[event.run]
                attempt = self._open[run.id]
                if isinstance(event, Outcome):
                    artifacts = messages.artifacts(event)
                    batch.append(messages.ended(attempt.id, run.id, event, artifacts))
                    files += [(attempt.id, *file) for file in artifacts.items()]
                    del self._open[run.id]
                elif event.step > attempt.step:
                    attempt.step = event.step
                    batch.append(messages.checkpointed(attempt.id, run, event))
        if batch:
            self._outbox.add(batch, files)

    def deliver(self, stop: threading.Event | None = None) -> None:
        """Sends what is in the outbox to MLflow.

        The background thread passes `stop`. Runs that are still training are then sent less often.
        """
        with self._outbox.taking_manifest() as manifest:
            if manifest:
                self.writer.write_manifest(manifest)
        delivered: list[Entry] = []
        try:
            for attempt in self._due_attempts(stop):
                entries = self._outbox.entries(attempt)
                self.writer.write(entries, self._outbox.files(attempt))
                delivered.append(entries[-1])
                if len(delivered) == _DELIVERIES_PER_COMMIT:
                    self._outbox.mark_delivered(*delivered)
                    delivered.clear()
        finally:
            self._outbox.mark_delivered(*delivered)

    def _due_attempts(self, stop: threading.Event | None) -> Iterator[str]:
        training = {attempt.id: attempt for attempt in self._open.copy().values()} if stop else {}
        for attempt in self._outbox.undelivered():
            if stop and stop.is_set():
                return
            if attempt in training:
                if time.monotonic() < training[attempt].due:
                    continue
                training[attempt].due = time.monotonic() + _CURVE_SECONDS
            yield attempt

    def abandon(self) -> None:
        """Marks every open attempt in the outbox as killed. Call it only when nothing trains."""
        last = [self._outbox.entries(attempt)[-1].message for attempt in self._outbox.attempts()]
        killed = Outcome(0, Status.KILLED, note=ABANDONED)
        unended = [message for message in last if message.status == Status.RUNNING]
        self._outbox.add(
            [messages.ended(message.attempt, message.run_id, killed) for message in unended]
        )

    def finish(self, patience: float) -> None:
        """Delivers what is left, and waits up to `patience` seconds for a store that is down."""
        self.abandon()
        deadline = time.monotonic() + patience
        while True:
            try:
                with store_errors(_OUTBOX_ADVICE):
                    return self.deliver()
            except StoreError:
                if time.monotonic() > deadline:
                    raise
                announce("waiting for MLflow, which does not answer")
                time.sleep(_DELIVERY_SECONDS)

    @contextmanager
    def delivering(self) -> Iterator[None]:
        """Delivers in a background thread for the length of the block."""
        stop = threading.Event()

        def keep_delivering() -> None:
            while not stop.wait(_DELIVERY_SECONDS):
                # The messages stay, and the last delivery reports what is wrong.
                with suppress(Exception):
                    self.deliver(stop)

        thread = threading.Thread(target=keep_delivering, name="mlflow-delivery", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()


@contextmanager
def recording(workspace: Workspace, name: str) -> Iterator[Recorder]:
    """Locks the study, repairs what a crashed driver left, and at the end delivers everything."""
    folder = workspace.folder(name)
    with locked(folder):
        outbox = Outbox(folder)
        outbox.create()
        with store_errors():
            recorder = Recorder(outbox, Writer(workspace, name))
            if outbox.attempts():
                recorder.finish(patience=0)
                recorder.writer.refresh()
            recorder.deliver()
            recorder.writer.close_abandoned()
        try:
            with recorder.delivering():
                yield recorder
        except BaseException:
            # The error that stopped the study matters more than a failed delivery.
            with suppress(StoreError):
                recorder.finish(patience=0)
            raise
        recorder.finish(_PATIENCE_SECONDS)
