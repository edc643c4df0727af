"""Runs a spline through spline.c."""

import ctypes
from array import array
from collections.abc import Callable, Sequence

from torch import Tensor

from study.nn.kernels.fused import Fused, Gradients, empty_rows_last, is_dense_per_run
from study.nn.kernels.library import kernels_for, over_runs, pack, view

Transform = Callable[..., tuple[Tensor, Tensor]]


def fused_spline(
    z: Tensor, parameters: Sequence[Tensor], sizes: Sequence[int], bound: float, plain: Transform
) -> tuple[Tensor, ...] | None:
    """`plain(z, *parameters)`, or None for what is left to PyTorch.

    `parameters` are the widths, heights, derivatives and any cuts, and `sizes` the domains' rows.
    """
    functions = kernels_for(z, *parameters)
    runs, n, domains, bins = parameters[0].shape
    shapes = [(runs, n, domains, bins - (i == 2)) for i in range(len(parameters))]
    if functions is None or (z.shape, len(sizes)) != ((runs, sum(sizes), n), domains):
        return None
    if [p.shape for p in parameters] != shapes or not all(map(is_dense_per_run, parameters)):
        return None
    return _Call(functions, parameters, sizes, bound, plain)(z, *parameters)


class _Call(Fused):
    def __init__(
        self,
        functions: ctypes.CDLL,
        parameters: Sequence[Tensor],
        sizes: Sequence[int],
        bound: float,
        plain: Transform,
    ) -> None:
        self._functions, self._plain, self._sizes = functions, plain, array("q", sizes)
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
        self, inputs: Sequence[Tensor], by_outputs: Sequence[Tensor], needed: Sequence[bool]
    ) -> Gradients:
        (z, *parameters), (by_z_tilde, by_log_det) = inputs, by_outputs
        by_z = empty_rows_last(z, z.shape[2])
        by_parameters = [z.new_empty(parameter.shape) for parameter in parameters]
        fields = [*view(z), *view(by_z_tilde), *view(by_log_det)]
        fields += (*view(by_z), *(gradient.data_ptr() for gradient in by_parameters), 0)
        call = pack(fields)
        over_runs(self._functions.spline_backward, z.shape[0], self._struct, call, owner=self)
        return by_z, *by_parameters

    def reference(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        return self._plain(*inputs)
