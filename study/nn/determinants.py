"""Computes log-determinants with operations that a CUDA graph can capture."""

import torch
from torch import Tensor


def log_abs_det(matrices: Tensor) -> Tensor:
    """Returns log |det| of each matrix: (..., n, n) -> (...).

    On a GPU it avoids `torch.linalg.slogdet`, which may call libraries that wait for the device or
    lose a NaN.
    """
    return torch.linalg.slogdet(matrices).logabsdet if matrices.is_cpu else by_elimination(matrices)


def by_elimination(matrices: Tensor) -> Tensor:
    """Computes log |det| by Gaussian elimination with partial pivoting, in n rounds."""
    row_indices = torch.arange(matrices.shape[-1], device=matrices.device)[:, None]
    pivots = []
    for _ in range(matrices.shape[-1]):
        column = matrices[..., :1]
        is_pivot = row_indices == column.detach().abs().argmax(-2, keepdim=True)
        row = (matrices * is_pivot).sum(-2, keepdim=True)
        pivots.append(row[..., 0, 0])
        # This leaves the pivot's row at zero, so it is never chosen again.
        matrices = matrices[..., 1:] - column / row[..., :1] * row[..., 1:]
    return torch.stack(pivots).abs().log().sum(0)
