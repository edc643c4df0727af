"""Training alone, in µs per step of one run on one core or one GPU. It needs no Ray or MLflow."""

import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import islice

import torch
from torch import nn

import plain
from study.launch.environment import environment, worker_variables
from study.methods.base import CPU, Member, Stack
from study.planning.configurations import PlannedRun
from study.planning.stacks import allocate, pack
from study.training.batches import StackedRows, batch_sizes
from study.training.loop import Loop
from workloads import Workload, data_of

_ROUNDS, _STEPS = 5, 40


def compare(workload: Workload, device: torch.device) -> dict[str, float]:
    """Every core does the same at once, as in a study. Each figure is a median over rounds."""
    processes = allocate(workload.plan.spec).slots if device == CPU else 1
    context, fresh = multiprocessing.get_context("spawn"), replace(workload)
    with environment(worker_variables(1)), ProcessPoolExecutor(processes, context) as pool:
        found = list(pool.map(_measure, [fresh] * processes, [device] * processes))
    return {name: statistics.fmean(each[name] for each in found) for name in found[0]}


def _measure(workload: Workload, device: torch.device) -> dict[str, float]:
    """On the study's stack of median cost."""
    torch.set_flush_denormal(True)
    stacks = pack(workload.plan.runs, allocate(workload.plan.spec))
    runs = stacks[len(stacks) // 2]
    settings, data = runs[0].run.method.settings, data_of(runs[0])
    model = plain.model_for(settings, data.shape)
    rows = sum(batch_sizes(data.shape, settings.batch_size, with_target=True))
    alone = plain.losses(model, settings, data, device)
    stacked = _stacked(runs, device)
    with environment({"STUDY_KERNELS": "off"}):
        reference = _stacked(runs, CPU)
    _check(next(stacked), next(reference))

    timed = {
        "plain": (lambda: list(islice(alone, _STEPS))[-1].item(), 1),
        "stacked": (lambda: next(stacked), len(runs)),
        "stacked, PyTorch on the CPU": (lambda: next(reference), len(runs)),
    }
    rounds = [
        {name: seconds(work) / n for name, (work, n) in timed.items()} for _ in range(_ROUNDS)
    ]
    found = {
        name: 1e6 * statistics.median(each[name] for each in rounds) / _STEPS for name in timed
    }
    limit = 1e6 * plain.operations(model, rows) / _product_rate(model, rows, device)
    return found | {"limit": limit, "runs": len(runs)}


def _stacked(runs: list[PlannedRun], device: torch.device) -> Iterator[float]:
    """Trains for `_STEPS` steps at a time, and yields the runs' mean loss."""
    data = [data_of(each) for each in runs]
    members = [Member(each.run.method.settings, each.run.seed) for each in runs]
    stack = Stack(members, data[0].shape, device)
    model = runs[0].configuration.method(members[0].settings, stack).to(device)
    loop = Loop(model, StackedRows([each.train for each in data], stack))

    def advance() -> float:
        steps = loop.advance(loop.step + _STEPS)
        while True:
            try:
                next(steps)
            except StopIteration as end:
                return statistics.fmean(terms["loss"] for terms in end.value.values())

    return iter(advance, None)


def _check(found: float, expected: float) -> None:
    """Weights and batches are the same on every device, but a GPU draws other noise."""
    if not abs(found - expected) <= 0.05 * abs(expected):
        raise SystemExit(f"The mean loss is {found:g}, and {expected:g} with PyTorch on the CPU.")


def _product_rate(model: nn.Module, rows: int, device: torch.device) -> float:
    """Operations a second of the model's largest product, at the best of several batch sizes."""
    weights = (each.weight for each in model.modules() if isinstance(each, nn.Linear))
    outputs, inputs = max(weights, key=torch.numel).shape

    def rate(batch: int) -> float:
        a, b = (
            torch.randn(batch, *size, device=device) for size in ((outputs, inputs), (inputs, rows))
        )
        product, operations = a @ b, 2 * batch * outputs * inputs * rows
        repeats = max(3, int((1e9 if device == CPU else 1e11) / operations))

        def work() -> None:
            for _ in range(repeats):
                torch.bmm(a, b, out=product)
            product[0, 0, 0].item()

        return repeats * operations / min(seconds(work) for _ in range(3))

    return max(map(rate, (1, 4, 16) if device == CPU else (96, 512)))


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start
