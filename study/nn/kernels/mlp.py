"""Runs a stacked MLP through mlp.c."""

import ctypes
from array import array
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from study.nn.kernels.fused import Fused, Gradients, empty_rows_last, is_dense_per_run
from study.nn.kernels.library import kernels_for, over_runs, pack, view

_MAX_WIDTH = 1024
"""With wider layers a run does not fit in the cache, and PyTorch's matrix products are faster."""
_NO_NORM = (0,) * 6


@dataclass(slots=True)
class Network:
    """The tensors and settings of an MLP, collected for one call of the kernel.

    Attributes:
        layers: Each one's weight (runs, outputs, inputs) and bias (runs, outputs, 1) and, with a
            batch norm, its scale and shift (runs, outputs).
        running: Each batch norm's running mean and variance, (runs, groups, outputs).
        activated: How many layers, from the first, end in a leaky ReLU.
        sizes: The number of rows in each of the batch norms' groups.
        training: Whether the batch norms use the batch's statistics.
        noise: Uniform draws (runs, rows, outputs) for each layer, from the first, with dropout.
    """

    layers: Sequence[Sequence[Tensor]]
    running: Sequence[tuple[Tensor, Tensor]]
    activated: int
    slope: float
    dropout: float
    sizes: Sequence[int]
    training: bool
    noise: Sequence[Tensor]


def fused_mlp(x: Tensor, network: Network) -> Tensor | None:
    """Applies the MLP to x (runs, rows, inputs), or returns None if the kernel does not apply.

    Invalid input also gives None, so that PyTorch raises its usual error.
    """
    parameters = [tensor for layer in network.layers for tensor in layer]
    functions = kernels_for(x, *parameters)
    layers = None if functions is None else _layer_fields(x, network)
    if functions is None or layers is None:
        return None
    return _FusedMLP(functions, network, layers)(x, *parameters)[0]


def fits_kernel(x: Tensor, network: Network) -> bool:
    """Whether `fused_mlp` would give a result."""
    parameters = (tensor for layer in network.layers for tensor in layer)
    return kernels_for(x, *parameters) is not None and _layer_fields(x, network) is not None


def _layer_fields(x: Tensor, network: Network) -> list[int] | None:
    """Returns the fields of each `Layer` in mlp.c, or None if the kernel does not support one."""
    if x.ndim != 3 or not x.numel() or sum(network.sizes) != x.shape[1]:
        return None
    if network.running and (1 in network.sizes if network.training else torch.is_grad_enabled()):
        return None
    runs, rows, inputs = x.shape
    fields: list[int] = []
    for i, (weight, bias, *norm) in enumerate(network.layers):
        outputs = weight.shape[1]
        noise = network.noise[i] if i < len(network.noise) else None
        if (
            max(inputs, outputs) > _MAX_WIDTH
            or (weight.shape, bias.shape) != ((runs, outputs, inputs), (runs, outputs, 1))
            or not (is_dense_per_run(weight) and is_dense_per_run(bias))
            or (noise is not None and noise.shape != (runs, rows, outputs))
        ):
            return None
        fields += (inputs, outputs, i < network.activated)
        fields += (weight.data_ptr(), weight.stride(0), bias.data_ptr(), bias.stride(0))
        for tensor in norm:
            if tensor.shape != (runs, outputs) or not is_dense_per_run(tensor):
                return None
            fields += (tensor.data_ptr(), tensor.stride(0))
        for tensor in network.running[i] if norm else ():
            expected = ((runs, len(network.sizes), outputs), x.dtype, True)
            if (tensor.shape, tensor.dtype, tensor.is_contiguous()) != expected:
                return None
            fields.append(tensor.data_ptr())
        fields += view(noise) if norm else _NO_NORM + view(noise)
        inputs = outputs
    return fields


class _FusedMLP(Fused):
    """One call of the MLP kernel."""

    def __init__(self, functions: ctypes.CDLL, network: Network, layers: list[int]) -> None:
        self._functions, self._network = functions, network
        self._arrays = array("q", network.sizes), array("q", layers)
        shape = (len(network.layers), sum(network.sizes), len(network.sizes), network.training)
        addresses = (values.buffer_info()[0] for values in self._arrays)
        self._struct = pack((*shape, *addresses), network.slope, network.dropout)

    def forward(self, inputs: Sequence[Tensor], keep: bool) -> tuple[Tensor]:
        x = inputs[0]
        y, memory = empty_rows_last(x, self._network.layers[-1][0].shape[1]), 0
        if keep:
            self._kept = x.new_empty(x.shape[0] * self._functions.mlp_kept(self._struct))
            memory = self._kept.data_ptr()
        call = pack((*view(x), *view(y), memory))
        over_runs(self._functions.mlp_forward, x.shape[0], self._struct, call, owner=self)
        return (y,)

    def backward(
        self, inputs: Sequence[Tensor], grad_outputs: Sequence[Tensor], needed: Sequence[bool]
    ) -> Gradients:
        x, *parameters = inputs
        grad_x = empty_rows_last(x, x.shape[2]) if needed[0] else None
        grad_parameters = [x.new_empty(parameter.shape) for parameter in parameters]
        fields = [*view(x), *view(grad_outputs[0]), *view(grad_x), self._kept.data_ptr()]
        call = pack(fields + [gradient.data_ptr() for gradient in grad_parameters])
        over_runs(self._functions.mlp_backward, x.shape[0], self._struct, call, owner=self)
        return grad_x, *grad_parameters

    def reference(self, *inputs: Tensor) -> tuple[Tensor]:
        network, parameters = self._network, iter(inputs[1:])
        h = inputs[0].mT
        for i, layer in enumerate(network.layers):
            weight, bias, *norm = (next(parameters) for _ in layer)
            h = torch.baddbmm(bias, weight, h)
            if norm:
                groups = (part for part in h.split(list(network.sizes), dim=2) if part.numel())
                h = torch.cat([F.layer_norm(part, part.shape[2:]) for part in groups], dim=2)
                h = h * norm[0][..., None] + norm[1][..., None]
            if i < network.activated:
                h = F.leaky_relu(h, network.slope)
            if i < len(network.noise):
                h = h * (network.noise[i].mT >= network.dropout) / (1 - network.dropout)
        return (h.mT,)
