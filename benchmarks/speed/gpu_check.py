"""Checks every built-in method on a GPU against the CPU, and times it beside a plain PyTorch loop.

    make gpu-check

It needs neither Ray nor MLflow, no download and no data. It exits with 1 if a check fails; the
speeds are only reported. `--device cpu` tries the script itself, at a small size, without a GPU.
"""

import argparse
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load, save_file

import training
from study.core.data import Dataset
from study.core.events import Notice
from study.core.records import Status
from study.datasets.synthetic.domain_shift import DomainShift
from study.datasets.synthetic.multitask import Multitask
from study.methods.base import CPU
from study.methods.registry import METHODS
from study.planning.kinds import Kind
from study.planning.method_settings import method_settings
from study.training.engine import Job, train_stack
from study.training.step.backends import BackendName
from workloads import Workload

_TOLERANCE = 1e-5
"""The largest allowed difference from the CPU's weights and scores, in double precision."""
_SHORT = {"steps": 20, "checkpoints": 2, "batch_size": 32}
_FITTING = {"ica_iterations": 5}
"""Where FastICA does not converge, many iterations would magnify rounding."""
_NETWORK = {"width": 16, "depth": 2, "dropout": 0.1}
_ADAPTING = _NETWORK | {"batch_norm": "per_domain", "neighbours": 1, "class_balance": 1}
_FLOWS = ("rational_quadratic", "linear_rational", "sigmoidal")


@dataclass(frozen=True)
class Trained:
    """A stack's last weights and scores by name, and the engine's notices."""

    values: dict[str, torch.Tensor]
    notices: list[str]

    def distance(self, other: "Trained") -> float:
        """Returns the largest difference: relative for values above 1, and otherwise absolute."""
        return max(
            ((value - other.values[name]).abs() / value.abs().clamp(min=1)).max().item()
            for name, value in self.values.items()
        )


def cases() -> Iterator[tuple[str, str, list[Job]]]:
    """Yields a name, a method and a stack of three runs, for every built-in method and flow."""
    labelled = DomainShift(domains=4, samples=400, classes=3).build({}, 0)
    tasks = Multitask(latents=4, tasks=4, samples=400, distribution="uniform").build({}, 0)
    for kind, method in METHODS.items():
        fields = method.Settings.model_fields
        on_tasks = kind in ("erm_ica", "ic_erm", "ic_erm_exact", "fastica")
        wanted = _SHORT | _FITTING | (_NETWORK if on_tasks else _ADAPTING)
        overrides = {name: value for name, value in wanted.items() if name in fields}
        yield kind, kind, _jobs(kind, tasks if on_tasks else labelled, overrides)
    for flow in _FLOWS:
        yield f"imsda, {flow}", "imsda", _jobs("imsda", labelled, _SHORT | {"flow": flow})


def check(kind: str, jobs: list[Job], device: torch.device) -> tuple[str, list[str]]:
    """Compares training on `device` with the CPU. Returns a line of figures and any problems."""
    reference = _train(kind, jobs, CPU, torch.float64, "eager")
    replayed = _train(kind, jobs, device, torch.float64, "graph")
    first, second = (_train(kind, jobs, device, torch.float32, "graph") for _ in range(2))
    single = _train(kind, jobs, CPU, torch.float32, "eager")
    problems = replayed.notices + first.notices
    if not replayed.distance(reference) <= _TOLERANCE:
        problems.append(f"It differs from the CPU by more than {_TOLERANCE:g}.")
    if first.distance(second) != 0:
        problems.append(f"Trained twice, it differs by {first.distance(second):.1e}.")
    figures = f"{replayed.distance(reference):8.1e} {first.distance(single):8.1e}"
    return figures, problems


def check_methods(device: torch.device) -> bool:
    """Checks every case and prints the results. Returns whether all passed."""
    print(f"{'Largest difference from the CPU':32}  float64  float32")
    passed = True
    for name, kind, jobs in cases():
        try:
            figures, problems = check(kind, jobs, device)
        except Exception as error:  # One method's fault must not hide the others' results.
            figures, problems = "", [repr(error)]
        print(f"{name:32} {figures}  {'FAILED' if problems else 'passed'}", flush=True)
        for problem in dict.fromkeys(problems):
            print(f"  {problem}")
        passed &= not problems
    return passed


def time_stacks(device: torch.device, folder: Path) -> None:
    """Prints the time and memory of a stacked step, beside those of a plain PyTorch loop."""
    is_gpu = device.type == "cuda"
    random = np.random.default_rng(0)
    for domain in "abcd":
        np.savez(folder / domain, x=random.normal(size=(2500, 512)), y=np.arange(2500) % 7)
    features = (f"data={{kind: features, path: '{folder}', target: d}}", "methods.iMSDA.n_s=4")
    tasks = ("data.task=regression", "data.latents=24", "data.tasks=18")
    workloads = {
        "Synthetic iMSDA": Workload("synthetic", 1, (f"seeds={42 if is_gpu else 1}",)),
        "ERM-ICA": Workload("tasks", 1, (*tasks, f"seeds={64 if is_gpu else 3}")),
        "iMSDA on 512 features": Workload(
            "features", 1, (*features, f"seeds={16 if is_gpu else 1}")
        ),
    }
    print(f"\n{'µs per step of one run':24} stack     plain   stacked  speed-up  peak MB of each")
    for name, workload in workloads.items():
        timings = training.measure(workload, device, steps=200 if is_gpu else 10)
        speeds = f"{timings['plain']:9,.0f} {timings['stacked']:9,.1f}"
        ratio = f"{timings['plain'] / timings['stacked']:9.1f}"
        memory = (
            f"{timings['plain MB']:,.0f}, {timings['stacked MB']:,.0f}" if is_gpu else "unmeasured"
        )
        print(f"{name:24} {timings['runs']:5.0f} {speeds} {ratio}  {memory}", flush=True)
    print("The aim for synthetic iMSDA on a GPU is a speed-up of 100.")


def time_fine_tuning(device: torch.device, folder: Path) -> None:
    """Times a fine-tuning step on random images of PACS's size, from random weights."""
    from torchvision.models import resnet18

    import images

    random, is_gpu = np.random.default_rng(0), device.type == "cuda"
    for domain in ("a", "b", "c", "sketch"):
        for i in range(240 if is_gpu else 12):
            (place := folder / "images" / domain / str(i % 3)).mkdir(parents=True, exist_ok=True)
            coarse = Image.fromarray(random.integers(256, size=(12, 12, 3), dtype=np.uint8))
            coarse.resize((227, 227), Image.Resampling.BICUBIC).save(place / f"{i}.jpg")
    save_file(resnet18().state_dict(), weights := folder / "resnet18.safetensors")
    overrides = ["data.backbone=torchvision/resnet18", f"data.weights={weights}"]
    full_size = ["data.size=224", "methods.iMSDA + ramp.batch_size=48"]
    overrides += full_size if is_gpu else ["data.size=32"]
    timings = images.fine_tuning(folder / "images", device, overrides)
    speeds = f"{1e3 * timings['ours']:.1f} ms a step, plain {1e3 * timings['plain']:.1f}"
    memory = f"; peak {timings['ours MB']:,.0f} and {timings['plain MB']:,.0f} MB" if is_gpu else ""
    print(f"\nFine-tuning ResNet-18: {speeds}{memory}. The aim on a GPU is to be level.")


def _jobs(kind: str, data: Dataset, overrides: dict[str, Any]) -> list[Job]:
    settings = method_settings(Kind(kind, METHODS[kind], kind), overrides, data.shape)
    return [Job(settings, data, seed) for seed in range(3)]


def _train(
    kind: str, jobs: list[Job], device: torch.device, dtype: torch.dtype, backend: BackendName
) -> Trained:
    events: list[Any] = list(train_stack(METHODS[kind], jobs, device, dtype, backend=backend))
    values = {}
    for outcome in events[-len(jobs) :]:
        if getattr(outcome, "status", None) != Status.FINISHED:
            raise RuntimeError(f"A run diverged on {device} in {dtype}.")
        scores = {name: torch.tensor(value) for name, value in outcome.selected["last"].items()}
        # A fitted map has no fixed signs or order, so it is judged by the scores that it gives.
        weights = load(outcome.weights[max(outcome.weights)])
        trained = {
            name: value
            for name, value in weights.items()
            if not name.startswith(("unmixing", "refitted"))
        }
        values |= {f"{outcome.run} {name}": value for name, value in (trained | scores).items()}
    return Trained(values, [event.text for event in events if isinstance(event, Notice)])


def main() -> int:
    """Runs the checks and the timings, and returns the exit status."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", type=torch.device, default="cuda")
    device, started = parser.parse_args().device, time.monotonic()
    if device.type == "cuda" and not torch.cuda.is_available():
        parser.error(f"PyTorch {torch.__version__} sees no GPU here")
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "the CPU"
    print(f"PyTorch {torch.__version__} on {name}, with {torch.get_num_threads()} CPU threads\n")
    passed = check_methods(device)
    with TemporaryDirectory() as features, TemporaryDirectory() as pictures:
        time_stacks(device, Path(features))
        time_fine_tuning(device, Path(pictures))
    print(f"\n{'Passed' if passed else 'FAILED'}, in {time.monotonic() - started:.0f} s.")
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
