"""Differentiable measures of how far a batch's components are from independent, or from i.i.d."""

import torch
from torch import Tensor

from study.nn.determinants import log_abs_det

_FREQUENCIES = (0.5, 1.0, 2.0)
_SKEW, _PEAK = 36 / (8 * 3**0.5 - 9), 24 / (16 * 3**0.5 - 27)


def hsic(z: Tensor) -> Tensor:
    """Zero in expectation when the components are pairwise independent: (runs, rows, n) -> (runs,).

    Two variables are independent exactly when their characteristic function factorises, that is,
    when their sines and cosines are uncorrelated. This sums the squared covariances at a few
    frequencies over all pairs of standardised components, divided by n: HSIC with a small kernel.
    """
    runs, rows, n = z.shape
    waves = _waves(_standardised(z))
    waves = waves - waves.mean(3, keepdim=True)
    flat = waves.flatten(1, 2)
    pairs = (flat @ flat.mT / rows).square().view(runs, n, -1, n, waves.shape[2]).sum((2, 4))
    # Sampling alone gives a covariance the variance var × var / rows. Left in, that would reward
    # components for having constant waves.
    variance = waves.square().mean(3).sum(2, keepdim=True)
    pairs = pairs - variance * variance.mT / rows
    return (pairs.sum((1, 2)) - pairs.diagonal(dim1=1, dim2=2).sum(1)) / n


def mutual_information(z: Tensor) -> Tensor:
    """The components' mutual information over n, up to a constant: (runs, rows, n) -> (runs,).

    It is −½ log det (correlations) − Σ negentropy, with negentropy approximated as in Hyvärinen,
    New Approximations of Differential Entropy (1998). The constant is the same for all linear maps
    of one vector, so this compares representations only where the risk leaves no more freedom.
    """
    _, rows, n = z.shape
    unit = _standardised(z)
    correlation = unit @ unit.mT / rows + 1e-3 * torch.eye(n, device=z.device, dtype=z.dtype)
    bump = (-0.5 * unit.square()).exp()
    skew, peak = (unit * bump).mean(2), bump.mean(2) - 0.5**0.5
    negentropy = _SKEW * skew.square() + _PEAK * peak.square()
    return -0.5 * log_abs_det(correlation) / n - negentropy.mean(1)


def marginal_mismatch(z: Tensor) -> Tensor:
    """How much the components' characteristic functions differ, on one scale for all: (runs,)."""
    centred = z.mT - z.mean((1, 2), keepdim=True)
    spread = (centred.square().mean((1, 2), keepdim=True) + 1e-8).sqrt()
    return _waves(centred / spread).mean(3).var(1, correction=0).sum(1)


def _standardised(z: Tensor) -> Tensor:
    """(runs, rows, n) -> (runs, n, rows), each component with mean 0 and variance 1."""
    centred = z.mT - z.mT.mean(2, keepdim=True)
    return centred * (centred.square().mean(2, keepdim=True) + 1e-8).rsqrt()


def _waves(z: Tensor) -> Tensor:
    """(runs, n, rows) -> (runs, n, 2 × frequencies, rows)."""
    angles = torch.stack([frequency * z for frequency in _FREQUENCIES], dim=2)
    return torch.cat([angles.sin(), angles.cos()], dim=2)
