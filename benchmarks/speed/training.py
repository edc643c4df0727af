"""Training alone, in µs per step of one run on one core or one GPU. It needs no Ray or MLflow."""

import multiprocessing
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import islice

import torch
from torch import nn

import plain
from study.launch.ray_tune.environment import environment, worker_variables
from study.methods.base import CPU, Member, Stack
from study.planning.configurations import PlannedRun
from study.planning.stacks import allocate, pack
from study.training.data.batches import StackedRows, batch_sizes
from study.training.determinism import repeatable
from study.training.engine import prepared
from study.training.loop import Loop
from study.training.step.backends import BackendName, make_backend
from workloads import Workload, data_of

_ROUNDS, _STEPS = 5, 40


def compare(workload: Workload) -> dict[str, float]:
    """On the CPU. Every core does the same at once, as in a study."""
    processes = allocate(workload.plan.spec).slots
    context, fresh = multiprocessing.get_context("spawn"), replace(workload)
    with environment(worker_variables(1)), ProcessPoolExecutor(processes, context) as pool:
        found = list(pool.map(measure, [fresh] * processes, [CPU] * processes))
    return {name: statistics.fmean(one[name] for one in found) for name in found[0]}


def measure(workload: Workload, device: torch.device, steps: int = _STEPS) -> dict[str, float]:
    """On the study's stack of median cost. `eager` is that stack without kernels or graphs."""
    torch.set_flush_denormal(True)
    stacks = pack(workload.plan.runs, allocate(workload.plan.spec))
    runs = stacks[len(stacks) // 2]
    settings, data = runs[0].run.method.settings, data_of(runs[0])
    model = plain.model_for(settings, data.shape)
    alone = plain.losses(model, settings.model_copy(update={"steps": 10**6}), data, device)
    makers = {
        "plain": lambda: lambda: list(islice(alone, steps))[-1].item(),
        "stacked": lambda: stacked(runs, device, steps),
        "eager": lambda: stacked(runs, device, steps, "eager"),
    }
    found = side_by_side(makers, device, _ROUNDS)
    for name in makers:
        found[name] *= 1e6 / steps / (1 if name == "plain" else len(runs))
    rows = sum(batch_sizes(data.shape, settings.batch_size, with_target=True))
    limit = 1e6 * plain.operations(model, rows) / _product_rate(model, rows, device)
    return found | {"limit": limit, "runs": len(runs)}


def side_by_side(
    makers: Mapping[str, Callable[[], Callable[[], object]]], device: torch.device, rounds: int
) -> dict[str, float]:
    """The median seconds of what each maker makes, over alternating rounds after a first one.

    On a GPU, `NAME MB` is the most memory that it took while being made and in that first round.
    """
    work, found = {}, {}
    for name, make in makers.items():
        if device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(device)
            before = torch.cuda.memory_allocated(device)
        work[name] = make()
        work[name]()
        if device.type == "cuda":
            found[f"{name} MB"] = (torch.cuda.max_memory_allocated(device) - before) / 2**20
    timings = [{name: seconds(work[name]) for name in work} for _ in range(rounds)]
    return found | {name: statistics.median(one[name] for one in timings) for name in work}


def stacked(
    runs: Sequence[PlannedRun], device: torch.device, steps: int, name: BackendName | None = None
) -> Callable[[], object]:
    """A function that takes `steps` more steps as `study run` does, and waits for the device."""
    keys = [(run.run.seed, id(run.configuration.data)) for run in runs]
    built = {key: data_of(run) for key, run in dict(zip(keys, runs, strict=True)).items()}
    data = [built[key] for key in keys]
    members = [Member(run.run.method.settings, run.run.seed) for run in runs]
    stack = Stack(members, data[0].shape, device)
    model = prepared(runs[0].configuration.method(members[0].settings, stack), data)
    backend = make_backend(name, device, stack.dtype)
    loop = Loop(model, StackedRows([one.train for one in data], stack, model.front), backend)

    def advance() -> object:
        with repeatable(device):
            loop.train(loop.done + steps)
        while backend.notices:
            print(backend.notices.pop())
        return loop.step.take_means()

    return advance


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
