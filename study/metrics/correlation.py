"""The mean correlation coefficient (MCC), which measures if each latent is recovered."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from study.core.data import Array
from study.metrics.ranks import mean_ranks


@dataclass(frozen=True)
class Matching:
    """A one-to-one assignment of estimated latents to true latents.

    Attributes:
        true: The indices of the true components.
        estimated: The index of the estimated component that is matched to each of `true`.
        mcc: The mean absolute correlation under this assignment.
    """

    true: Array
    estimated: Array
    mcc: float


def unit_series(z: Tensor, *, ranks: bool) -> Tensor:
    """Centre each component of z (runs, rows, n) and scale it to length 1, as (runs, n, rows).

    The dot product of two such series is their Pearson correlation. With `ranks`, the values are
    replaced by their ranks first, which gives Spearman's. A constant component becomes zero.
    """
    return _centre_and_normalise(mean_ranks(z.mT) if ranks else z.mT)


def unit_ranks_within(z: Tensor, sizes: Sequence[int]) -> Tensor:
    """Apply `unit_series` with ranks to each domain separately.

    `sizes` holds each domain's number of rows.
    """
    domains = mean_ranks(z.mT, sizes).split(list(sizes), dim=2)
    return torch.cat([_centre_and_normalise(ranks) for ranks in domains if ranks.shape[2]], dim=2)


def correlations(true: Tensor, estimated: Tensor) -> Tensor:
    """Return the absolute correlations (runs, n, n̂) between two results of `unit_series`.

    `true` is (runs, n, rows), and `estimated` is (runs, n̂, rows).
    """
    return (true @ estimated.mT).abs().clamp(max=1)


def correlations_within(true: Tensor, estimated: Tensor, sizes: Sequence[int]) -> Tensor:
    """Return the absolute correlations within each domain, averaged over the domains.

    The inputs come from `unit_ranks_within`. Differences between the domains' means account for
    most of the pooled MCC, but add nothing here.
    """
    nonempty = [size for size in sizes if size]
    domains = zip(true.split(nonempty, dim=2), estimated.split(nonempty, dim=2), strict=True)
    return torch.stack([correlations(*pair) for pair in domains], dim=3).mean(3)


def best_matching(table: Array) -> Matching:
    """Find the one-to-one matching with the highest MCC, from one run's correlations (n, n̂).

    A true component that has no match counts as a correlation of zero.
    """
    from scipy.optimize import linear_sum_assignment

    true, estimated = linear_sum_assignment(np.where(np.isnan(table), 0, table), maximize=True)
    return Matching(true, estimated, float(table[true, estimated].sum() / len(table)))


def match(z: Array, z_hat: Array, *, ranks: bool) -> Matching:
    """Find the best matching between one run's true latents (rows, n) and estimates (rows, n̂)."""
    series = (unit_series(torch.from_numpy(part.copy())[None], ranks=ranks) for part in (z, z_hat))
    return best_matching(correlations(*series)[0].numpy())


def _centre_and_normalise(series: Tensor) -> Tensor:
    series = series.to(torch.float64, memory_format=torch.contiguous_format)
    # Subtracting the first value makes a constant series exactly zero, whatever the rounding.
    centred = series - series[..., :1]
    centred -= centred.mean(-1, keepdim=True)
    length = torch.linalg.vector_norm(centred, dim=-1, keepdim=True)
    return centred.mul_(torch.where(length > 0, 1 / length, 0))
