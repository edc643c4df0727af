"""Runs a spline through spline.c."""

import ctypes
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from study.nn.domains import Domains
from study.nn.flows.splines import LinearRational, RationalQuadratic, Spline
from study.nn.kernels.library import (
    Parameter,
    count,
    double,
    kernels_for,
    over_runs,
    parameter,
    view,
)


class _Spline(ctypes.Structure):
    _fields_ = (
        *((name, count) for name in ("n", "domains", "bins", "stride")),
        ("bound", double),
        *((name, Parameter) for name in ("widths", "heights", "derivatives", "cuts")),
    )


def fuse_spline(spline: Spline) -> None:
    is_known = type(spline) in (LinearRational, RationalQuadratic)
    if is_known and (library := kernels_for(spline.widths)):
        spline.kernel = _Kernel(spline, library)


class _Kernel:
    def __init__(self, spline: Spline, library: ctypes.CDLL) -> None:
        self.anchor, self.library = spline.widths, library
        layout = (*self.anchor.shape[1:], self.anchor.stride(0), spline.bound)
        self._spline = ctypes.byref(_Spline(*layout, *map(parameter, spline.parameters())))

    def __call__(self, z: Tensor, domains: Domains) -> tuple[Tensor, Tensor] | None:
        runs, n, known, _ = self.anchor.shape
        expected = ((runs, sum(domains.sizes), n), known, self.anchor.dtype, self.anchor.device)
        if (z.shape, len(domains.sizes), z.dtype, z.device) != expected:
            return None
        z_tilde, log_slope = _Differentiable.apply(z, self.anchor, self, domains.sizes)
        return z_tilde, log_slope.sum(2)

    def call(self, function: Any, sizes: list[int], *tensors: Tensor) -> None:
        given = [(count * len(sizes))(*sizes), *(ctypes.byref(view(each)) for each in tensors)]
        over_runs(lambda *runs: function(*runs, self._spline, *given), len(self.anchor))


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, z: Tensor, anchor: Tensor, kernel: _Kernel, sizes: list[int]
    ) -> tuple[Tensor, Tensor]:
        z_tilde, log_slope = torch.empty_like(z), torch.empty_like(z)
        kernel.call(kernel.library.spline_forward, sizes, z, z_tilde, log_slope)
        ctx.save_for_backward(z)
        ctx.kernel, ctx.sizes = kernel, sizes
        return z_tilde, log_slope

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None, None]:
        (z,), kernel = ctx.saved_tensors, ctx.kernel
        kernel.call(
            kernel.library.spline_backward, ctx.sizes, z, *gradients, dz := torch.empty_like(z)
        )
        return dz, None, None, None
