"""Computes loss terms with losses.c. A function returns None if PyTorch must compute the term."""

import ctypes
from collections.abc import Callable, Sequence

from torch import Tensor

from study.nn.kernels.fused import Fused, Gradients, empty_rows_last
from study.nn.kernels.library import kernels_for, over_runs, pack, view

Reference = Callable[..., tuple[Tensor, ...]]


def fused_row_loss(
    inputs: Sequence[Tensor], logistic: bool, scale: float, reference: Reference
) -> tuple[Tensor, ...] | None:
    """Computes `reference(a, b)` or `reference(a)` with `RowLoss` of losses.c.

    The kernel gives no gradient for `b`, so it is not used if `b` requires one.
    """
    functions = _functions_for(inputs)
    if functions is None or any(tensor.requires_grad for tensor in inputs[1:]):
        return None
    return _RowLoss(functions, logistic, scale, reference)(*inputs)


def fused_posterior(
    inputs: Sequence[Tensor], limit: float, reference: Reference
) -> tuple[Tensor, ...] | None:
    """Computes `reference(mean, log_var, noise)` with `Posterior` of losses.c."""
    functions = _functions_for(inputs)
    if functions is None or inputs[2].requires_grad:
        return None
    return _Posterior(functions, limit, reference)(*inputs)


def _functions_for(inputs: Sequence[Tensor]) -> ctypes.CDLL | None:
    shape = inputs[0].shape
    supported = (
        len(shape) == 3 and 0 not in shape and all(tensor.shape == shape for tensor in inputs)
    )
    return kernels_for(*inputs) if supported else None


class _RowLoss(Fused):
    """One call of the kernel that sums a squared or logistic loss over each row."""

    def __init__(
        self, functions: ctypes.CDLL, logistic: bool, scale: float, reference: Reference
    ) -> None:
        self._functions, self._logistic = functions, logistic
        self._scale, self._reference = scale, reference

    def forward(self, inputs: Sequence[Tensor], keep: bool) -> tuple[Tensor]:
        a, b = inputs[0], inputs[1] if len(inputs) > 1 else None
        self._struct = pack((*a.shape[1:], self._logistic, *view(a), *view(b)), self._scale)
        sums = a.new_empty(a.shape[:2])
        over_runs(self._functions.row_loss_forward, len(a), self._struct, pack(view(sums)))
        return (sums,)

    def backward(
        self, inputs: Sequence[Tensor], grad_outputs: Sequence[Tensor], needed: Sequence[bool]
    ) -> Gradients:
        grad_a = empty_rows_last(inputs[0], inputs[0].shape[2])
        call = pack((*view(grad_outputs[0]), *view(grad_a)))
        over_runs(self._functions.row_loss_backward, len(grad_a), self._struct, call)
        return (grad_a, None)[: len(inputs)]

    def reference(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return self._reference(*inputs)


class _Posterior(Fused):
    """One call of the kernel that samples from a Gaussian posterior."""

    def __init__(self, functions: ctypes.CDLL, limit: float, reference: Reference) -> None:
        self._functions, self._limit, self._reference = functions, limit, reference

    def forward(self, inputs: Sequence[Tensor], keep: bool) -> tuple[Tensor, Tensor]:
        mean, log_var, noise = inputs
        fields = (*mean.shape[1:], *view(mean), *view(log_var), *view(noise))
        self._struct = pack(fields, self._limit)
        z, log_q = empty_rows_last(mean, mean.shape[2]), mean.new_empty(mean.shape[:2])
        call = pack((*view(z), *view(log_q)))
        over_runs(self._functions.posterior_forward, len(z), self._struct, call)
        return z, log_q

    def backward(
        self, inputs: Sequence[Tensor], grad_outputs: Sequence[Tensor], needed: Sequence[bool]
    ) -> Gradients:
        grad_z, grad_log_q = grad_outputs
        grad_log_var = empty_rows_last(grad_z, grad_z.shape[2])
        call = pack((*view(grad_z), *view(grad_log_q), *view(grad_log_var)))
        over_runs(self._functions.posterior_backward, len(grad_z), self._struct, call)
        return grad_z, grad_log_var, None

    def reference(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return self._reference(*inputs)
