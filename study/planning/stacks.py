"""Packs runs into stacks for the machine at hand. No result depends on the packing."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from joblib import cpu_count

from study.planning.cost import Cost
from study.planning.plan import PlannedRun
from study.planning.spec import Spec

_CPU_STEP_BYTES = 2**25
"""About a last-level cache. Past it, a larger stack is slower for each run."""
_GPU_STEP_BYTES = 2**30
_DATA_BYTES = 2**30
_MOST_RUNS = 512


@dataclass(frozen=True)
class Allocation:
    """What each stack reserves, and how many stacks train at once."""

    cpus: int
    gpus: float
    slots: int


def allocate(spec: Spec) -> Allocation:
    """Fits the study's `resources` to the cores and GPUs that this process may use."""
    asked, cpus, gpus = spec.resources, cpu_count(), torch.cuda.device_count()
    share = float(gpus > 0) if asked.gpus is None else asked.gpus
    if asked.cpus > cpus:
        problem = f"is {asked.cpus}, but this machine has {cpus}. Ask for no more than that."
        raise spec.document.error(("resources", "cpus"), problem)
    if share and not gpus:
        problem = f"is {share:g}, but PyTorch sees no GPU here. Set it to 0 to train on the CPU."
        raise spec.document.error(("resources", "gpus"), problem)
    slots = cpus // asked.cpus
    return Allocation(asked.cpus, share, min(slots, gpus * int(1 / share)) if share else slots)


def pack(runs: Iterable[PlannedRun], allocation: Allocation) -> list[list[PlannedRun]]:
    """Stacks as large as memory allows while every slot has work, the longest first."""
    groups = defaultdict(list)
    for run in runs:
        groups[run.group].append(run)
    fair_share = sum(map(work, groups.values())) / allocation.slots
    stacks = []
    for group in groups.values():
        count = math.ceil(len(group) / _capacity(group[0].cost, allocation))
        count = max(count, math.ceil(round(work(group) / fair_share, 6)))
        if count > allocation.slots:
            count = math.ceil(count / allocation.slots) * allocation.slots
        count = min(count, len(group))
        # Runs on the same data go together, since a stack holds one copy of it.
        group.sort(key=lambda planned: planned.run.seed)
        edges = [len(group) * i // count for i in range(count + 1)]
        stacks += [group[edges[i] : edges[i + 1]] for i in range(count)]
    return sorted(stacks, key=work, reverse=True)


def work(runs: Sequence[PlannedRun]) -> float:
    return len(runs) * runs[0].cost.work


def _capacity(cost: Cost, allocation: Allocation) -> int:
    if not cost.stackable:
        return 1
    budget = int(_GPU_STEP_BYTES * allocation.gpus) if allocation.gpus else _CPU_STEP_BYTES
    fitting = min(budget // max(1, cost.step_bytes), _DATA_BYTES // cost.data_bytes)
    return max(1, min(fitting, _MOST_RUNS))
