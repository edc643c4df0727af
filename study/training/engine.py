"""Trains the runs of one stack as one model."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import torch

from study.core.data import Dataset
from study.core.events import Checkpoint, Event, Metrics, Outcome, Snapshot
from study.core.records import Status
from study.core.settings import Settings, TrainingSettings, restarts_of
from study.methods.base import CPU, Member, Method, Stack, may_stack
from study.training.batches import StackedRows
from study.training.evaluation import Evaluator
from study.training.finetuning import FineTuned
from study.training.ledger import Ledger
from study.training.loop import Loop
from study.training.snapshots import restore, step_of, take_snapshot, weights_of


@dataclass(frozen=True)
class Job:
    """One run, ready to train from the start or from a snapshot."""

    settings: Settings
    data: Dataset
    seed: int
    snapshot: bytes | None = None


@dataclass(frozen=True)
class Limits:
    """At a checkpoint, runs pause once `step` or `seconds` is reached. They are also saved there
    if they have not been for `save_seconds`."""

    step: float = math.inf
    seconds: float = math.inf
    save_seconds: float = math.inf


def train_stack(
    method: type[Method],
    jobs: Sequence[Job],
    device: torch.device = CPU,
    dtype: torch.dtype = torch.float32,
    limits: Limits = Limits(),
) -> Iterator[Event]:
    """Trains `jobs` together, and reports as it goes.

    Each job ends with one `Outcome` or one paused `Snapshot`. One that goes on from a snapshot
    first reports its earlier checkpoints again.
    """
    started = saved = time.monotonic()
    settings, first_step = jobs[0].settings, step_of(jobs[0].snapshot)
    restarts = restarts_of(settings)
    members = [Member(job.settings, job.seed, i) for job in jobs for i in range(restarts)]
    stack = Stack(members, jobs[0].data.shape, device, dtype)
    _check(method, jobs, stack)
    data = [job.data for job in jobs for _ in range(restarts)]
    ledgers = [Ledger(i, job.settings, i * restarts, job.data) for i, job in enumerate(jobs)]

    with stack.global_seed():
        model = _prepared(method(settings, stack), data)
        rows = StackedRows([each.train for each in data], stack, model.front)
        evaluate = Evaluator(model, data, rows)
        loop = Loop(model, rows, first_step) if isinstance(settings, TrainingSettings) else None
        alive = list(range(stack.size))
        if loop and first_step:
            alive = restore(model, loop, ledgers, [job.snapshot or b"" for job in jobs])
            for ledger in ledgers:
                yield from (
                    Checkpoint(ledger.run, int(each["step"]), each) for each in ledger.curve
                )

        steps = settings.checkpoint_steps() if isinstance(settings, TrainingSettings) else [0]
        for step in steps[sum(0 < each <= first_step for each in steps) :]:
            terms: dict[int, Metrics] = {member: {} for member in alive}
            if loop:
                now = time.monotonic()
                pause = loop.step >= limits.step or now - started > limits.seconds
                if loop.step and (pause or now - saved > limits.save_seconds):
                    for ledger in ledgers:
                        content = take_snapshot(model, loop, ledger, alive)
                        yield Snapshot(ledger.run, loop.step, content, pause)
                    if pause:
                        return
                    saved = time.monotonic()
                terms = yield from loop.advance(step)
            evaluations = evaluate([member for member in alive if member in terms])
            alive = list(evaluations)
            for ledger in list(ledgers):
                metrics = ledger.record(step, evaluations, terms, partial(weights_of, model))
                if metrics is None:
                    ledgers.remove(ledger)
                    yield Outcome(ledger.run, Status.DIVERGED, note=f"Not finite by step {step}.")
                else:
                    yield Checkpoint(ledger.run, step, metrics)
            if not ledgers:
                break
    for ledger in ledgers:
        yield ledger.outcome()


def _check(method: type[Method], jobs: Sequence[Job], stack: Stack) -> None:
    if len({(job.settings.shared(), job.data.shape, step_of(job.snapshot)) for job in jobs}) > 1:
        raise ValueError("The runs of a stack need the same shared settings, data shape and step.")
    if stack.size > 1 and not may_stack(method, jobs[0].settings, stack.shape):
        raise ValueError(f"With these settings {method.__name__} trains as a stack of one.")


def _prepared(model: Method, data: Sequence[Dataset]) -> Method:
    if images := data[0].images:
        model.front = FineTuned(images, model)
    model.to(model.stack.device, model.stack.dtype)
    for member, each in enumerate(data):
        model.prepare(member, each.train.first(model.domains_seen))
    return model
