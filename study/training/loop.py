"""Runs the training steps between one checkpoint and the next."""

import time
from collections.abc import Generator

from study.core.events import Metrics, Notice, Progress
from study.methods.base import Method
from study.training.data.batches import StackedRows
from study.training.optim.method_optimizers import forbid_other_optimizers
from study.training.step.backends import Eager
from study.training.step.training_step import Step

_PROGRESS_SECONDS = 1.0


class Loop:
    """The training loop. Between checkpoints it never waits for a value from the device.

    Attributes:
        done: The number of steps taken.
    """

    def __init__(self, model: Method, rows: StackedRows, backend: Eager, done: int = 0) -> None:
        self.step = Step(model, rows, done)
        self.done = done
        self._backend = backend
        self._steps: int = model.settings.steps

    def advance(self, stop: int) -> Generator[Progress | Notice, None, dict[int, Metrics]]:
        """Trains up to step `stop`, and yields progress events on the way.

        Returns the mean loss terms of each member that has not diverged.
        """
        while self.done < stop:
            self.train(stop, time.monotonic() + _PROGRESS_SECONDS)
            while self._backend.notices:
                yield Notice(self._backend.notices.pop(0))
            yield Progress(self.done / self._steps)
        return self.step.take_means()

    def train(self, stop: int, deadline: float = float("inf")) -> None:
        """Takes steps up to `stop`, or until `time.monotonic` passes `deadline`."""
        step, backend = self.step, self._backend
        stepped = [
            param for group in step.parameters.values() for param in group if param is not None
        ]
        with backend.context(), forbid_other_optimizers(stepped):
            while self.done < stop and time.monotonic() < deadline:
                step.sampler.stage(self.done)
                backend.run_step(step, self.done)
                self.done += 1
