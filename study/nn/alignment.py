"""Measures the distance between the features of different domains, with one value per run."""

import torch
from torch import Tensor

_BANDWIDTHS = (0.25, 0.5, 1.0, 2.0, 4.0)
_POWER_STEPS = 6
_SMOOTHING, _POLAR_STEPS = 1e-3, 24


def reverse_gradient(x: Tensor, factor: Tensor | float) -> Tensor:
    """Returns x unchanged, and multiplies its gradient by −factor in the backward pass.

    This is the gradient reversal layer of Ganin and Lempitsky, Unsupervised Domain Adaptation by
    Backpropagation (2015).
    """
    fixed = x.detach()
    return fixed + factor * (fixed - x)


def mmd(source: Tensor, target: Tensor) -> Tensor:
    """Estimates the squared maximum mean discrepancy without bias, (runs,).

    MMD² = E k(s, s′) + E k(t, t′) − 2 E k(s, t), as in Gretton et al., A Kernel Two-Sample Test
    (2012). k is the sum of five Gaussian kernels, whose bandwidths are multiples of the batch's
    mean squared distance. `source` is (runs, n, features) and `target` is (runs, m, features).
    """
    n, m = source.shape[1], target.shape[1]
    z = torch.cat([source, target], dim=1)
    norms = z.square().sum(2, keepdim=True)
    distances = (norms + norms.mT - 2 * z @ z.mT).clamp(min=0)
    scaled = distances / (distances.detach().mean((1, 2), keepdim=True) + 1e-12)
    weights = z.new_full((n + m, n + m), -1 / (n * m))
    weights[:n, :n].fill_(1 / (n * (n - 1)))
    weights[n:, n:].fill_(1 / (m * (m - 1)))
    weights.fill_diagonal_(0)
    kernel = torch.stack([(-scaled / bandwidth).exp() for bandwidth in _BANDWIDTHS]).sum(0)
    return (kernel * weights).sum((1, 2))


def top_singular_square(z: Tensor) -> Tensor:
    """Returns the largest squared singular value σ₁²: (runs, rows, features) -> (runs,).

    It uses power iteration, because an SVD would fail for the whole stack if one run is NaN.
    """
    with torch.no_grad():
        power = z.mT @ z
        for _ in range(_POWER_STEPS):
            power = power / (power.abs().amax((1, 2), keepdim=True) + 1e-30)
            power = power @ power
        projector = power / (power.diagonal(dim1=1, dim2=2).sum(1)[:, None, None] + 1e-30)
    return (z * (z @ projector)).sum((1, 2))


def nuclear_norm(matrices: Tensor) -> Tensor:
    """Returns Σ √(σ² + ε²) over the singular values: (..., rows, columns) -> (...).

    There is one σ for each column, and ε is a thousandth of the Frobenius norm. The gradient is the
    polar factor, found by the Newton–Schulz iteration, because an SVD fails if one run is NaN.
    """
    size = torch.linalg.matrix_norm(matrices.detach(), keepdim=True) + 1e-30
    identity = torch.eye(matrices.shape[-1], device=matrices.device, dtype=matrices.dtype)
    padded = torch.cat([matrices, _SMOOTHING * size * identity], dim=-2)
    polar = padded.detach() / size
    for _ in range(_POLAR_STEPS):
        polar = 1.5 * polar - 0.5 * polar @ (polar.mT @ polar)
    return (polar * padded).sum((-2, -1))


def moment_distance(sources: list[Tensor], target: Tensor) -> Tensor:
    """Returns the distance between the domains' first two moments, (runs,).

    It is the mean distance from a source to the target, plus the mean distance between two sources,
    as in Peng et al., Moment Matching for Multi-Source Domain Adaptation (2019). Each input is
    (runs, rows, features).
    """
    moments = [torch.stack([z.mean(1), z.square().mean(1)]) for z in (*sources, target)]
    stacked = torch.stack(moments)
    distance = ((stacked[:, None] - stacked[None]).square().sum(4) + 1e-12).sqrt().sum(2)
    count = len(sources)
    return distance[-1, :-1].mean(0) + distance[:-1, :-1].sum((0, 1)) / max(1, count * (count - 1))
