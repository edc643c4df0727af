"""PCA and FastICA for several runs at once. They follow scikit-learn's definitions and signs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from study.methods.parts.linear import Affine
from study.nn.kernels.ica import fused_ica

_LEAST_VARIANCE = 1e-12
"""As a share of the largest. In a direction with less, x is constant to single precision."""
_TOLERANCE = 1e-4
"""FastICA has converged when no component's cosine with its last value is further from ±1."""


@dataclass(frozen=True)
class PrincipalAxes:
    """The mean and the covariance of each run's rows, in double precision.

    Attributes:
        mean: (runs, 1, n).
        axes: (runs, n, n). Each row is an axis, and its largest entry is positive.
        variances: (runs, n), along the axes and in falling order.
    """

    mean: Tensor
    axes: Tensor
    variances: Tensor

    @classmethod
    def of(cls, x: Tensor) -> "PrincipalAxes":
        """x is (runs, rows, n)."""
        # After the first row is taken off, a constant column is exactly zero whatever the rounding.
        first = x[:, :1].double()
        centred = x - first
        shift = centred.mean(1, keepdim=True)
        centred -= shift
        covariance = centred.mT @ centred / max(1, x.shape[1] - 1)
        # eigh raises on values that are not finite, and one run must not stop the others.
        variances, vectors = torch.linalg.eigh(covariance.nan_to_num(0, 0, 0))
        axes = vectors.mT.flip(1)
        signs = axes.gather(2, axes.abs().argmax(2, keepdim=True)).sign()
        return cls(first + shift, axes * signs, variances.flip(1).clamp(min=0))

    @property
    def varies(self) -> Tensor:
        """Whether x varies along each axis, (runs, n)."""
        return self.variances > _LEAST_VARIANCE * self.variances[:, :1]

    def whitening(self) -> Affine:
        """The map to uncorrelated components of variance 1. Where x does not vary they are 0."""
        scales = torch.where(self.varies, self.variances.rsqrt(), 0)
        return Affine.about(self.mean, scales[:, :, None] * self.axes)


def fit_pca(x: Tensor) -> Affine:
    """The map from x (runs, rows, n) to its principal components."""
    principal = PrincipalAxes.of(x)
    return Affine.about(principal.mean, principal.axes)


def fit_ica(
    x: Tensor,
    seeds: Sequence[int],
    iterations: int,
    sharpness: float = 1.0,
    dtype: torch.dtype = torch.float64,
) -> tuple[Affine, list[str | None]]:
    """FastICA's unmixing of x (runs, rows, n), and a warning for each run that did not converge.

    Directions in which x is constant cannot be whitened. They become the last outputs, and are 0.

    Args:
        seeds: Each run's seed for the starting point.
        sharpness: a in the contrast log cosh(a y).
        dtype: The precision of the passes over the rows. Single precision is much faster.
    """
    principal = PrincipalAxes.of(x)
    whitening, ranks, n = principal.whitening(), principal.varies.sum(1).tolist(), x.shape[2]
    start = np.tile(np.eye(n), (len(x), 1, 1))
    for matrix, seed, rank in zip(start, seeds, ranks, strict=True):
        matrix[:rank, :rank] = np.random.RandomState(seed).normal(size=(rank, rank))
    white, first = whitening(x).to(dtype), _orthogonal(torch.from_numpy(start).to(x.device))
    fused = fused_ica(white, first, ranks, iterations, sharpness, _TOLERANCE)
    rotation, converged = fused or _rotate(white.mT.contiguous(), first, iterations, sharpness)
    weight = (rotation * principal.varies[:, :, None]) @ whitening.weight

    warnings: list[str | None] = []
    for rank, is_done in zip(ranks, converged, strict=True):
        if rank == 0:
            warnings.append("FastICA was given a constant representation.")
        elif not is_done:
            warnings.append(f"FastICA did not converge in {iterations} iterations.")
        else:
            warnings.append(None)
    return Affine.about(principal.mean, weight), warnings


def _rotate(
    white: Tensor, start: Tensor, iterations: int, sharpness: float
) -> tuple[Tensor, list[bool]]:
    """The rotation W (runs, n, n) of white x (runs, n, rows), and whether each run converged.

    It repeats W ← E[g(W x) xᵀ] − diag(E[g′(W x)]) W with g(y) = tanh(a y), and makes W orthogonal
    each time (Hyvärinen, 1999). A run that has converged keeps its W.
    """
    runs, _, rows = white.shape
    rotation = start
    converged = white.new_zeros(runs, 1, 1, dtype=torch.bool)
    half = torch.empty_like(white)
    for _ in range(iterations):
        # Half of tanh(y) is sigmoid(2 y) − ½, which is several times faster on a CPU.
        torch.bmm((2 * sharpness * rotation).to(white.dtype), white, out=half).sigmoid_().sub_(0.5)
        squares = torch.linalg.vector_norm(half, dim=2, keepdim=True).square_()
        slopes = squares.mul_(-2 * sharpness).add_(sharpness * rows / 2)
        updated = _orthogonal(torch.addcmul(half @ white.mT, slopes, rotation, value=-1))
        cosines = (updated * rotation).sum(2, keepdim=True).abs_()
        rotation = torch.where(converged, rotation, updated)
        converged |= cosines.amin(1, keepdim=True) > 1 - _TOLERANCE
        if converged.all():
            break
    return rotation, converged.flatten().tolist()


def _orthogonal(matrix: Tensor) -> Tensor:
    """(W Wᵀ)^−½ W, the orthogonal matrix that is nearest to W."""
    squares, vectors = torch.linalg.eigh((matrix @ matrix.mT).nan_to_num_(0, 0, 0))
    scales = squares.clamp_(min=torch.finfo(squares.dtype).tiny).rsqrt_()
    return (vectors * scales[:, None]) @ (vectors.mT @ matrix)
