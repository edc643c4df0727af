"""Times training on a GPU, beside a plain PyTorch loop.

    python benchmarks/speed/gpu.py

It needs neither Ray nor MLflow, no download and no data. `study doctor --all-methods` checks the
results. `--device cpu` tries the script itself, at a small size, without a GPU.
"""

import argparse
import time
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from PIL import Image
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional as F

import plain
import training
from study.core.data import DataShape
from study.core.events import Notice, Outcome
from study.core.records import Status
from study.nn.gpus import examine
from study.planning.allocation import Allocation
from study.planning.configurations import PlannedRun
from study.planning.stacks import pack
from study.training.engine import train_stack
from workloads import Workload, data_of, jobs_of

_SMALL_SWEEP = (
    *("seeds=1", "data.samples=200", "data.domains={grid: [3, 5]}", "methods.iMSDA.steps=20"),
    *("methods.ERM-ICA.steps=20", "methods.ERM-ICA.ica_iterations=5"),
)


class SweepErm(nn.Module):
    """The sweep's ERM-ICA in plain PyTorch, without its ICA."""

    def __init__(self, settings: Any, shape: DataShape) -> None:
        super().__init__()
        hidden, n = [settings.width] * settings.depth, settings.latents
        self.encoder = plain.mlp([shape.features, *hidden, n], settings.slope)
        self.classifier = plain.mlp([n, settings.classifier_width, shape.outputs], settings.slope)

    def forward(self, x: Tensor, domain: Tensor, y: Tensor) -> Tensor:
        """Returns the cross-entropy of a batch."""
        return F.cross_entropy(self.classifier(self.encoder(x)), y)


class SweepImsda(nn.Module):
    """The sweep's iMSDA in plain PyTorch, with an affine flow and a classifier."""

    def __init__(self, settings: Any, shape: DataShape) -> None:
        super().__init__()
        self.settings, hidden, n = settings, [settings.width] * settings.depth, shape.features
        self.encoder = plain.mlp([n, *hidden, 2 * n], settings.slope)
        self.decoder = plain.mlp([n, *hidden, n], settings.slope)
        self.classifier = plain.mlp([n, settings.classifier_width, shape.outputs], settings.slope)
        self.affine = nn.Parameter(torch.zeros(shape.domains, 2, settings.n_s))

    def forward(self, x: Tensor, domain: Tensor, y: Tensor) -> Tensor:
        """Returns the cross-entropy plus the weighted VAE loss of a batch."""
        mean, log_var = self.encoder(x).chunk(2, dim=1)
        z = mean + (0.5 * log_var).exp() * torch.randn_like(mean)
        z_c, z_s = z.split([self.settings.n_c, self.settings.n_s], dim=1)
        shift, log_slope = self.affine[domain].unbind(1)
        standard = torch.cat([z_c, (z_s - shift) * log_slope.exp()], 1)
        kl = 0.5 * (standard.square() - log_var - 1).sum(1) - log_slope.sum(1)
        vae = (0.5 * (self.decoder(z) - x).square().sum(1) + self.settings.beta * kl).mean()
        return F.cross_entropy(self.classifier(standard[: len(y)]), y) + self.settings.alpha_2 * vae


def time_sweep(device: torch.device, gpu_bytes: int) -> None:
    """Trains the sweep as it is packed for one GPU, and times a plain loop on a run of each stack.

    The stacks' time includes making the data and all scores. The plain loop's is its steps alone.
    """
    is_gpu = device.type == "cuda"
    runs = Workload("sweep", 1, () if is_gpu else _SMALL_SWEEP).plan.runs
    print(f"{'Seconds for the sweep':24}  runs     plain   stacked  speed-up")
    rows = []
    for stack in pack(runs, Allocation(1, 1, 1, gpu_bytes)):
        alone = len(stack) * _plain_seconds(stack[len(stack) // 2], device, 500 if is_gpu else 10)
        rows.append((stack[0].run.label, len(stack), alone, _stack_seconds(stack, device)))
    rows.append(("All", *(sum(column) for column in list(zip(*rows, strict=True))[1:])))
    for name, count, alone, stacked in rows:
        print(f"{name:24} {count:5} {alone:9,.1f} {stacked:9,.1f} {alone / stacked:9.1f}")
    print("The aim on a GPU is a speed-up of 300.", flush=True)


def _plain_seconds(planned: PlannedRun, device: torch.device, steps: int) -> float:
    """Returns the time for all of a run's steps, from that of `steps` steps after a warm-up."""
    settings, data = planned.run.method.settings, data_of(planned)
    model = (SweepImsda if planned.run.method.kind == "imsda" else SweepErm)(settings, data.shape)
    losses = plain.losses(model, settings, data, device)
    seconds = [training.seconds(lambda: list(islice(losses, steps))[-1].item()) for _ in range(2)]
    return seconds[-1] * settings.steps / steps


def _stack_seconds(stack: Sequence[PlannedRun], device: torch.device) -> float:
    started = time.perf_counter()
    for event in train_stack(stack[0].configuration.method, jobs_of(stack), device):
        if isinstance(event, Notice):
            print(event.text)
        elif isinstance(event, Outcome) and event.status != Status.FINISHED:
            print(f"A run of {stack[0].run.label} has {event.status}.")
    return time.perf_counter() - started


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
    overrides = [
        "data.backbone=torchvision/resnet18",
        f"data.weights={weights}",
        "data.finetune=true",
    ]
    full_size = ["data.size=224", "methods.iMSDA, no VAE.batch_size=48"]
    overrides += full_size if is_gpu else ["data.size=32"]
    timings = images.fine_tuning(folder / "images", device, overrides)
    speeds = f"{1e3 * timings['ours']:.1f} ms a step, plain {1e3 * timings['plain']:.1f}"
    memory = f"; peak {timings['ours MB']:,.0f} and {timings['plain MB']:,.0f} MB" if is_gpu else ""
    print(f"\nFine-tuning ResNet-18: {speeds}{memory}. The aim on a GPU is to be level.")


def main() -> None:
    """Prints all the timings."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", type=torch.device, default="cuda")
    device, name, gpu_bytes = parser.parse_args().device, "the CPU", 2**36
    if device.type == "cuda":
        if (gpu := examine()).problem:
            parser.error(f"{gpu.problem} {gpu.remedy}")
        name, gpu_bytes = gpu.name, gpu.memory
    print(f"PyTorch {torch.__version__} on {name}, with {torch.get_num_threads()} CPU threads\n")
    time_sweep(device, gpu_bytes)
    with TemporaryDirectory() as features, TemporaryDirectory() as pictures:
        time_stacks(device, Path(features))
        time_fine_tuning(device, Path(pictures))


if __name__ == "__main__":
    main()
