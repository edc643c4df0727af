"""Takes events from the trials, and gets them to MLflow without ever holding training up."""

import threading
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from filelock import FileLock, Timeout

from study.core.errors import StoreError
from study.core.events import Checkpoint, Event, Outcome
from study.core.records import Manifest, Status
from study.core.runs import Run
from study.core.workspace import Workspace
from study.tracking import messages
from study.tracking.outbox import Outbox
from study.tracking.writer import ABANDONED, Writer
from study_analysis.store import find_recorded, store_errors

_DELIVERY_SECONDS = 5.0


class Recorder:
    """Everything goes to the outbox first. A thread delivers from there."""

    def __init__(self, outbox: Outbox, writer: Writer) -> None:
        self._outbox = outbox
        self._writer = writer
        self._attempts: dict[str, str] = {}

    def results(self) -> set[str]:
        return self._writer.results()

    def start(self, runs: Sequence[Run], device: str) -> None:
        attempts = {run.id: uuid.uuid4().hex for run in runs}
        self._outbox.add([messages.started(attempts[run.id], run, device) for run in runs])
        self._attempts |= attempts

    def record(self, runs: Sequence[Run], events: Sequence[Event]) -> None:
        """Stores the events of the stack that holds `runs`."""
        batch, files = [], []
        for event in events:
            if isinstance(event, Checkpoint):
                run = runs[event.run]
                batch.append(messages.checkpointed(self._attempts[run.id], run, event))
            elif isinstance(event, Outcome):
                attempt = self._attempts[runs[event.run].id]
                batch.append(messages.ended(attempt, runs[event.run].id, event))
                files += [(attempt, f"{i}.safetensors", each) for i, each in event.weights.items()]
        if batch:
            self._outbox.add(batch, files)
        for message in batch:
            if message.status != Status.RUNNING:
                del self._attempts[message.run_id]

    def deliver(self) -> None:
        for attempt in self._outbox.attempts():
            entries = self._outbox.entries(attempt)
            if not entries[-1].delivered:
                self._writer.write(entries, self._outbox.files(attempt))
                self._outbox.mark_delivered(entries[-1])

    def abandon(self) -> None:
        """Ends every attempt in the outbox that has not ended. None may still be training."""
        last = [self._outbox.entries(attempt)[-1].message for attempt in self._outbox.attempts()]
        killed = Outcome(0, Status.KILLED, note=ABANDONED)
        open_ones = [each for each in last if each.status == Status.RUNNING]
        self._outbox.add([messages.ended(each.attempt, each.run_id, killed) for each in open_ones])

    @contextmanager
    def delivering(self) -> Iterator[None]:
        stop = threading.Event()

        def keep_delivering() -> None:
            while not stop.wait(_DELIVERY_SECONDS):
                try:
                    self.deliver()
                except Exception:
                    continue  # The messages stay, and the last delivery reports what is wrong.

        thread = threading.Thread(target=keep_delivering, name="mlflow-delivery", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()


def known_results(workspace: Workspace, name: str) -> set[str]:
    """The ids of the runs that need no more training, found without writing anything."""
    waiting = Outbox(workspace.folder(name)).results()
    recorded = find_recorded(workspace, name)
    records = recorded.records.values() if recorded else ()
    return waiting | {record.run_id for record in records if record.status.is_result}


@contextmanager
def recording(workspace: Workspace, manifest: Manifest) -> Iterator[Recorder]:
    """Locks the study, repairs what a dead driver left, and at the end delivers everything."""
    folder = workspace.folder(manifest.name)
    kept = "Results that it lacks are safe in the outbox; run the study again to deliver them."
    with ExitStack() as exits:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            exits.enter_context(FileLock(folder / "driver.lock", timeout=0))
        except Timeout as error:
            raise StoreError(f"{manifest.name} is being run by another process.") from error
        except OSError as error:
            raise StoreError(f"{folder} cannot be written: {error.strerror}.") from error
        outbox = Outbox(folder)
        outbox.create()
        with store_errors():
            writer = Writer(workspace, manifest.name)
            recorder = Recorder(outbox, writer)
            recorder.abandon()
            recorder.deliver()
            writer.close_abandoned()
            writer.write_manifest(manifest)
        try:
            with recorder.delivering():
                yield recorder
        finally:
            with store_errors(kept):
                recorder.abandon()
                recorder.deliver()
