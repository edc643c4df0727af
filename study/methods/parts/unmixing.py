"""PCA and FastICA for several runs at once. They follow scikit-learn's definitions and signs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor

from study.core.settings import Settings
from study.methods.parts.linear import Affine
from study.nn.kernels.ica import WHOLE_STEPS, fused_ica

_MIN_VARIANCE_RATIO = 1e-12
"""Below this fraction of the largest variance, a direction is constant in single precision."""
_TOLERANCE = 1e-4
"""FastICA stops when each component's cosine with its previous value is this close to ±1."""


class IcaSettings(Settings):
    """Settings of FastICA.

    Attributes:
        ica_iterations: The largest number of FastICA iterations. Every 200, the step is halved,
            which ends a cycle. A run that is still moving at the end gets a note.
    """

    ica_iterations: PositiveInt = 30_000

    def essentials(self) -> dict[str, Any]:
        """Add the shorter steps to run ids, if there can be any."""
        has_shorter = self.ica_iterations > WHOLE_STEPS
        return super().essentials() | ({"whole_steps": WHOLE_STEPS} if has_shorter else {})


@dataclass(frozen=True)
class PrincipalAxes:
    """The mean and the eigendecomposed covariance of each run's rows, in double precision.

    Attributes:
        mean: The mean, (runs, 1, n).
        axes: The principal axes as rows, (runs, n, n). The largest entry of each is positive.
        variances: The variances along the axes in descending order, (runs, n).
    """

    mean: Tensor
    axes: Tensor
    variances: Tensor

    @classmethod
    def of(cls, x: Tensor) -> "PrincipalAxes":
        """Compute the principal axes of x (runs, rows, n)."""
        # Subtracting the first row makes a constant column exactly zero, whatever the rounding.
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
        return self.variances > _MIN_VARIANCE_RATIO * self.variances[:, :1]

    def whitening(self) -> Affine:
        """Return the map to uncorrelated components of variance 1, or 0 where x is constant."""
        scales = torch.where(self.varies, self.variances.rsqrt(), 0)
        return Affine.centred(self.mean, scales[:, :, None] * self.axes)


def fit_pca(x: Tensor) -> Affine:
    """Return the map from x (runs, rows, n) to its principal components."""
    principal = PrincipalAxes.of(x)
    return Affine.centred(principal.mean, principal.axes)


def fit_ica(
    x: Tensor,
    seeds: Sequence[int],
    iterations: int,
    sharpness: float = 1.0,
    dtype: torch.dtype = torch.float64,
) -> tuple[Affine, list[str | None]]:
    """Fit FastICA to x (runs, rows, n), and return the unmixing map and each run's warning.

    Directions in which x is constant cannot be whitened. They become the last outputs, and are 0.

    Args:
        seeds: Each run's seed for the starting point.
        sharpness: The constant a in the contrast log cosh(a y).
        dtype: The precision of the passes over the rows. Single precision is much faster.
    """
    principal = PrincipalAxes.of(x)
    whitening, ranks, n = principal.whitening(), principal.varies.sum(1).tolist(), x.shape[2]
    start = np.tile(np.eye(n), (len(x), 1, 1))
    for matrix, seed, rank in zip(start, seeds, ranks, strict=True):
        matrix[:rank, :rank] = np.random.RandomState(seed).normal(size=(rank, rank))
    whitened, initial = whitening(x).to(dtype), _orthogonal(torch.from_numpy(start).to(x.device))
    fused = fused_ica(whitened, initial, ranks, iterations, sharpness, _TOLERANCE)
    rotation, converged = fused or _rotate(whitened.mT.contiguous(), initial, iterations, sharpness)
    weight = (rotation * principal.varies[:, :, None]) @ whitening.weight

    warnings: list[str | None] = []
    for rank, has_converged in zip(ranks, converged, strict=True):
        if rank == 0:
            warnings.append("FastICA was given a constant representation.")
        elif not has_converged:
            warnings.append(f"FastICA did not converge in {iterations} iterations.")
        else:
            warnings.append(None)
    return Affine.centred(principal.mean, weight), warnings


def _rotate(
    whitened: Tensor, start: Tensor, iterations: int, sharpness: float
) -> tuple[Tensor, list[bool]]:
    """Return the rotation W (runs, n, n) of whitened x (runs, n, rows), and which runs converged.

    It repeats W ← E[g(W x) xᵀ] − diag(E[g′(W x)]) W with g(y) = tanh(a y), and makes W orthogonal
    each time (Hyvärinen, 1999). A run that has converged keeps its W.
    """
    runs, _, rows = whitened.shape
    rotation = start
    converged = whitened.new_zeros(runs, 1, 1, dtype=torch.bool)
    half_tanh = torch.empty_like(whitened)
    for step in range(iterations):
        # Half of tanh(y) is sigmoid(2 y) − ½, which is several times faster on a CPU.
        torch.bmm(
            (2 * sharpness * rotation).to(whitened.dtype), whitened, out=half_tanh
        ).sigmoid_().sub_(0.5)
        squares = torch.linalg.vector_norm(half_tanh, dim=2, keepdim=True).square_()
        slopes = squares.mul_(-2 * sharpness).add_(sharpness * rows / 2)
        updated = _orthogonal(torch.addcmul(half_tanh @ whitened.mT, slopes, rotation, value=-1))
        if step >= WHOLE_STEPS:
            is_flipped = (updated * rotation).sum(2, keepdim=True) < 0
            aligned = torch.where(is_flipped, -updated, updated)
            updated = _orthogonal(rotation.lerp(aligned, 0.5 ** (step // WHOLE_STEPS)))
        cosines = (updated * rotation).sum(2, keepdim=True).abs_()
        rotation = torch.where(converged, rotation, updated)
        converged |= cosines.amin(1, keepdim=True) > 1 - _TOLERANCE
        if converged.all():
            break
    return rotation, converged.flatten().tolist()


def _orthogonal(matrix: Tensor) -> Tensor:
    """Return (W Wᵀ)^−½ W, the orthogonal matrix that is nearest to W."""
    squares, vectors = torch.linalg.eigh((matrix @ matrix.mT).nan_to_num_(0, 0, 0))
    scales = squares.clamp_(min=torch.finfo(squares.dtype).tiny).rsqrt_()
    return (vectors * scales[:, None]) @ (vectors.mT @ matrix)
