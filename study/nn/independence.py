"""Measures, differentiably, how far a batch's components are from independent or from i.i.d."""

import torch
from torch import Tensor

from study.nn.determinants import log_abs_det

_FREQUENCIES = (0.5, 1.0, 2.0)
_SKEW, _PEAK = 36 / (8 * 3**0.5 - 9), 24 / (16 * 3**0.5 - 27)


def hsic(z: Tensor) -> Tensor:
    """Measures the pairwise dependence of components by HSIC: (runs, rows, n) -> (runs,).

    Two variables are independent exactly when their characteristic function factorises, that is,
    when their sines and cosines are uncorrelated. This function sums the squared covariances at a
    few frequencies over all pairs of standardised components, and divides by n. That is the
    Hilbert–Schmidt independence criterion with a small kernel. Its expectation is zero for pairwise
    independent components.
    """
    runs, rows, n = z.shape
    features = _fourier_features(_standardised(z))
    features = features - features.mean(3, keepdim=True)
    flat = features.flatten(1, 2)
    pairs = (flat @ flat.mT / rows).square().view(runs, n, -1, n, features.shape[2]).sum((2, 4))
    # Sampling noise adds var × var / rows to each squared covariance. Without this correction,
    # the loss would reward components whose Fourier features are constant.
    variance = features.square().mean(3).sum(2, keepdim=True)
    pairs = pairs - variance * variance.mT / rows
    return (pairs.sum((1, 2)) - pairs.diagonal(dim1=1, dim2=2).sum(1)) / n


def mutual_information(z: Tensor) -> Tensor:
    """Estimates the components' mutual information, divided by n: (runs, rows, n) -> (runs,).

    Up to a constant, it is −½ log det (correlations) − Σ negentropy, with negentropy approximated
    as in Hyvärinen, New Approximations of Differential Entropy (1998). The constant is the same for
    all linear maps of one vector. So the estimate can compare representations only if the risk
    already fixes them up to a linear map.
    """
    _, rows, n = z.shape
    unit = _standardised(z)
    correlation = unit @ unit.mT / rows + 1e-3 * torch.eye(n, device=z.device, dtype=z.dtype)
    bump = (-0.5 * unit.square()).exp()
    skew, peak = (unit * bump).mean(2), bump.mean(2) - 0.5**0.5
    negentropy = _SKEW * skew.square() + _PEAK * peak.square()
    return -0.5 * log_abs_det(correlation) / n - negentropy.mean(1)


def marginal_mismatch(z: Tensor) -> Tensor:
    """Measures how much the components' distributions differ: (runs, rows, n) -> (runs,).

    It is the variance across components of their characteristic functions at a few frequencies. All
    components are standardised with one shared mean and scale.
    """
    centred = z.mT - z.mean((1, 2), keepdim=True)
    std = (centred.square().mean((1, 2), keepdim=True) + 1e-8).sqrt()
    return _fourier_features(centred / std).mean(3).var(1, correction=0).sum(1)


def _standardised(z: Tensor) -> Tensor:
    """Gives each component mean 0 and variance 1: (runs, rows, n) -> (runs, n, rows)."""
    centred = z.mT - z.mT.mean(2, keepdim=True)
    return centred * (centred.square().mean(2, keepdim=True) + 1e-8).rsqrt()


def _fourier_features(z: Tensor) -> Tensor:
    """Returns sines and cosines: (runs, n, rows) -> (runs, n, 2 × frequencies, rows)."""
    angles = torch.stack([frequency * z for frequency in _FREQUENCIES], dim=2)
    return torch.cat([angles.sin(), angles.cos()], dim=2)
