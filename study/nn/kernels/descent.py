"""Takes the optimiser's step through descent.c."""

import ctypes
from collections.abc import Callable, Sequence

from torch import Tensor

from study.nn.kernels.library import count, double, kernels_for, over_runs, pointer

_TENSORS = ("values", "gradient", "first", "second", "lr", "decay", "factors")


class _Descent(ctypes.Structure):
    _fields_ = (
        ("size", count),
        *((name, pointer) for name in _TENSORS),
        *((name, double) for name in ("clip", "momentum", "second_momentum", "epsilon")),
    )


def fused_descent(
    values: Tensor, others: Sequence[Tensor | None], constants: Sequence[float]
) -> Callable[[float, int], None] | None:
    """A function of the schedule's factor and the step's number, or None without a kernel.

    The arguments are `_Descent`'s fields in order. The tensors are contiguous, and must be kept.
    """
    if (library := kernels_for(values)) is None:
        return None
    addresses = [None if each is None else each.data_ptr() for each in (values, *others)]
    descent = ctypes.byref(_Descent(values.shape[1], *addresses, *constants))

    def descend(schedule: float, steps: int) -> None:
        over_runs(lambda *runs: library.descend(*runs, descent, schedule, steps), len(values))

    return descend
