"""What a Ray Tune trial does: it trains one stack and sends its events to the driver."""

import gc
import time
import traceback
from collections.abc import Iterator, Sequence
from typing import Any

import ray
import torch
from ray import tune
from threadpoolctl import threadpool_limits

from study.core.data import Dataset
from study.core.events import Event, Outcome
from study.core.records import Status
from study.core.runs import Run
from study.datasets.base import DataKind
from study.methods.base import Method
from study.planning.stacks import Allocation
from study.training.engine import Job, train_stack

_REPORT_SECONDS = 1.0
Order = tuple[type[Method], list[tuple[Run, ray.ObjectRef]]]
"""A stack's method, and its runs, each with the files of its data."""


def run_trial(config: dict[str, Any], orders: Sequence[Any], allocation: Allocation) -> None:
    """Reports `events` as they come, and once at the start the `device`."""
    device = torch.device("cuda" if allocation.gpus else "cpu")
    torch.set_num_threads(allocation.cpus)
    # Adam's moments for dead units decay into denormal numbers, which many CPUs are slow at.
    torch.set_flush_denormal(True)
    tune.report({"device": torch.cuda.get_device_name() if allocation.gpus else "cpu"})
    waiting: list[Event] = []
    reported = time.monotonic()
    with threadpool_limits(allocation.cpus):
        for event in _events(ray.get(orders[config["stack"]]), device):
            waiting.append(event)
            if time.monotonic() - reported > _REPORT_SECONDS:
                tune.report({"events": waiting})
                waiting, reported = [], time.monotonic()
    tune.report({"events": waiting})
    # Tune keeps each trial's last report in memory, so that one must not hold weights.
    tune.report({"events": []})
    gc.collect()
    torch.cuda.empty_cache()


def _events(order: Order, device: torch.device) -> Iterator[Event]:
    method, runs = order
    unfinished = set(range(len(runs)))
    try:
        for event in train_stack(method, _jobs(runs), device):
            if isinstance(event, Outcome):
                unfinished.remove(event.run)
            yield event
    except Exception:
        for run in sorted(unfinished):
            yield Outcome(run, Status.FAILED, note=traceback.format_exc())


def _jobs(runs: Sequence[tuple[Run, ray.ObjectRef]]) -> list[Job]:
    built: dict[tuple[str, str, int], Dataset] = {}
    jobs = []
    for run, files in runs:
        data = run.data.settings
        assert isinstance(data, DataKind)
        key = (run.data.kind, data.model_dump_json(), run.seed)
        if key not in built:
            built[key] = data.build(ray.get(files), run.seed)
        jobs.append(Job(run.method.settings, built[key], run.seed))
    return jobs
