"""Connects a C kernel to autograd."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from study.nn.kernels.library import using_kernels

Gradients = Sequence[Tensor | None]


class Fused(ABC):
    """One differentiable call of a C kernel. Its backward pass has no side effects.

    The C code computes first derivatives only. If a derivative must be differentiated again, as in
    a gradient penalty, autograd computes it through `reference` instead.
    """

    def __call__(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        if torch.is_grad_enabled():
            return _FusedFunction.apply(self, *inputs)
        return self.forward(inputs, keep=False)

    @abstractmethod
    def forward(self, inputs: Sequence[Tensor], keep: bool) -> tuple[Tensor, ...]:
        """Computes the outputs. With `keep`, it also saves what `backward` needs."""

    @abstractmethod
    def backward(
        self, inputs: Sequence[Tensor], grad_outputs: Sequence[Tensor], needed: Sequence[bool]
    ) -> Gradients:
        """Returns the gradient with respect to each input. One that is not `needed` may be None."""

    @abstractmethod
    def reference(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        """Computes the same outputs with PyTorch operations, without side effects."""


class _FusedFunction(torch.autograd.Function):
    """The autograd function that runs a `Fused` call."""

    @staticmethod
    def forward(ctx: Any, call: Fused, *inputs: Tensor) -> tuple[Tensor, ...]:
        ctx.call = call
        ctx.save_for_backward(*inputs)
        return call.forward(inputs, keep=True)

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        inputs, needed = ctx.saved_tensors, ctx.needs_input_grad[1:]
        if not torch.is_grad_enabled():
            return None, *ctx.call.backward(inputs, grad_outputs, needed)
        # With aliases, a gradient is not counted twice when one input depends on another.
        aliases = [tensor.view_as(tensor) for tensor in inputs]
        with using_kernels(None):
            outputs = ctx.call.reference(*aliases)
        pairs = zip(outputs, grad_outputs, strict=True)
        outputs, grad_outputs = zip(*(pair for pair in pairs if pair[0].requires_grad), strict=True)
        differentiated = [
            alias for alias, is_needed in zip(aliases, needed, strict=True) if is_needed
        ]
        gradients = iter(
            torch.autograd.grad(
                outputs, differentiated, grad_outputs, create_graph=True, allow_unused=True
            )
        )
        return None, *(next(gradients) if is_needed else None for is_needed in needed)


def is_dense_per_run(parameter: Tensor) -> bool:
    """Whether each run's values are contiguous in memory, as the kernels require."""
    strides, shape = parameter.stride(), parameter.shape
    expected = 1
    for i in range(len(shape) - 1, 0, -1):
        if shape[i] > 1 and strides[i] != expected:
            return False
        expected *= shape[i]
    return True


def empty_rows_last(like: Tensor, features: int) -> Tensor:
    """Allocates (runs, rows, features) with the rows last in memory. `like` gives runs and rows."""
    runs, rows = like.shape[:2]
    return like.new_empty_strided((runs, rows, features), (rows * features, 1, rows))
