"""Runs loss terms through losses.c. Each function returns None for what it leaves to PyTorch."""

import ctypes
from collections.abc import Callable, Sequence

from torch import Tensor

from study.nn.kernels.fused import Fused, Gradients, empty_rows_last
from study.nn.kernels.library import kernels_for, over_runs, pack, view

Plain = Callable[..., tuple[Tensor, ...]]


def fused_row_loss(
    inputs: Sequence[Tensor], logistic: bool, scale: float, plain: Plain
) -> tuple[Tensor, ...] | None:
    """`plain(a, b)` or `plain(a)`, which is `RowLoss` of losses.c. `b` may need no gradient."""
    functions = _functions_for(inputs)
    if functions is None or any(tensor.requires_grad for tensor in inputs[1:]):
        return None
    return _RowLoss(functions, logistic, scale, plain)(*inputs)


def fused_posterior(
    inputs: Sequence[Tensor], limit: float, plain: Plain
) -> tuple[Tensor, ...] | None:
    """`plain(mean, log_var, noise)`, which is `Posterior` of losses.c."""
    functions = _functions_for(inputs)
    if functions is None or inputs[2].requires_grad:
        return None
    return _Posterior(functions, limit, plain)(*inputs)


def _functions_for(inputs: Sequence[Tensor]) -> ctypes.CDLL | None:
    shape = inputs[0].shape
    fit = len(shape) == 3 and 0 not in shape and all(tensor.shape == shape for tensor in inputs)
    return kernels_for(*inputs) if fit else None


class _RowLoss(Fused):
    def __init__(self, functions: ctypes.CDLL, logistic: bool, scale: float, plain: Plain) -> None:
        self._functions, self._logistic = functions, logistic
        self._scale, self._plain = scale, plain

    def forward(self, inputs: Sequence[Tensor], keep: bool) -> tuple[Tensor]:
        a, b = inputs[0], inputs[1] if len(inputs) > 1 else None
        self._struct = pack((*a.shape[1:], self._logistic, *view(a), *view(b)), self._scale)
        sums = a.new_empty(a.shape[:2])
        over_runs(self._functions.row_loss_forward, len(a), self._struct, pack(view(sums)))
        return (sums,)

    def backward(
        self, inputs: Sequence[Tensor], by_outputs: Sequence[Tensor], needed: Sequence[bool]
    ) -> Gradients:
        by_a = empty_rows_last(inputs[0], inputs[0].shape[2])
        call = pack((*view(by_outputs[0]), *view(by_a)))
        over_runs(self._functions.row_loss_backward, len(by_a), self._struct, call)
        return (by_a, None)[: len(inputs)]

    def reference(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return self._plain(*inputs)


class _Posterior(Fused):
    def __init__(self, functions: ctypes.CDLL, limit: float, plain: Plain) -> None:
        self._functions, self._limit, self._plain = functions, limit, plain

    def forward(self, inputs: Sequence[Tensor], keep: bool) -> tuple[Tensor, Tensor]:
        mean, log_var, noise = inputs
        fields = (*mean.shape[1:], *view(mean), *view(log_var), *view(noise))
        self._struct = pack(fields, self._limit)
        z, log_q = empty_rows_last(mean, mean.shape[2]), mean.new_empty(mean.shape[:2])
        call = pack((*view(z), *view(log_q)))
        over_runs(self._functions.posterior_forward, len(z), self._struct, call)
        return z, log_q

    def backward(
        self, inputs: Sequence[Tensor], by_outputs: Sequence[Tensor], needed: Sequence[bool]
    ) -> Gradients:
        by_z, by_log_q = by_outputs
        by_log_var = empty_rows_last(by_z, by_z.shape[2])
        call = pack((*view(by_z), *view(by_log_q), *view(by_log_var)))
        over_runs(self._functions.posterior_backward, len(by_z), self._struct, call)
        return by_z, by_log_var, None

    def reference(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return self._plain(*inputs)
