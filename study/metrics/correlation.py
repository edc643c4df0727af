"""The mean correlation coefficient (MCC): are the latents found one by one?"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from study.core.data import Array
from study.metrics.ranks import mean_ranks


@dataclass(frozen=True)
class Matching:
    """True component `true[i]` goes with estimated component `estimated[i]`."""

    true: Array
    estimated: Array
    mcc: float


def unit_series(z: Tensor, *, ranks: bool) -> Tensor:
    """Each component of z (runs, rows, n), or its ranks, with mean 0 and length 1: (runs, n, rows).

    The dot product of two such series is their Pearson correlation or, with `ranks`, Spearman's.
    A constant component becomes zero.
    """
    return _unit(mean_ranks(z.mT) if ranks else z.mT)


def unit_ranks_within(z: Tensor, sizes: Sequence[int]) -> Tensor:
    """`unit_series` of ranks, for each domain by itself. `sizes` counts each domain's rows."""
    domains = mean_ranks(z.mT, sizes).split(list(sizes), dim=2)
    return torch.cat([_unit(ranks) for ranks in domains if ranks.shape[2]], dim=2)


def correlations(true: Tensor, estimated: Tensor) -> Tensor:
    """The absolute correlations (runs, n, n̂) of unit series (runs, n, rows) and (runs, n̂, rows)."""
    return (true @ estimated.mT).abs().clamp(max=1)


def correlations_within(true: Tensor, estimated: Tensor, sizes: Sequence[int]) -> Tensor:
    """`correlations` of results of `unit_ranks_within` in each domain, averaged over the domains.

    The domains' different means, which earn most of the pooled MCC, earn nothing here.
    """
    filled = [size for size in sizes if size]
    domains = zip(true.split(filled, dim=2), estimated.split(filled, dim=2), strict=True)
    return torch.stack([correlations(*pair) for pair in domains], dim=3).mean(3)


def best_matching(table: Array) -> Matching:
    """The one-to-one matching with the highest MCC, from one run's correlations (n, n̂).

    A true component that is left over counts as zero.
    """
    true, estimated = linear_sum_assignment(np.where(np.isnan(table), 0, table), maximize=True)
    return Matching(true, estimated, float(table[true, estimated].sum() / len(table)))


def match(z: Array, z_hat: Array, *, ranks: bool) -> Matching:
    """`best_matching` of one run's true latents (rows, n) and its estimates (rows, n̂)."""
    series = (unit_series(torch.from_numpy(part.copy())[None], ranks=ranks) for part in (z, z_hat))
    return best_matching(correlations(*series)[0].numpy())


def _unit(series: Tensor) -> Tensor:
    series = series.to(torch.float64, memory_format=torch.contiguous_format)
    # After the first value is taken off, a constant series is exactly zero whatever the rounding.
    centred = series - series[..., :1]
    centred -= centred.mean(-1, keepdim=True)
    length = torch.linalg.vector_norm(centred, dim=-1, keepdim=True)
    return centred.mul_(torch.where(length > 0, 1 / length, 0))
