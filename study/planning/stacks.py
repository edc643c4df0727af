"""Packs runs into stacks for the machines at hand. No result depends on the packing."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from joblib import cpu_count

from study.planning.configurations import PlannedRun
from study.planning.cost import Cost
from study.planning.study_file.spec import Spec

_CPU_STEP_BYTES = 2**25
"""About a last-level cache. Past it, a larger stack is no faster for each run."""
_CPU_FEW_RUNS, _CPU_FEW_RUNS_BYTES = 12, 2**27
"""Wide models leave the cache anyway, and a few of them still share PyTorch's small operations."""
_CPU_DATA_BYTES = 2**30
_MOST_RUNS = 512


@dataclass(frozen=True)
class Allocation:
    """What each stack reserves, and how many stacks train at once.

    Attributes:
        gpu_bytes: The memory of the smallest GPU, or 4 GB while none has been seen.
    """

    cpus: int
    gpus: float
    slots: int
    gpu_bytes: int = 2**32

    @property
    def device(self) -> str:
        return "cuda" if self.gpus else "cpu"

    def fitting(self, cpus: float, gpus: float) -> int:
        """How many stacks a node holds."""
        by_cpus = int(cpus // self.cpus)
        return min(by_cpus, int(gpus) * int(1 / self.gpus)) if self.gpus else by_cpus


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
    slots = Allocation(asked.cpus, share, 0).fitting(cpus, gpus)
    if not share:
        return Allocation(asked.cpus, share, slots)
    return Allocation(asked.cpus, share, slots, smallest_gpu())


def smallest_gpu() -> int:
    """The memory of this machine's smallest GPU, or 0 if PyTorch sees none."""
    devices = range(torch.cuda.device_count())
    return min((torch.cuda.get_device_properties(i).total_memory for i in devices), default=0)


def pack(runs: Iterable[PlannedRun], allocation: Allocation) -> list[list[PlannedRun]]:
    """Stacks as large as memory allows while every slot has work, the longest first."""
    groups = defaultdict(list)
    for run in runs:
        groups[run.configuration.group].append(run)
    slots = max(1, allocation.slots)
    fair_share = sum(map(work, groups.values())) / slots
    stacks = []
    for group in groups.values():
        count = math.ceil(len(group) / capacity(group[0].configuration.cost, allocation))
        count = max(count, math.ceil(round(work(group) / fair_share, 6)))
        if count > slots:
            count = math.ceil(count / slots) * slots
        count = min(count, len(group))
        # Runs on the same data go together, since a stack holds one copy of it.
        group.sort(key=lambda planned: (planned.run.seed, id(planned.configuration.data)))
        edges = [len(group) * i // count for i in range(count + 1)]
        stacks += [group[edges[i] : edges[i + 1]] for i in range(count)]
    return sorted(stacks, key=work, reverse=True)


def work(runs: Sequence[PlannedRun]) -> float:
    return len(runs) * runs[0].configuration.cost.work


def capacity(cost: Cost, allocation: Allocation) -> int:
    """The most runs of this cost in one stack."""
    if not cost.stackable:
        return 1
    few_runs = min(_CPU_FEW_RUNS * cost.step_bytes, _CPU_FEW_RUNS_BYTES)
    step_bytes, data_bytes = max(_CPU_STEP_BYTES, few_runs), _CPU_DATA_BYTES
    if allocation.gpus:
        # Evaluation, the allocator's slack and CUDA's own context take the rest.
        step_bytes = data_bytes = int(allocation.gpu_bytes * allocation.gpus) // 8
    fitting = min(step_bytes // max(1, cost.step_bytes), data_bytes // cost.data_bytes)
    return max(1, min(fitting, _MOST_RUNS))
