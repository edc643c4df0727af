"""Runs FastICA's iteration through ica.c."""

from collections.abc import Sequence
from ctypes import c_double, c_int64, c_void_p

import torch
from torch import Tensor

from study.nn.kernels.library import kernels_for

WHOLE_STEPS = 200
"""FastICA can cycle for ever on nearly Gaussian components. So its step is halved this often."""


def fused_ica(
    white: Tensor,
    start: Tensor,
    ranks: Sequence[int],
    iterations: int,
    sharpness: float,
    tolerance: float,
) -> tuple[Tensor, list[bool]] | None:
    """Returns each run's FastICA rotation and whether it converged, or None without a kernel.

    Args:
        white: (runs, rows, n). A run's first `ranks[run]` columns are whitened; the rest are zero.
        start: The initial rotations (runs, n, n), orthogonal within those columns.
    """
    # The kernel's tanh is exact to single precision only.
    if white.dtype != torch.float32 or (functions := kernels_for(white)) is None:
        return None
    _, rows, n = white.shape
    rotations = start.to(white.dtype).contiguous().clone()
    converged = []
    for x, rotation, rank in zip(white.contiguous(), rotations, ranks, strict=True):
        result = functions.ica_rotate(
            *map(c_int64, (rows, rank, n, iterations, WHOLE_STEPS)),
            *map(c_double, (sharpness, tolerance)),
            *map(c_void_p, (x.data_ptr(), rotation.data_ptr())),
        )
        if result < 0:
            raise MemoryError("The FastICA kernel could not allocate its scratch memory.")
        converged.append(bool(result))
    return rotations.to(start.dtype), converged
