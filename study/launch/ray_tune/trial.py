"""What a Ray Tune trial does: it trains one stack and sends its events to the driver."""

import gc
import os
import time
import traceback
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import ray
import torch
from filelock import FileLock
from platformdirs import user_cache_path
from ray import tune
from threadpoolctl import threadpool_limits

from study.core.data import Dataset, FineTuning
from study.core.events import Event, Failure, Snapshot
from study.core.runs import Run
from study.core.tasks import in_batches
from study.datasets.base import DataKind
from study.methods.base import Method
from study.planning.stacks import Allocation
from study.training.engine import Job, Limits, train_stack

_REPORT_SECONDS = 1.0


@dataclass(frozen=True)
class StackJob:
    """What a trial needs to train one stack.

    Attributes:
        runs: Each run, with a reference to its data's files, and its snapshot if it has one.
    """

    method: type[Method]
    runs: list[tuple[Run, Any, bytes | None]]
    limits: Limits
    allocation: Allocation
    driver_node: str


def run_trial(config: dict[str, Any], job_server: Any) -> None:
    """Trains one stack, and reports its `events` and its `device` to Tune about every second."""
    while (queued := ray.get(job_server.get.remote(config["stack"]))) is None:
        time.sleep(0.01)
    (reference,), waited = queued
    stack_job: StackJob = ray.get(reference)
    limits = replace(stack_job.limits, seconds=stack_job.limits.seconds - waited)
    stack_job = replace(stack_job, limits=limits)
    cpus, has_gpu = (
        stack_job.allocation.cpus,
        stack_job.allocation.gpus and torch.cuda.is_available(),
    )
    torch.set_num_threads(cpus)
    # Adam's moments for dead units decay into denormal numbers, which many CPUs are slow at.
    torch.set_flush_denormal(True)
    device = (
        f"{torch.cuda.get_device_name() if has_gpu else 'cpu'} on {ray.util.get_node_ip_address()}"
    )
    unreported: list[Event] = []
    reported = time.monotonic()
    with threadpool_limits(cpus):
        for event in _events(stack_job, job_server):
            unreported.append(event)
            # Snapshots go together, so that a stack's runs are all saved at the same step.
            if time.monotonic() - reported > _REPORT_SECONDS and not isinstance(event, Snapshot):
                tune.report({"events": unreported, "device": device})
                unreported, reported = [], time.monotonic()
    tune.report({"events": unreported, "device": device})
    # Tune keeps each trial's last report in memory, so that one must not hold weights.
    tune.report({"events": []})
    if has_gpu:
        gc.collect()
        torch.cuda.empty_cache()


def _events(stack_job: StackJob, job_server: Any) -> Iterator[Event]:
    try:
        if stack_job.allocation.gpus and not torch.cuda.is_available():
            raise RuntimeError("This node declares a GPU to Ray, but PyTorch sees none on it.")
        device = torch.device(stack_job.allocation.device)
        yield from train_stack(
            stack_job.method, _jobs(stack_job, job_server), device, limits=stack_job.limits
        )
    except Exception:
        yield Failure(traceback.format_exc())


def _jobs(stack_job: StackJob, job_server: Any) -> list[Job]:
    built: dict[tuple[str, str, int], Dataset] = {}
    jobs = []
    for run, files, snapshot in stack_job.runs:
        settings = run.data.settings
        assert isinstance(settings, DataKind)
        key = (run.data.kind, settings.model_dump_json(), run.seed)
        if key not in built:
            data = built[key] = settings.build(ray.get(files), run.seed)
            if data.images and ray.get_runtime_context().get_node_id() != stack_job.driver_node:
                built[key] = replace(data, images=_on_this_node(data.images, job_server))
        jobs.append(Job(run.method.settings, built[key], run.seed, snapshot))
    return jobs


def _on_this_node(images: FineTuning, job_server: Any) -> FineTuning:
    """Copies the images that this node cannot see into its cache, once."""
    folder = user_cache_path("latent-study") / "copies"
    paths = [
        path if os.access(path, os.R_OK) else str(folder / digest[:2] / digest)
        for path, digest in zip(images.paths, images.digests, strict=True)
    ]
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        missing = [i for i, path in enumerate(paths) if not Path(path).exists()]
        for batch in in_batches("copying images", missing, 64):
            contents = ray.get(job_server.read_files.remote([images.paths[i] for i in batch]))
            for i, content in zip(batch, contents, strict=True):
                Path(paths[i]).parent.mkdir(exist_ok=True)
                (folder / "partial").write_bytes(content)
                (folder / "partial").replace(paths[i])
    return replace(images, paths=paths)
