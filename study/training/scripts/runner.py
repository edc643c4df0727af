"""Calls a user's training function in a thread, and yields the events that it causes."""

import inspect
import random
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any

import numpy as np
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from study.core.events import Event, Metrics, Outcome, Snapshot
from study.core.heartbeat import beat
from study.core.records import Status
from study.methods.base import CPU
from study.methods.script import Script
from study.training.checkpoints.snapshots import empty_snapshot
from study.training.determinism import repeatable
from study.training.job import Job
from study.training.limits import SaveTimer
from study.training.scripts.reporter import Diverged, Model, Reporter
from study.training.scripts.script_data import ScriptData

_POLL_SECONDS, _STOP_SECONDS = 0.5, 10.0


class _Stopped(BaseException):
    """Ends a function that must pause. `except Exception` lets it pass."""


def run_script(
    method: type[Script], jobs: Sequence[Job], timer: SaveTimer, device: torch.device
) -> Iterator[Event]:
    """Trains one run. The function's state is its own, so a run that pauses starts again later."""
    (job,) = jobs
    call = _Call(method, job, device)
    call.start()
    try:
        while True:
            if call.has_worked:
                call.has_worked = False
                beat()
            with suppress(Empty):
                if isinstance(event := call.events.get(timeout=_POLL_SECONDS), BaseException):
                    break
                yield event
                if isinstance(event, Outcome):
                    return
            if call.events.empty() and timer.must_pause(0, False):
                yield Snapshot(0, 0, empty_snapshot(), paused=True)
                return
        raise event
    finally:
        call.must_stop = True
        call.join(_STOP_SECONDS)


class _Call(Thread):
    """One call of the function. Its last event is an outcome, or the error that ended it.

    Attributes:
        has_worked: Set by each report and each step of an optimiser, which show it has not hung.
        must_stop: Set it to end the call at the next of those.
    """

    def __init__(self, method: type[Script], job: Job, device: torch.device) -> None:
        super().__init__(daemon=True)
        self._method, self._job, self._device = method, job, device
        self.events: SimpleQueue[Event | BaseException] = SimpleQueue()
        self.has_worked = self.must_stop = False

    def run(self) -> None:
        try:
            with repeatable(self._device), register_optimizer_step_post_hook(self._note_work):
                outcome = self._train()
        except Diverged as error:
            self.events.put(Outcome(0, Status.DIVERGED, note=str(error)))
        except SystemExit as error:
            failure = RuntimeError(f"The function called exit({error.code!r}). Let it return.")
            self.events.put(failure.with_traceback(error.__traceback__))
        except BaseException as error:
            self.events.put(error)
        else:
            self.events.put(outcome)

    def _note_work(self, *_: object) -> None:
        self.has_worked = True
        if self.must_stop:
            raise _Stopped

    def _train(self) -> Outcome:
        job = self._job
        _seed_everything(job.seed)
        code = self._method.code
        code.forget()
        with code.running():
            function = code.get()
            takes = inspect.signature(function).parameters
            device = self._device if "device" in takes else CPU
            reporter = Reporter(self._method, job, device, self.events.put)

            def report(
                model: Model | None = None,
                step: int | None = None,
                encode: Model | None = None,
                **values: Any,
            ) -> Metrics:
                self._note_work()
                return reporter.report(model, step, encode, values)

            given = {"data": ScriptData.of(job.data, job.seed), "report": report}
            given |= {k: v for k, v in (("seed", job.seed), ("device", device)) if k in takes}
            # The file's top level may have set a seed of its own.
            _seed_everything(job.seed)
            result = function(**given, **job.settings.model_dump())
            if not reporter.selector.curve:
                if not callable(result):
                    raise ValueError("The function must call report(model), or return the model.")
                report(result)
        outcome = reporter.selector.outcome()
        if "seed" in takes or torch.initial_seed() == job.seed:
            return outcome
        note = (
            "The function sets its own seed, so seeds vary only the data. Give it a seed argument."
        )
        return replace(outcome, note=note)


def _seed_everything(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.manual_seed(seed)
