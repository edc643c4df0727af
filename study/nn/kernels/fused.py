"""Makes a C kernel an ordinary operation for autograd."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from study.nn.kernels.library import using_kernels

Gradients = Sequence[Tensor | None]


class Fused(ABC):
    """One call of a kernel. Its backward pass returns gradients and changes nothing else.

    The C code gives first derivatives. When a derivative is itself to be differentiated, as in a
    gradient penalty, it is taken through `reference` instead.
    """

    def __call__(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        if torch.is_grad_enabled():
            return _Operation.apply(self, *inputs)
        return self.forward(inputs, keep=False)

    @abstractmethod
    def forward(self, inputs: Sequence[Tensor], keep: bool) -> tuple[Tensor, ...]:
        """The outputs. With `keep`, `backward` may follow."""

    @abstractmethod
    def backward(
        self, inputs: Sequence[Tensor], by_outputs: Sequence[Tensor], needed: Sequence[bool]
    ) -> Gradients:
        """The gradient by each input. One that is not `needed` may be None."""

    @abstractmethod
    def reference(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        """The same outputs from PyTorch's operations, with no side effect."""


class _Operation(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Fused, *inputs: Tensor) -> tuple[Tensor, ...]:
        ctx.call = call
        ctx.save_for_backward(*inputs)
        return call.forward(inputs, keep=True)

    @staticmethod
    def backward(ctx: Any, *by_outputs: Tensor) -> tuple[Tensor | None, ...]:
        inputs, needed = ctx.saved_tensors, ctx.needs_input_grad[1:]
        if not torch.is_grad_enabled():
            return None, *ctx.call.backward(inputs, by_outputs, needed)
        # Through aliases, one input that depends on another is not counted twice.
        aliases = [tensor.view_as(tensor) for tensor in inputs]
        with using_kernels(None):
            outputs = ctx.call.reference(*aliases)
        pairs = zip(outputs, by_outputs, strict=True)
        outputs, by_outputs = zip(*(pair for pair in pairs if pair[0].requires_grad), strict=True)
        wanted = [alias for alias, is_needed in zip(aliases, needed, strict=True) if is_needed]
        found = iter(
            torch.autograd.grad(outputs, wanted, by_outputs, create_graph=True, allow_unused=True)
        )
        return None, *(next(found) if is_needed else None for is_needed in needed)


def is_dense_per_run(parameter: Tensor) -> bool:
    """Whether each run's values lie together in memory, in order, as the kernels read them."""
    strides, shape = parameter.stride(), parameter.shape
    expected = 1
    for i in range(len(shape) - 1, 0, -1):
        if shape[i] > 1 and strides[i] != expected:
            return False
        expected *= shape[i]
    return True


def empty_rows_last(like: Tensor, features: int) -> Tensor:
    """(runs, rows, features) for the runs and rows of `like`, with the rows last in memory."""
    runs, rows = like.shape[:2]
    return like.new_empty_strided((runs, rows, features), (rows * features, 1, rows))
