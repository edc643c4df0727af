"""Trains the runs of one stack as one model."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from study.core.events import Checkpoint, Event, Metrics, Outcome, Progress, Snapshot
from study.core.records import Status
from study.core.settings import TrainingSettings, restarts_of
from study.methods.base import (
    CPU,
    Member,
    Method,
    Stack,
    may_stack,
)
from study.methods.padding import padded_key
from study.methods.script import Script
from study.training.checkpoints.selector import CheckpointSelector
from study.training.determinism import repeatably
from study.training.images.finetuning import ImageFront
from study.training.job import Job
from study.training.leave_one_out import left_out_scores
from study.training.limits import NO_LIMITS, Limits, SaveTimer
from study.training.loop import Loop
from study.training.models import StackModels, prepared
from study.training.scripts.runner import run_script
from study.training.snapshots import empty_snapshot, restore, take_snapshots
from study.training.step.backends import BackendName, Eager, make_backend

__all__ = ["Job", "Limits", "prepared", "train_stack"]


def train_stack(
    method: type[Method],
    jobs: Sequence[Job],
    device: torch.device = CPU,
    dtype: torch.dtype = torch.float32,
    limits: Limits = NO_LIMITS,
    backend: BackendName | Eager | None = None,
) -> Iterator[Event]:
    """Trains `jobs` together as one model, and yields events that report the progress.

    Each job ends with one `Outcome` or one paused `Snapshot`. A job that resumes from a snapshot
    first reports its earlier checkpoints again. The default `backend` is the fastest one for the
    device.
    """
    timer, folds = SaveTimer(limits), jobs[0].data.shape.folds
    train = partial(_train_repeatably, method, device=device, dtype=dtype, backend=backend)
    if issubclass(method, Script):
        train = partial(run_script, method, device=device)
    runs = list(range(len(jobs)))
    if folds and not jobs[0].start:
        pausing = SaveTimer(Limits(is_asked_to_pause=lambda: timer.must_pause(0, False)))
        left_out = yield from left_out_scores(jobs, partial(train, timer=pausing))
        if left_out is None:
            yield from (Snapshot(run, 0, empty_snapshot(), paused=True) for run in runs)
            return
        for run in [run for run in runs if left_out[run] is None]:
            runs.remove(run)
            yield Outcome(run, Status.DIVERGED, note="Not finite without one of the sources.")
        jobs = [replace(jobs[run], left_out=tuple(left_out[run] or ())) for run in runs]
    for event in train(jobs, timer=timer) if jobs else ():
        if isinstance(event, Progress):
            yield Progress((folds + event.fraction) / (folds + 1))
        elif isinstance(event, Checkpoint | Outcome | Snapshot) and runs[event.run] != event.run:
            yield replace(event, run=runs[event.run])
        else:
            yield event


def _train_repeatably(
    method: type[Method], jobs: Sequence[Job], device: torch.device, **options: Any
) -> Iterator[Event]:
    train = partial(_train_together, method, jobs, device=device, **options)
    return repeatably(train, device, method.__name__)


def _train_together(
    method: type[Method],
    jobs: Sequence[Job],
    timer: SaveTimer,
    device: torch.device,
    dtype: torch.dtype,
    backend: BackendName | Eager | None,
) -> Iterator[Event]:
    settings, first_step = jobs[0].settings, jobs[0].start
    restarts = restarts_of(settings)
    members = [Member(job.settings, job.seed, i) for job in jobs for i in range(restarts)]
    shape = max((job.data.shape for job in jobs), key=lambda shape: shape.domains)
    stack = Stack(members, shape, device, dtype)
    _check_stackable(method, jobs, stack)
    data = [job.data for job in jobs for _ in range(restarts)]
    selectors = [
        CheckpointSelector(i, job.settings, i * restarts, job.data) for i, job in enumerate(jobs)
    ]
    for selector, job in zip(selectors, jobs, strict=True):
        selector.left_out = list(job.left_out)

    with stack.global_seed(), ExitStack() as exits:
        models = StackModels(method, stack, data)
        if isinstance(front := models.trained.front, ImageFront):
            exits.enter_context(closing(front))
        has_loop = isinstance(settings, TrainingSettings)
        runner = make_backend(backend, device, dtype)
        loop = Loop(models.trained, models.rows, runner, first_step) if has_loop else None
        alive = list(range(stack.size))
        if loop and first_step:
            alive = restore(models, loop, selectors, [job.snapshot or b"" for job in jobs])
            for selector in selectors:
                yield from (
                    Checkpoint(selector.run, int(point["step"]), point) for point in selector.curve
                )

        steps = settings.checkpoint_steps() if isinstance(settings, TrainingSettings) else [0]
        for step in steps[sum(0 < checkpoint <= first_step for checkpoint in steps) :]:
            loss_terms: dict[int, Metrics] = {member: {} for member in alive}
            if loop:
                if not (yield from _train_to(step, models, loop, timer, selectors, alive)):
                    return
                loss_terms = loop.step.take_means()
            with runner.context():
                evaluations = models.evaluate([member for member in alive if member in loss_terms])
            alive, weights_of = list(evaluations), models.weights()
            for selector in list(selectors):
                metrics = selector.record(step, evaluations, loss_terms, weights_of)
                if metrics is None:
                    selectors.remove(selector)
                    yield Outcome(selector.run, Status.DIVERGED, note=f"Not finite by step {step}.")
                else:
                    yield Checkpoint(selector.run, step, metrics)
            if not selectors:
                break
        for selector in selectors:
            yield selector.outcome()


def _train_to(
    checkpoint: int,
    models: StackModels,
    loop: Loop,
    timer: SaveTimer,
    selectors: Sequence[CheckpointSelector],
    alive: Sequence[int],
) -> Generator[Event, None, bool]:
    """Trains up to the step `checkpoint`, and saves on the way. Returns False if it paused."""
    settings = loop.step.model.settings
    while loop.done < checkpoint:
        pause = timer.must_pause(loop.done, loop.done in settings.checkpoint_steps())
        if loop.done and (pause or timer.must_save()):
            size = 0
            for selector, content in take_snapshots(models, loop, selectors, alive):
                size += len(content)
                yield Snapshot(selector.run, loop.done, content, pause)
            if pause:
                return False
            timer.saved(size)
        yield from loop.advance(checkpoint)
        yield Progress(loop.done / settings.steps)
    return True


def _check_stackable(method: type[Method], jobs: Sequence[Job], stack: Stack) -> None:
    if len({(padded_key(method, job.settings, job.data.shape), job.start) for job in jobs}) > 1:
        raise ValueError("The runs of a stack need the same shared settings, data shape and start.")
    if stack.size > 1 and not may_stack(method, jobs[0].settings, stack.shape):
        raise ValueError(f"With these settings {method.__name__} trains as a stack of one.")
