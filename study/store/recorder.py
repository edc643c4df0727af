"""Takes events from the trials, and gets them to MLflow without ever holding training up."""

import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from filelock import FileLock, Timeout

from study.core.errors import StoreError
from study.core.events import Checkpoint, Event, Outcome
from study.core.records import Manifest, Status
from study.core.runs import Run
from study.core.tasks import announce
from study.core.workspace import Workspace
from study.store import messages
from study.store.outbox import Entry, Outbox
from study.store.reader import store_errors
from study.store.writer import ABANDONED, Writer

_DELIVERY_SECONDS = 2.0
_CURVE_SECONDS = 30.0
"""Between two deliveries for a run that is training. Each takes CPU time from the trials."""
_PATIENCE_SECONDS = 120.0
_MOST_UNMARKED = 32
"""Deliveries that share one commit to the outbox. After a crash they are harmlessly made again."""
_KEPT = "Results that it lacks are safe in the outbox; run the study again to deliver them."


@dataclass
class _Attempt:
    id: str
    step: int = -1
    due: float = 0.0


class Recorder:
    """Everything goes to the outbox first. A thread delivers from there."""

    def __init__(self, outbox: Outbox, writer: Writer) -> None:
        self._outbox = outbox
        self.writer = writer
        self._open: dict[str, _Attempt] = {}

    def set_manifest(self, manifest: Manifest) -> None:
        self._outbox.set_manifest(manifest)

    def start(self, runs: Sequence[Run], device: str) -> None:
        """A run that is open already, as after a pause or a lost worker, goes on in its attempt."""
        new = {
            run.id: (_Attempt(uuid.uuid4().hex), run) for run in runs if run.id not in self._open
        }
        if not new:
            return
        self._outbox.add([messages.started(each.id, run, device) for each, run in new.values()])
        self._open |= {run_id: attempt for run_id, (attempt, _) in new.items()}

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
        """With `stop` it is a round in the background, in which runs that are training may wait."""
        with self._outbox.taking_manifest() as manifest:
            if manifest:
                self.writer.write_manifest(manifest)
        delivered: list[Entry] = []
        try:
            for attempt in self._due_attempts(stop):
                entries = self._outbox.entries(attempt)
                self.writer.write(entries, self._outbox.files(attempt))
                delivered.append(entries[-1])
                if len(delivered) == _MOST_UNMARKED:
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
        """Ends every attempt in the outbox that has not ended. None may still be training."""
        last = [self._outbox.entries(attempt)[-1].message for attempt in self._outbox.attempts()]
        killed = Outcome(0, Status.KILLED, note=ABANDONED)
        open_ones = [each for each in last if each.status == Status.RUNNING]
        self._outbox.add([messages.ended(each.attempt, each.run_id, killed) for each in open_ones])

    def finish(self, patience: float) -> None:
        """Delivers what is left, and waits up to `patience` seconds for a store that is down."""
        self.abandon()
        deadline = time.monotonic() + patience
        while True:
            try:
                with store_errors(_KEPT):
                    return self.deliver()
            except StoreError:
                if time.monotonic() > deadline:
                    raise
                announce("waiting for MLflow, which does not answer")
                time.sleep(_DELIVERY_SECONDS)

    @contextmanager
    def delivering(self) -> Iterator[None]:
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
    """Locks the study, repairs what a dead driver left, and at the end delivers everything."""
    folder = workspace.folder(name)
    with ExitStack() as exits:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            exits.enter_context(FileLock(folder / "driver.lock", timeout=0))
        except Timeout as error:
            raise StoreError(
                f"{name} is being run by another process. Wait for it, or stop it first."
            ) from error
        except OSError as error:
            raise StoreError(f"{folder} cannot be written: {error.strerror}.") from error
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
            # What stopped the study says more than what the store then lacks.
            with suppress(StoreError):
                recorder.finish(patience=0)
            raise
        recorder.finish(_PATIENCE_SECONDS)
