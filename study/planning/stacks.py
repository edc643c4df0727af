"""Packs runs into stacks for the available hardware. No result depends on the packing."""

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
"""The rough size of a last-level cache. Beyond it, a larger stack is no faster per run."""
_CPU_FEW_RUNS, _CPU_FEW_RUNS_BYTES = 12, 2**27
"""Wide models never fit the cache, but a small stack of them still shares PyTorch's overhead."""
_CPU_DATA_BYTES = 2**30
_MAX_STACK_RUNS = 512


@dataclass(frozen=True)
class Allocation:
    """The hardware that each stack reserves, and the number of stacks that train at once.

    Attributes:
        cpus: The number of CPU cores for each stack.
        gpus: The share of one GPU for each stack, or 0 to train on the CPU.
        slots: The number of stacks that train at once.
        gpu_bytes: The memory of the smallest GPU, or 4 GB while none has been seen.
    """

    cpus: int
    gpus: float
    slots: int
    gpu_bytes: int = 2**32

    @property
    def device(self) -> str:
        """The name of the PyTorch device that stacks train on."""
        return "cuda" if self.gpus else "cpu"

    def fitting(self, cpus: float, gpus: float) -> int:
        """Returns how many stacks fit at once on a node with this many CPUs and GPUs."""
        by_cpus = int(cpus // self.cpus)
        return min(by_cpus, int(gpus) * int(1 / self.gpus)) if self.gpus else by_cpus


def allocate(spec: Spec) -> Allocation:
    """Fits the study's `resources` to the cores and GPUs that this process may use."""
    requested, cpus, gpus = spec.resources, cpu_count(), torch.cuda.device_count()
    share = float(gpus > 0) if requested.gpus is None else requested.gpus
    if requested.cpus > cpus:
        problem = f"is {requested.cpus}, but this machine has {cpus}. Ask for no more than that."
        raise spec.document.error(("resources", "cpus"), problem)
    if share and not gpus:
        problem = f"is {share:g}, but PyTorch sees no GPU here. Set it to 0 to train on the CPU."
        raise spec.document.error(("resources", "gpus"), problem)
    slots = Allocation(requested.cpus, share, 0).fitting(cpus, gpus)
    if not share:
        return Allocation(requested.cpus, share, slots)
    return Allocation(requested.cpus, share, slots, smallest_gpu())


def smallest_gpu() -> int:
    """Returns the bytes of memory of this machine's smallest GPU, or 0 if PyTorch sees none."""
    devices = range(torch.cuda.device_count())
    return min(
        (torch.cuda.get_device_properties(device).total_memory for device in devices), default=0
    )


def pack(runs: Iterable[PlannedRun], allocation: Allocation) -> list[list[PlannedRun]]:
    """Splits runs into stacks, and returns the stacks with the slowest first.

    Stacks are as large as memory allows, provided that every slot gets work.
    """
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
    """Returns a number proportional to the training time of runs from one group."""
    return len(runs) * runs[0].configuration.cost.work


def capacity(cost: Cost, allocation: Allocation) -> int:
    """Returns the largest number of runs of this cost that one stack may hold."""
    if not cost.stackable:
        return 1
    few_runs = min(_CPU_FEW_RUNS * cost.step_bytes, _CPU_FEW_RUNS_BYTES)
    step_bytes, data_bytes = max(_CPU_STEP_BYTES, few_runs), _CPU_DATA_BYTES
    if allocation.gpus:
        # Evaluation, the allocator's slack and CUDA's own context take the rest.
        step_bytes = data_bytes = int(allocation.gpu_bytes * allocation.gpus) // 8
    fitting = min(step_bytes // max(1, cost.step_bytes), data_bytes // cost.data_bytes)
    return max(1, min(fitting, _MAX_STACK_RUNS))
