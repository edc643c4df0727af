"""Runs a stacked MLP through mlp.c."""

import ctypes
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from study.nn.domains import Domains
from study.nn.kernels.library import (
    Parameter,
    View,
    count,
    double,
    kernels_for,
    over_runs,
    parameter,
    pointer,
    view,
)
from study.nn.layers import MLP, BatchNorm, Linear

_WIDEST = 1024
"""Past this, a run no longer fits the cache, and PyTorch's matrix products are faster."""
_NARROW = 32
"""Fewer features than this go back with their rows last in memory, as from `Linear`."""


class _Layer(ctypes.Structure):
    _fields_ = (
        *((name, count) for name in ("inputs", "outputs", "activated")),
        *((name, Parameter) for name in ("weight", "bias", "scale", "shift")),
        *((name, pointer) for name in ("running_mean", "running_var")),
        ("noise", View),
    )


class _Network(ctypes.Structure):
    _fields_ = (
        *((name, count) for name in ("depth", "stride", "rows", "groups", "training")),
        *((name, double) for name in ("slope", "dropout")),
        ("sizes", ctypes.POINTER(count)),
        ("layers", ctypes.POINTER(_Layer)),
    )


def fuse_mlp(mlp: MLP) -> None:
    weights = [layer.weight for layer in mlp.layers if isinstance(layer, Linear)]
    width = max(size for weight in weights for size in weight.shape[1:])
    if width <= _WIDEST and (library := kernels_for(weights[0])):
        mlp.kernel = _Kernel(mlp, weights[0], library)


class _Kernel:
    def __init__(self, mlp: MLP, anchor: Tensor, library: ctypes.CDLL) -> None:
        self.mlp, self.anchor, self.library = mlp, anchor, library
        self._layers = (_Layer * len(mlp.layers))()
        self._groups = 1
        for i, (own, layer) in enumerate(zip(self._layers, mlp.layers, strict=True)):
            assert isinstance(layer, Linear)
            own.outputs, own.inputs = layer.weight.shape[1:]
            own.activated = i < mlp.activated
            own.weight, own.bias = parameter(layer.weight), parameter(layer.bias)
        for own, norm in zip(self._layers, mlp.norms, strict=False):
            assert isinstance(norm, BatchNorm)
            own.scale, own.shift = parameter(norm.weight), parameter(norm.bias)
            own.running_mean = norm.running_mean.data_ptr()
            own.running_var = norm.running_var.data_ptr()
            self._groups = norm.running_mean.shape[1]
        self.outputs = self._layers[-1].outputs
        self._expected = (len(anchor), anchor.shape[2], anchor.dtype, anchor.device)

    def __call__(self, x: Tensor, domains: Domains, noise: Sequence[Tensor]) -> Tensor | None:
        """None for what it leaves to PyTorch, which includes input that PyTorch will refuse."""
        mlp, learns = self.mlp, torch.is_grad_enabled()
        if x.ndim != 3 or (len(x), x.shape[2], x.dtype, x.device) != self._expected:
            return None
        rows = x.shape[1]
        sizes = domains.sizes if self._groups > 1 else [rows]
        if (len(sizes), sum(sizes)) != (self._groups, rows) or not rows:
            return None
        if self._layers[0].running_mean and (1 in sizes if mlp.training else learns):
            return None
        layers = type(self._layers).from_buffer_copy(self._layers)
        for layer, draws in zip(layers, noise, strict=False):
            layer.noise = view(draws)
        shape = (len(layers), self.anchor.stride(0), rows, len(sizes), mlp.training)
        network = _Network(*shape, mlp.slope, mlp.dropout, (count * len(sizes))(*sizes), layers)
        if learns:
            return _Differentiable.apply(x, self.anchor, self, network)
        return self.forward(x, network, keep=False)[0]

    def forward(self, x: Tensor, network: _Network, keep: bool) -> tuple[Tensor, Tensor]:
        """The output, and with `keep` what the backward pass needs."""
        y, size = _empty(x, self.outputs), self.library.mlp_kept(ctypes.byref(network))
        kept = x.new_empty(len(x), size)
        self._call(self.library.mlp_forward, network, [x, y], kept.data_ptr(), keep)
        return y, kept

    def backward(
        self, x: Tensor, network: _Network, kept: Tensor, dy: Tensor, dx: Tensor | None
    ) -> None:
        self._call(self.library.mlp_backward, network, [x, dy, dx], kept.data_ptr())

    def _call(
        self, function: Any, network: _Network, tensors: Sequence[Tensor | None], *rest: int
    ) -> None:
        given = [ctypes.byref(each) for each in (network, *map(view, tensors))]
        size = self.library.mlp_scratch(given[0])

        def call(first: int, last: int) -> None:
            scratch = torch.empty(size, dtype=self.anchor.dtype)
            function(first, last, scratch.data_ptr(), *given, *rest)

        over_runs(call, len(self.anchor))


class _Differentiable(torch.autograd.Function):
    """`anchor`, one of the parameters, puts it in the graph when x needs no gradient."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, anchor: Tensor, kernel: _Kernel, network: _Network) -> Tensor:
        y, kept = kernel.forward(x, network, keep=True)
        ctx.save_for_backward(x, kept)
        ctx.kernel, ctx.network = kernel, network
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, None, None, None]:
        x, kept = ctx.saved_tensors
        dx = _empty(x, x.shape[2]) if ctx.needs_input_grad[0] else None
        ctx.kernel.backward(x, ctx.network, kept, dy, dx)
        return dx, None, None, None


def _empty(x: Tensor, features: int) -> Tensor:
    runs, rows, _ = x.shape
    strides = (1, rows) if features < _NARROW else (features, 1)
    return x.new_empty_strided((runs, rows, features), (rows * features, *strides))
