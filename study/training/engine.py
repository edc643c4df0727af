"""Trains the runs of one stack as one model."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace

import torch

from study.core.data import Dataset
from study.core.events import Checkpoint, Event, Metrics, Outcome, Snapshot
from study.core.records import GENERATOR, Status
from study.core.settings import Settings, TrainingSettings, restarts_of
from study.core.snapshots import Start, start_of
from study.methods.base import CPU, Member, Method, Stack, may_stack, without_run_dimension
from study.training.checkpoints.selector import CheckpointSelector
from study.training.checkpoints.snapshots import restore, take_snapshot
from study.training.checkpoints.weights import HostWeights
from study.training.data.batches import StackedRows
from study.training.determinism import repeatable
from study.training.evaluation.evaluator import Evaluator
from study.training.images.finetuning import FineTuned
from study.training.loop import Loop
from study.training.shared_settings import shared_settings
from study.training.step.backends import BackendName, make_backend


@dataclass(frozen=True)
class Job:
    """Describes one run to train, either from the start or from a snapshot.

    Attributes:
        generator: The version of the random generator. A snapshot's version overrides it.
    """

    settings: Settings
    data: Dataset
    seed: int
    snapshot: bytes | None = None
    generator: int = GENERATOR

    @property
    def start(self) -> Start:
        """The step at which training begins, and the version of the random generator."""
        return start_of(self.snapshot) if self.snapshot else Start(0, self.generator)


@dataclass(frozen=True)
class Limits:
    """Says when training pauses or saves. The limits are checked only at checkpoints.

    Attributes:
        step: The runs pause once they have taken this many steps.
        seconds: The runs pause once they have trained for this long.
        save_seconds: The runs save a snapshot and continue if their last one is older than this.
    """

    step: float = math.inf
    seconds: float = math.inf
    save_seconds: float = math.inf


def train_stack(
    method: type[Method],
    jobs: Sequence[Job],
    device: torch.device = CPU,
    dtype: torch.dtype = torch.float32,
    limits: Limits = Limits(),
    backend: BackendName | None = None,
) -> Iterator[Event]:
    """Trains `jobs` together as one model, and yields events that report the progress.

    Each job ends with one `Outcome` or one paused `Snapshot`. A job that resumes from a snapshot
    first reports its earlier checkpoints again. The default `backend` is the fastest one for the
    device.
    """
    started = last_saved = time.monotonic()
    settings, (first_step, generator) = jobs[0].settings, jobs[0].start
    restarts = restarts_of(settings)
    members = [Member(job.settings, job.seed, i) for job in jobs for i in range(restarts)]
    stack = Stack(members, jobs[0].data.shape, device, dtype, generator)
    _check_stackable(method, jobs, stack)
    data = [job.data for job in jobs for _ in range(restarts)]
    selectors = [
        CheckpointSelector(i, job.settings, i * restarts, job.data) for i, job in enumerate(jobs)
    ]

    with repeatable(device), stack.global_seed(), ExitStack() as exits:
        model = prepared(method(shared_settings([job.settings for job in jobs]), stack), data)
        if isinstance(model.front, FineTuned):
            exits.enter_context(closing(model.front))
        rows = StackedRows([dataset.train for dataset in data], stack, model.front)
        evaluate = Evaluator(model, data, rows)
        has_loop = isinstance(settings, TrainingSettings)
        runner = make_backend(backend, device, dtype)
        loop = Loop(model, rows, runner, first_step) if has_loop else None
        alive = list(range(stack.size))
        if loop and first_step:
            alive = restore(model, loop, selectors, [job.snapshot or b"" for job in jobs])
            for selector in selectors:
                yield from (
                    Checkpoint(selector.run, int(point["step"]), point) for point in selector.curve
                )

        steps = settings.checkpoint_steps() if isinstance(settings, TrainingSettings) else [0]
        for step in steps[sum(0 < checkpoint <= first_step for checkpoint in steps) :]:
            loss_terms: dict[int, Metrics] = {member: {} for member in alive}
            if loop:
                now = time.monotonic()
                pause = loop.done >= limits.step or now - started > limits.seconds
                if loop.done and (pause or now - last_saved > limits.save_seconds):
                    weights_of = HostWeights(model)
                    for selector in selectors:
                        content = take_snapshot(loop, selector, alive, weights_of)
                        yield Snapshot(selector.run, loop.done, content, pause)
                    if pause:
                        return
                    last_saved = time.monotonic()
                loss_terms = yield from loop.advance(step)
            with runner.context():
                evaluations = evaluate([member for member in alive if member in loss_terms])
            alive, weights_of = list(evaluations), HostWeights(model)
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
        yield replace(selector.outcome(), generator=generator)


def _check_stackable(method: type[Method], jobs: Sequence[Job], stack: Stack) -> None:
    if len({(job.settings.shared(), job.data.shape, job.start) for job in jobs}) > 1:
        raise ValueError("The runs of a stack need the same shared settings, data shape and start.")
    if stack.size > 1 and not may_stack(method, jobs[0].settings, stack.shape):
        raise ValueError(f"With these settings {method.__name__} trains as a stack of one.")


def prepared(model: Method, data: Sequence[Dataset]) -> Method:
    """Adds any backbone, moves the model to its device, and prepares it for the first step."""
    if model.stack.size > 1 and (name := without_run_dimension(model)):
        raise ValueError(
            f"{name} has no first dimension for the {model.stack.size} runs of the stack, so the "
            "method cannot stack. Make it with study.plugins.mlp, or return False from stackable."
        )
    if images := data[0].images:
        model.front = FineTuned(images, model)
    model.to(model.stack.device, model.stack.dtype)
    for member, dataset in enumerate(data):
        model.prepare(member, dataset.train.first(model.domains_seen))
    return model
