"""Computes common layers for all runs at once, several times faster than `vmap` does.

Convolutions, pooling and batch norm take the runs as further channels, and keep these last in
memory. A few channels of each run then fill the processor's vectors together. Linear layers keep
the rows last, as the built-in ones do.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from study.nn.kernels.mlp import Network, fused_mlp
from study.nn.stacking.operations import Operations, Rules

_Function = Callable[..., Tensor]


def as_channels(function: _Function, x: Tensor) -> Tensor:
    """Applies a function of images to x (runs, rows, channels, length), or with two sides."""
    images = x if x.ndim == 5 else x.unsqueeze(3)
    merged = images.permute(1, 3, 4, 0, 2).contiguous().flatten(3).permute(0, 3, 1, 2)
    y = function(merged).unflatten(1, (len(x), -1)).transpose(0, 1)
    return y if x.ndim == 5 else y.squeeze(3)


def _for_images(size: Any, height: int) -> Any:
    """Turns a size of a 1-D layer into one for images with a single line."""
    if isinstance(size, str) or size is None or size in ([], ()):
        return size
    return (height, *size) if isinstance(size, Sequence) else (height, size)


def _flat(values: Tensor | None) -> Tensor | None:
    return None if values is None else values.flatten(0, 1)


def _linear(
    operations: Operations,
    function: _Function,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
) -> Tensor:
    if bias is None or (input.ndim, weight.ndim, bias.ndim) != (2, 2, 1):
        return function(input, weight, bias)

    def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        layer = (weight, bias[..., None])
        y = fused_mlp(x, Network([layer], [], 0, 1.0, 0.0, [x.shape[1]], False, []))
        return torch.baddbmm(layer[1], weight, x.mT).mT if y is None else y

    return operations.on_all_runs(linear, input, weight, bias)


def _convolution(
    operations: Operations,
    function: _Function,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    if input.ndim != weight.ndim:
        return function(input, weight, bias, stride, padding, dilation, groups)
    if input.ndim == 3:
        weight = weight.unsqueeze(2)
        stride, padding, dilation = map(_for_images, (stride, padding, dilation), (1, 0, 1))

    def convolve(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        settings = (weight.flatten(0, 1), _flat(bias), stride, padding, dilation, len(x) * groups)
        return as_channels(lambda images: F.conv2d(images, *settings), x)

    return operations.on_all_runs(convolve, input, weight, bias)


def _pooling(
    of_images: _Function,
    names: Sequence[str],
    operations: Operations,
    function: _Function,
    input: Tensor,
    *arguments: Any,
    **options: Any,
) -> Tensor:
    """`names` are the sizes that `function` takes after its input."""
    if input.ndim != (4 if function is of_images else 3):
        return function(input, *arguments, **options)
    if function is not of_images:
        heights = {name: int(name != "padding") for name in names}
        sizes = map(_for_images, arguments, heights.values())
        arguments = (*sizes, *arguments[len(names) :])
        options |= {k: _for_images(options[k], heights[k]) for k in options.keys() & heights}

    def pool(images: Tensor) -> Tensor:
        return of_images(images, *arguments, **options)

    return operations.on_all_runs(partial(as_channels, pool), input)


def _batch_norm(
    operations: Operations,
    function: _Function,
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    **options: Any,
) -> Tensor:
    tensors = (running_mean, running_var, weight, bias)
    if input.ndim > 4:
        return function(input, *tensors, **options)

    def normalise(x: Tensor, *tensors: Tensor | None) -> Tensor:
        # The statistics are updated in place, so they must not be copied.
        mean, var = (None if own is None else own.view(-1) for own in tensors[:2])

        def norm(merged: Tensor) -> Tensor:
            return function(merged, mean, var, *map(_flat, tensors[2:]), **options)

        if x.ndim > 3:
            return as_channels(norm, x)
        return norm(x.mT.contiguous().flatten(0, 1)[None])[0].unflatten(0, (len(x), -1)).mT

    return operations.on_all_runs(normalise, input, *tensors)


def _view(operations: Operations, function: _Function, x: Tensor, *shape: Any, **more: Any) -> Any:
    """The layers above arrange their outputs in another way than the module expects."""
    try:
        return function(x, *shape, **more)
    except RuntimeError:
        return function(x.contiguous(), *shape, **more)


_WINDOW = ("kernel_size", "stride", "padding")
RULES: Rules = {
    F.linear: _linear,
    F.conv1d: _convolution,
    F.conv2d: _convolution,
    F.batch_norm: _batch_norm,
    Tensor.view: _view,
    Tensor.view_as: _view,
    **{
        function: partial(_pooling, functions[1], names)
        for *functions, names in (
            (F.max_pool1d, F.max_pool2d, (*_WINDOW, "dilation")),
            (F.avg_pool1d, F.avg_pool2d, _WINDOW),
            (F.adaptive_avg_pool1d, F.adaptive_avg_pool2d, ("output_size",)),
            (F.adaptive_max_pool1d, F.adaptive_max_pool2d, ("output_size",)),
        )
        for function in functions
    },
}
