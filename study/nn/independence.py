"""Differentiable measures of how far a batch's components are from independent, or from i.i.d."""

import torch
from torch import Tensor

_FREQUENCIES = (0.5, 1.0, 2.0)


def dependence(z: Tensor) -> Tensor:
    """Zero in expectation when the components are pairwise independent: (runs, rows, n) -> (runs,).

    Two variables are independent exactly when their characteristic function factorises, that is,
    when their sines and cosines are uncorrelated. This sums the squared covariances at a few
    frequencies over all pairs of standardised components, divided by n: HSIC with a small kernel.
    """
    runs, rows, n = z.shape
    centred = z.mT - z.mT.mean(2, keepdim=True)
    waves = _waves(centred * (centred.square().mean(2, keepdim=True) + 1e-8).rsqrt())
    waves = waves - waves.mean(3, keepdim=True)
    flat = waves.flatten(1, 2)
    pairs = (flat @ flat.mT / rows).square().view(runs, n, -1, n, waves.shape[2]).sum((2, 4))
    # Sampling alone gives a covariance the variance var × var / rows. Left in, that would reward
    # components for having constant waves.
    variance = waves.square().mean(3).sum(2, keepdim=True)
    pairs = pairs - variance * variance.mT / rows
    return (pairs.sum((1, 2)) - pairs.diagonal(dim1=1, dim2=2).sum(1)) / n


def marginal_mismatch(z: Tensor) -> Tensor:
    """How much the components' characteristic functions differ, on one scale for all: (runs,)."""
    centred = z.mT - z.mean((1, 2), keepdim=True)
    spread = (centred.square().mean((1, 2), keepdim=True) + 1e-8).sqrt()
    return _waves(centred / spread).mean(3).var(1, correction=0).sum(1)


def _waves(z: Tensor) -> Tensor:
    """(runs, n, rows) -> (runs, n, 2 × frequencies, rows)."""
    angles = torch.stack([frequency * z for frequency in _FREQUENCIES], dim=2)
    return torch.cat([angles.sin(), angles.cos()], dim=2)
