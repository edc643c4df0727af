"""Runs a spline through spline.c."""

import ctypes
from array import array
from collections.abc import Callable, Sequence

from torch import Tensor

from study.nn.kernels.fused import Fused, Gradients, empty_rows_last, is_dense_per_run
from study.nn.kernels.library import kernels_for, over_runs, pack, view

Transform = Callable[..., tuple[Tensor, Tensor]]


def fused_spline(
    z: Tensor,
    parameters: Sequence[Tensor],
    sizes: Sequence[int],
    bound: float,
    reference: Transform,
) -> tuple[Tensor, ...] | None:
    """Computes `reference(z, *parameters)` in C, or returns None if the kernel does not apply.

    `parameters` are the widths, heights, derivatives and any cuts. `sizes` is the number of rows in
    each domain.
    """
    functions = kernels_for(z, *parameters)
    runs, n, domains, bins = parameters[0].shape
    shapes = [(runs, n, domains, bins - (i == 2)) for i in range(len(parameters))]
    if functions is None or (z.shape, len(sizes)) != ((runs, sum(sizes), n), domains):
        return None
    if [parameter.shape for parameter in parameters] != shapes or not all(
        map(is_dense_per_run, parameters)
    ):
        return None
    return _FusedSpline(functions, parameters, sizes, bound, reference)(z, *parameters)


class _FusedSpline(Fused):
    """One call of the spline kernel."""

    def __init__(
        self,
        functions: ctypes.CDLL,
        parameters: Sequence[Tensor],
        sizes: Sequence[int],
        bound: float,
        reference: Transform,
    ) -> None:
        self._functions, self._reference, self._sizes = functions, reference, array("q", sizes)
        fields = [*parameters[0].shape[1:], sum(sizes), self._sizes.buffer_info()[0]]
        for parameter in parameters:
            fields += (parameter.data_ptr(), parameter.stride(0))
        self._struct = pack(fields + [0, 0] * (4 - len(parameters)), bound)

    def forward(self, inputs: Sequence[Tensor], keep: bool) -> tuple[Tensor, Tensor]:
        z = inputs[0]
        z_tilde, log_det = empty_rows_last(z, z.shape[2]), z.new_empty(z.shape[:2])
        call = pack((*view(z), *view(z_tilde), *view(log_det)))
        over_runs(self._functions.spline_forward, z.shape[0], self._struct, call, owner=self)
        return z_tilde, log_det

    def backward(
        self, inputs: Sequence[Tensor], grad_outputs: Sequence[Tensor], needed: Sequence[bool]
    ) -> Gradients:
        (z, *parameters), (grad_z_tilde, grad_log_det) = inputs, grad_outputs
        grad_z = empty_rows_last(z, z.shape[2])
        grad_parameters = [z.new_empty(parameter.shape) for parameter in parameters]
        fields = [*view(z), *view(grad_z_tilde), *view(grad_log_det)]
        fields += (*view(grad_z), *(gradient.data_ptr() for gradient in grad_parameters), 0)
        call = pack(fields)
        over_runs(self._functions.spline_backward, z.shape[0], self._struct, call, owner=self)
        return grad_z, *grad_parameters

    def reference(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        return self._reference(*inputs)
