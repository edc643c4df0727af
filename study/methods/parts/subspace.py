"""Finds the subspace in which the rows lie, apart from noise."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from study.core.data import Array

_FLOOR = 1e-9
"""No variance is taken to be less than this share of the total."""
_MIN_GAP, _MAX_NOISE_SHARE = 4.0, 0.05


def count_dimensions(x: Array) -> int:
    """Return how many principal components of x (rows, features) stand above the noise.

    The noise starts at the last place where the variance falls by a factor of 4, if it then has two
    thirds of the components and under 5% of the variance. Otherwise all count but constant ones.
    """
    variances = np.linalg.eigvalsh(np.atleast_2d(np.cov(x, rowvar=False)))[::-1]
    variances = variances[variances > _FLOOR * variances.sum()]
    for count in range(len(variances) // 3, 1, -1):
        is_small = variances[count:].sum() < _MAX_NOISE_SHARE * variances.sum()
        if is_small and variances[count - 1] > _MIN_GAP * variances[count]:
            return count
    return max(1, len(variances))


class Subspace(nn.Module):
    """Whitens the leading principal components of x, and takes the others as Gaussian noise."""

    mean: Tensor
    axes: Tensor
    spreads: Tensor
    noise: Tensor

    def __init__(self, runs: int, features: int, components: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(runs, 1, features))
        self.register_buffer("axes", torch.zeros(runs, features, components))
        self.register_buffer("spreads", torch.ones(runs, 1, components))
        self.register_buffer("noise", torch.ones(runs, 1))

    def fit(self, run: int, x: Array) -> None:
        """Fit one run's subspace to x (rows, features)."""
        if not np.isfinite(x).all():
            return  # The run then diverges, and the other runs continue.
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(x, rowvar=False)))
        variances = variances.clip(min=_FLOOR * variances.sum())
        kept = self.axes.shape[2]
        self.mean[run] = torch.from_numpy(x.mean(0, dtype=np.float64))
        self.axes[run] = torch.from_numpy(axes[:, -kept:])
        self.spreads[run] = torch.from_numpy(np.sqrt(variances[-kept:]))
        self.noise[run] = variances[:-kept].mean() if kept < len(variances) else 1

    def forward(self, x: Tensor) -> Tensor:
        """Map x (runs, rows, features) to its whitened components (runs, rows, components)."""
        return (x - self.mean) @ self.axes / self.spreads

    def inverse(self, components: Tensor) -> Tensor:
        """Map whitened components to the x in the subspace that has them."""
        return (components * self.spreads) @ self.axes.mT + self.mean

    def log_density_of_rest(self, x: Tensor) -> Tensor:
        """Return log p(x) − log p(whitened components), (runs, rows)."""
        centred, others = x - self.mean, self.axes.shape[1] - self.axes.shape[2]
        errors = (centred - centred @ self.axes @ self.axes.mT).square().sum(2)
        log_noise = -(errors / self.noise + others * (2 * math.pi * self.noise).log()) / 2
        return log_noise - self.spreads.log().sum(2)
