"""Steps per second on one core: a stack of synthetic iMSDA runs against a plain loop.

Both train the same model: 9 domains, 6-layer MLPs of width 32, batches of 128, AdamW and a
rational-quadratic spline per domain. It needs neither Ray nor MLflow.

    python benchmarks/stacking.py [--runs 48] [--steps 200] [--repeats 5] [--device cuda]
"""

import argparse
import statistics
import time
from collections.abc import Callable

import torch
from nflows.transforms.splines import unconstrained_rational_quadratic_spline
from torch import nn

from study.core.data import Dataset
from study.datasets.domain_shift import DomainShift
from study.methods.base import Member, Stack
from study.methods.imsda import Imsda, ImsdaSettings
from study.training.batches import StackedRows
from study.training.loop import Loop

DOMAINS, BINS, BATCH, BETA, LR = 9, 8, 128, 0.05, 0.002


def mlp(inputs: int, outputs: int) -> nn.Sequential:
    layers = []
    for size in (inputs, 32, 32, 32, 32):
        layers += [nn.Linear(size, 32), nn.LeakyReLU(0.2)]
    return nn.Sequential(*layers, nn.Linear(32, outputs))


def plain_loop(data: Dataset, device: torch.device) -> Callable[[int], None]:
    """A careful script: data on the device, one spline call for all domains, fused AdamW."""
    x = torch.from_numpy(data.train.x).to(device)
    domain = torch.from_numpy(data.train.domain).to(device)
    encoder, decoder = mlp(4, 8).to(device), mlp(4, 4).to(device)
    knots = nn.Parameter(torch.zeros(DOMAINS, 2, 3 * BINS - 1, device=device))
    parameters = [*encoder.parameters(), *decoder.parameters(), knots]
    optimizer = torch.optim.AdamW(parameters, lr=LR, weight_decay=1e-4, fused=True)

    def train(steps: int) -> None:
        for _ in range(steps):
            rows = torch.randint(len(x), (BATCH,), device=device)
            mean, log_var = encoder(x[rows]).chunk(2, dim=1)
            z = mean + (0.5 * log_var).exp() * torch.randn_like(mean)
            z_tilde, log_det = unconstrained_rational_quadratic_spline(
                z[:, 2:], *knots[domain[rows]].split(BINS, dim=2), tail_bound=5.0
            )
            invariant = torch.cat([z[:, :2], z_tilde], dim=1)
            kl = 0.5 * (invariant.square() - log_var - 1).sum(1) - log_det.sum(1)
            loss = (0.5 * (decoder(z) - x[rows]).square().sum(1) + BETA * kl).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        loss.item()

    return train


def stacked_loop(data: list[Dataset], device: torch.device) -> Callable[[int], None]:
    shape = data[0].shape
    given = {"flow": "rational_quadratic", "batch_size": BATCH, "beta": BETA, "lr": LR}
    settings = ImsdaSettings(**Imsda.defaults(shape, given) | given | {"schedule": "constant"})
    stack = Stack([Member(settings, seed) for seed in range(len(data))], shape, device)
    loop = Loop(Imsda(settings, stack).to(device), StackedRows([d.train for d in data], stack))
    return lambda steps: list(loop.advance(loop.step + steps))


def microseconds(train: Callable[[int], None], steps: int, runs: int) -> float:
    start = time.perf_counter()
    train(steps)
    return 1e6 * (time.perf_counter() - start) / (steps * runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=48)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--device", type=torch.device, default="cpu")
    options = parser.parse_args()
    torch.set_num_threads(1)

    data = [DomainShift(domains=DOMAINS).build({}, seed) for seed in range(options.runs)]
    plain, stacked = plain_loop(data[0], options.device), stacked_loop(data, options.device)
    plain(20)
    stacked(20)
    times = []
    for repeat in range(1, options.repeats + 1):
        alone = microseconds(plain, 4 * options.steps, 1)
        together = microseconds(stacked, options.steps, options.runs)
        times.append((alone, together))
        print(f"repeat {repeat}: plain {alone:.0f} µs, stacked {together:.0f} µs per run-step")
    alone, together = map(statistics.median, zip(*times, strict=True))
    print(f"median: plain {alone:.0f} µs, stacked {together:.0f} µs: {alone / together:.1f} times")


if __name__ == "__main__":
    main()
