"""Selects components of estimated latents and compares restarts, without the true latents."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import torch
from torch import Tensor

from study.core.data import Array
from study.metrics.correlation import best_matching, correlations, unit_series


def take_components(z: Tensor, components: Tensor) -> Tensor:
    """Select each run's `components` (runs, k) from z (runs, rows, n), as (runs, rows, k)."""
    run = torch.arange(len(z), device=z.device)[:, None]
    return z.mT[run, components].mT


def other_components(components: Tensor, n: int) -> Tensor:
    """Return the indices below n that are not in `components` (runs, k), as (runs, n − k)."""
    taken = (components[:, :, None] == torch.arange(n, device=components.device)).sum(1)
    return taken.argsort(dim=1, stable=True)[:, : n - components.shape[1]]


def domain_information(z_hat: Tensor, sizes: Sequence[int]) -> Tensor:
    """Return how much each component of z_hat (runs, rows, n) depends on the domain, (runs, n).

    `sizes` holds each domain's number of rows. The measure is log(pooled spread) − mean log(spread
    within a domain), which is the mutual information in nats if all distributions are Gaussian.
    """
    series = z_hat.mT.to(torch.float64, memory_format=torch.contiguous_format)
    domains = series.split([size for size in sizes if size], dim=2)
    within = torch.stack([_log_variance(part) for part in domains], dim=2).mean(2)
    return (_log_variance(series) - within) / 2


def most_changing(z_hat: Tensor, sizes: Sequence[int], count: int) -> Tensor:
    """Return the indices (runs, count) of the components with the most `domain_information`."""
    return domain_information(z_hat, sizes).neg().argsort(dim=1, stable=True)[:, :count]


def restart_correlations(estimates: Tensor, *, ranks: bool) -> Tensor:
    """Return the absolute correlations between the latents that a run's restarts estimate.

    `estimates` is (runs, restarts, rows, n), and the result is (runs, restarts, n, restarts, n).
    """
    runs, restarts, rows, n = estimates.shape
    series = unit_series(estimates.flatten(0, 1), ranks=ranks).reshape(runs, restarts * n, rows)
    return correlations(series, series).view(runs, restarts, n, restarts, n)


def agreement(tables: Array, restarts: int) -> Array:
    """Return each restart's mean MCC with the other restarts of its run.

    `tables` is one run's result from `restart_correlations`. Only the first `restarts` restarts are
    used, and there must be at least two.
    """
    total = np.zeros(restarts)
    for i, j in combinations(range(restarts), 2):
        total[[i, j]] += best_matching(tables[i, :, j]).mcc
    return total / (restarts - 1)


def _log_variance(series: Tensor) -> Tensor:
    return ((series - series.mean(2, keepdim=True)).square_().mean(2) + 1e-12).log()
