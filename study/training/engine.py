"""Trains the runs of one stack as one model."""

import time
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import torch
from torch import Tensor

from study.core.data import Dataset
from study.core.events import Checkpoint, Event, Metrics, Outcome, Progress
from study.core.records import Status
from study.core.settings import Settings, TrainingSettings, restarts_of
from study.methods.base import CPU, Member, Method, Stack
from study.training.batches import StackedRows
from study.training.evaluation import Evaluator
from study.training.ledger import Ledger, Weights
from study.training.optimizer import Optimizer

_PROGRESS_SECONDS = 1.0


@dataclass(frozen=True)
class Job:
    """One run, ready to train."""

    settings: Settings
    data: Dataset
    seed: int


def train_stack(
    method: type[Method],
    jobs: Sequence[Job],
    device: torch.device = CPU,
    dtype: torch.dtype = torch.float32,
) -> Iterator[Event]:
    """Trains `jobs` together, and reports as it goes. Each job gets exactly one `Outcome`."""
    settings, shape = jobs[0].settings, jobs[0].data.shape
    if any(job.settings.shared() != settings.shared() or job.data.shape != shape for job in jobs):
        raise ValueError("The runs of a stack need the same shared settings and shape of data.")
    restarts = restarts_of(settings)
    members = [Member(job.settings, job.seed, i) for job in jobs for i in range(restarts)]
    if len(members) > 1 and not method.stackable(settings):
        raise ValueError(f"With these settings {method.__name__} trains as a stack of one.")
    data = [job.data for job in jobs for _ in range(restarts)]
    ranks = shape.domains > 1
    ledgers = [Ledger(i, job.settings, i * restarts, ranks) for i, job in enumerate(jobs)]

    stack = Stack(members, shape, device, dtype)
    with stack.global_seed():
        model = method(settings, stack).to(device, dtype)
        for member, each in enumerate(data):
            model.prepare(member, each.train.first(model.domains_seen))
        rows = StackedRows([each.train for each in data], stack)
        evaluate = Evaluator(model, data, rows)
        loop = Loop(model, rows) if isinstance(settings, TrainingSettings) else None
        alive = list(range(stack.size))
        for step in loop.checkpoints() if loop else [0]:
            terms: dict[int, Metrics] = {member: {} for member in alive}
            if loop:
                terms = yield from loop.advance(step)
            evaluations = evaluate([member for member in alive if member in terms])
            alive = list(evaluations)
            for ledger in list(ledgers):
                metrics = ledger.record(step, evaluations, terms, lambda i: _weights(model, i))
                if metrics is None:
                    ledgers.remove(ledger)
                    yield Outcome(ledger.run, Status.DIVERGED, note=f"Not finite by step {step}.")
                else:
                    yield Checkpoint(ledger.run, step, metrics)
            if not ledgers:
                break
    for ledger in ledgers:
        yield ledger.outcome()


class Loop:
    """The gradient steps. Between checkpoints it never waits for a value from the device."""

    def __init__(self, model: Method, rows: StackedRows) -> None:
        self._model = model
        self._settings: TrainingSettings = model.settings
        self._batches = rows.batches(self._settings.batch_size, model.uses_target)
        self._optimizer = Optimizer(
            [parameter for parameter in model.parameters() if parameter.requires_grad],
            self._settings,
            model.stack.per_run("lr"),
            model.stack.per_run("weight_decay"),
        )
        self.step = 0

    def checkpoints(self) -> list[int]:
        steps, count = self._settings.steps, self._settings.checkpoints
        return sorted({-(-steps * i // count) for i in range(1, count + 1)})

    def advance(self, stop: int) -> Generator[Progress, None, dict[int, Metrics]]:
        """Trains up to step `stop`. Returns the mean loss terms of each member that is finite."""
        steps, reported = stop - self.step, time.monotonic()
        total: Tensor | float = 0.0
        for batch in islice(self._batches, steps):
            terms = self._model.loss(batch)
            self._optimizer.step(terms["loss"])
            total = total + torch.stack([term.detach().view(-1) for term in terms.values()], dim=1)
            if time.monotonic() - reported > _PROGRESS_SECONDS:
                yield Progress(batch.step / self._settings.steps)
                reported = time.monotonic()
        self.step = stop
        yield Progress(stop / self._settings.steps)
        means = torch.as_tensor(total) / steps
        finite = (means.isfinite().all(1) & self._optimizer.finite()).tolist()
        return {
            member: dict(zip(terms, values, strict=True))
            for member, values in enumerate(means.tolist())
            if finite[member]
        }


def _weights(model: Method, member: int) -> Weights:
    """A copy of one member's parameters and buffers, as a stack of one."""
    stacked = model.stackable(model.settings)
    return {
        name: (values[member : member + 1] if stacked else values).to(
            CPU, memory_format=torch.contiguous_format, copy=True
        )
        for name, values in model.state_dict().items()
    }
