"""R² of kernel ridge regression, which measures if a block of latents is recovered as a whole."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from study.metrics.correlation import unit_series
from study.nn.chunks import in_chunks

_LANDMARKS = 128
_SEARCH_BLOCK = 128
"""The farthest row is looked for in blocks of this many rows, since `argmax` is slow on a CPU."""
_GRAM_BLOCK = 32
"""The number of rows of a Gram matrix that are computed at once."""


def r2(y: Tensor, predicted: Tensor) -> Tensor:
    """Return the R² (runs, n) of each column of y (runs, rows, n).

    A constant column scores 1 if it is predicted exactly, and else 0.
    """
    y = y.double()
    error = (y - predicted).square_().mean(1)
    spread = (y - y.mean(1, keepdim=True)).square_().mean(1)
    return 1 - torch.where(spread > 0, error / spread, error.sign())


def standardised(values: Tensor) -> Tensor:
    """Scale each column of (runs, rows, n) to mean 0 and variance 1, or to 0 if it is constant."""
    return unit_series(values, ranks=False).mul_(math.sqrt(values.shape[1])).mT


def kernel_r2(inputs: Tensor, targets: Tensor) -> Tensor:
    """Return the R² (runs, m) of predicting `targets` (runs, rows, m) from `inputs`.

    `inputs` is (runs, rows, n), and `targets` must come from `standardised`. The model is RBF
    kernel ridge regression (gamma 1 / n, penalty 1), fitted on the even rows and scored on the odd
    ones. The kernel is approximated from landmarks (Nyström's method), which makes the cost linear
    in the number of rows.
    """
    runs, rows, n = inputs.shape
    if n == 0:
        return targets.new_zeros(runs, targets.shape[2])
    x = standardised(inputs).mT
    # Each row x is extended to (x, ‖x‖², 1), so that a squared distance is one dot product.
    squares = x.square().sum(1, keepdim=True)
    extended = [x, squares, torch.ones_like(squares)]
    even, odd = (torch.cat([part[..., start::2] for part in extended], 1) for start in (0, 1))
    count = min(_LANDMARKS * min(n, 4) // 2, even.shape[2])
    landmarks = _farthest_point_sample(even, count)
    return in_chunks(_ridge_r2, even, odd, landmarks, targets, values_per_run=count * rows // 2)


def _ridge_r2(even: Tensor, odd: Tensor, landmarks: Tensor, targets: Tensor) -> Tensor:
    """Fit on `even` and score on `odd`. Like `landmarks`, both are (runs, n + 2, rows)."""
    # exp(−d / n) is computed as a power of 2, which is twice as fast.
    exponents = _distance_form(landmarks).mT * (-math.log2(math.e) / (even.shape[1] - 2))
    kernel = (exponents @ even).exp2_()
    system = _gram(kernel) + (exponents @ landmarks).exp2_()
    system.diagonal(dim1=1, dim2=2).add_(1e-8)
    weights = torch.linalg.solve_ex(system, (targets[:, ::2].mT.contiguous() @ kernel.mT).mT).result
    del kernel
    predicted = weights.mT @ (exponents @ odd).exp2_()
    return r2(targets[:, 1::2], predicted.mT)


def _distance_form(extended: Tensor) -> Tensor:
    """Map (x, ‖x‖², 1) to (−2 x, 1, ‖x‖²), whose dot product with (y, ‖y‖², 1) is ‖x − y‖²."""
    return torch.cat([-2 * extended[:, :-2], extended[:, -2:].flip(1)], dim=1)


def _gram(matrix: Tensor) -> Tensor:
    """Return matrix @ matrixᵀ. It is symmetric, so little more than its lower half is computed."""
    runs, size, _ = matrix.shape
    lower = matrix.new_zeros(runs, size, size)
    for start in range(0, size, _GRAM_BLOCK):
        stop = start + _GRAM_BLOCK
        lower[:, start:stop, :stop] = matrix[:, start:stop] @ matrix[:, :stop].mT
    return lower.tril() + lower.tril(-1).mT


def _farthest_point_sample(extended: Tensor, count: int) -> Tensor:
    """Pick `count` extended rows (runs, n + 2, rows), each the farthest from those before it.

    The first is the row nearest to the mean.
    """
    runs, width, rows = extended.shape
    padded = F.pad(extended, (0, -rows % _SEARCH_BLOCK))
    forms = _distance_form(padded).mT.reshape(-1, 1, width)
    nearest = torch.full_like(padded[:, :1], torch.inf)
    nearest[..., rows:] = -torch.inf
    blocks = nearest.view(-1, _SEARCH_BLOCK)
    # Rows and blocks are numbered consecutively across all runs.
    run = torch.arange(runs, device=extended.device)
    first_row, first_block = run * padded.shape[2], run * (len(blocks) // runs)
    chosen = [extended[:, -2].argmin(1) + first_row]
    for _ in range(count - 1):
        torch.minimum(nearest, forms.index_select(0, chosen[-1]).bmm(padded), out=nearest)
        block = blocks.amax(1).view(runs, -1).argmax(1).add_(first_block)
        chosen.append(blocks.index_select(0, block).argmax(1).add_(block, alpha=_SEARCH_BLOCK))
    positions = torch.stack(chosen, dim=1) - first_row[:, None]
    return padded.take_along_dim(positions[:, None], dim=2)
