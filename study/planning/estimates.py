"""Estimates the time, memory and disk that the work left in a study needs.

The constants were fitted on one core of a server processor; `benchmarks/speed/estimates.py`
compares the estimates with measurements. No GPU has been measured, so times are for CPU cores.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from study.core.settings import TrainingSettings
from study.core.words import duration, size
from study.planning.allocation import Allocation
from study.planning.configurations import Configuration

_START_SECONDS = 8.0
_STEP_SECONDS = 2.5e-4
_WORK_PER_SECOND = 7e9
_DECODING_SECONDS = 2e-3
_SCORING_SECONDS_PER_ROW = 7e-7
_CHECKPOINT_SECONDS = 0.02
_WORKER_BYTES = 8 * 10**8
_CUDA_BYTES = 6 * 10**8
"""CUDA's context and its libraries' workspaces, which each worker has on its GPU."""
_RECORD_BYTES, _CHECKPOINT_BYTES = 80_000, 4_000
_KEPT_CHECKPOINTS = 4
"""The rules for selection usually pick about this many different checkpoints."""
_LONGEST_RUN_SECONDS = 30 * 86_400
_LARGEST_RUN_BYTES = 64 * 10**9
_GPU_CORES = 1_000
"""No GPU is taken to be faster than this many cores. It only decides whether to warn."""


class StackShape(NamedTuple):
    """Stacks of `runs` runs that each cost what `configuration` does.

    Attributes:
        copies: The number of such stacks.
        rounds: How many of them must train one after the other, as in a search.
        data_sets: How many different data sets one holds, or 0 if that is not known yet.
    """

    label: str
    configuration: Configuration
    runs: int
    copies: int = 1
    rounds: int = 1
    data_sets: int = 0


@dataclass(frozen=True)
class Estimate:
    """What training needs, roughly. It leaves out the first pass of images through frozen layers.

    Attributes:
        seconds: The time on the CPU with the present slots. None if the stacks train on GPUs.
        core_seconds: The time that one CPU core would need.
        stack_bytes: The memory of the worker that trains the largest stack.
        disk_bytes: What the results add to the store, with the snapshots that exist at one time.
    """

    seconds: float | None
    core_seconds: float
    stack_bytes: int
    disk_bytes: int


def estimate_stacks(stacks: Sequence[StackShape], allocation: Allocation) -> Estimate:
    """Adds up what these stacks need."""
    times = [_core_seconds(stack) for stack in stacks]
    total = sum(time * stack.copies for time, stack in zip(times, stacks, strict=True))
    slots = max(1, allocation.slots)
    longest = max(time * stack.rounds for time, stack in zip(times, stacks, strict=True))
    elapsed = _START_SECONDS + max(total / slots, longest) / allocation.cpus
    snapshots = max(stack.runs * _snapshot_bytes(stack.configuration) for stack in stacks)
    results = sum(
        stack.copies * stack.runs * _result_bytes(stack.configuration) for stack in stacks
    )
    return Estimate(
        seconds=None if allocation.gpus else elapsed,
        core_seconds=total,
        stack_bytes=max(map(_memory, stacks)),
        disk_bytes=results + snapshots * min(slots, sum(stack.copies for stack in stacks)),
    )


def estimate_warnings(stacks: Sequence[StackShape], allocation: Allocation) -> list[str]:
    """Warns of each method with a run that cannot end in a month, or fit in any usual node."""
    warnings: dict[tuple[str, str], str] = {}
    cores = _GPU_CORES if allocation.gpus else allocation.cpus
    for label, configuration, *_ in stacks:
        alone = StackShape(label, configuration, 1)
        if (seconds := _core_seconds(alone)) > _LONGEST_RUN_SECONDS * cores:
            warnings[label, "time"] = (
                f"{label}: one run of {_length(configuration)[0]:,} steps would take about "
                f"{duration(seconds)} on a CPU core. Check steps, epochs and batch_size."
            )
        if (memory := _memory(alone)) > _LARGEST_RUN_BYTES:
            warnings[label, "memory"] = (
                f"{label}: one run would need about {size(memory)} of memory. Check batch_size, "
                "restarts and the size of the model."
            )
    return list(warnings.values())


def _core_seconds(stack: StackShape) -> float:
    """The time in which one core trains and evaluates one of these stacks."""
    configuration = stack.configuration
    cost, shape = configuration.cost, configuration.data.shape
    steps, checkpoints = _length(configuration)
    evaluated = checkpoints * sum(shape.validation + shape.test)
    trained = steps * cost.batch_rows
    work = cost.work + evaluated * cost.forward_work
    per_run = work / _WORK_PER_SECOND + evaluated * _SCORING_SECONDS_PER_ROW
    if shape.finetune and not shape.frozen_blocks:
        per_run += (trained + evaluated) * _DECODING_SECONDS
    once = steps * _STEP_SECONDS + checkpoints * _CHECKPOINT_SECONDS + stack.runs * per_run
    return (1 + shape.folds) * once


def _length(configuration: Configuration) -> tuple[int, int]:
    """The numbers of steps and of checkpoints."""
    settings = configuration.component.settings
    if not isinstance(settings, TrainingSettings):
        return 0, 1
    return settings.steps, min(settings.steps, settings.checkpoints)


def _kept_bytes(configuration: Configuration) -> int:
    return configuration.cost.weight_bytes * min(_KEPT_CHECKPOINTS, _length(configuration)[1])


def _result_bytes(configuration: Configuration) -> int:
    curves = _CHECKPOINT_BYTES * _length(configuration)[1]
    return _RECORD_BYTES + curves + _kept_bytes(configuration)


def _snapshot_bytes(configuration: Configuration) -> int:
    """A snapshot holds the weights, two moments of each, and the kept checkpoints."""
    return 3 * configuration.cost.weight_bytes + _kept_bytes(configuration)


def gpu_memory(stack: StackShape) -> int:
    """Returns the bytes that one of these stacks needs on its GPU."""
    return _CUDA_BYTES + _training_bytes(stack) + stack.configuration.cost.table_bytes


def _memory(stack: StackShape) -> int:
    return _WORKER_BYTES + _training_bytes(stack) + stack.runs * _kept_bytes(stack.configuration)


def _training_bytes(stack: StackShape) -> int:
    cost = stack.configuration.cost
    data = stack.data_sets or math.isqrt(stack.runs)
    return stack.runs * (2 * cost.step_bytes + cost.output_bytes) + data * cost.data_bytes
