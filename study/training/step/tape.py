"""Records one step on the CPU and replays it, as a CUDA graph does on a GPU.

A replay runs the same operations and kernels on the same memory. It skips the model's Python code,
autograd and all view operations, which take most of the time of a small step.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from study.nn.kernels.library import recording_kernels
from study.training.step.tracing import OperationMode, storage_id

_ALLOCATING = ("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided")


class Tape(OperationMode):
    """A recording of one step. The constructor runs `step`, and each call replays it."""

    def __init__(self, step: Callable[[], object]) -> None:
        super().__init__()
        self._calls: list[Callable[[], object]] = []
        self._kept_alive: list[object] = []
        with recording_kernels(self._calls), self:
            step()

    def __call__(self) -> None:
        with torch.no_grad():
            for call in self._calls:
                call()

    def __torch_dispatch__(
        self, operation: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        # Aliases keep the memory, and the shapes that the tensors have at this moment.
        saved_args, saved_kwargs = tree_map_only(Tensor, Tensor.detach, (args, kwargs or {}))
        result = operation(*args, **kwargs or {})
        outputs = tree_leaves(tree_map_only(Tensor, Tensor.detach, result))
        self._kept_alive.append((saved_args, saved_kwargs, outputs))
        if torch.Tag.inplace_view in operation.tags or operation._opname in _ALLOCATING:
            return result
        inputs = {storage_id(tensor) for tensor in tree_leaves((saved_args, saved_kwargs))}
        newly_allocated = [
            isinstance(out, Tensor) and storage_id(out) not in inputs for out in outputs
        ]
        if any(newly_allocated):
            self._calls.append(
                _replay_call(outputs, newly_allocated, operation, saved_args, saved_kwargs)
            )
        elif operation._schema.is_mutable:
            self._calls.append(partial(operation._op, *saved_args, **saved_kwargs))
        return result


def _replay_call(
    outputs: list[Any],
    newly_allocated: list[bool],
    operation: Any,
    saved_args: Any,
    saved_kwargs: dict[str, Any],
) -> Callable[[], object]:
    """Returns a function that repeats the operation and writes its results to `outputs`.

    Only outputs marked in `newly_allocated` are written. The others share memory with an input.
    """
    if len(outputs) == 1 and (variant := _out_variant(operation)):
        out_overload, name = variant
        return partial(out_overload._op, *saved_args, **saved_kwargs, **{name: outputs[0]})

    def compute_and_copy() -> None:
        results = tree_leaves(operation(*saved_args, **saved_kwargs))
        for output, result, is_new in zip(outputs, results, newly_allocated, strict=True):
            if is_new:
                output.copy_(result)

    return compute_and_copy


@cache
def _out_variant(operation: Any) -> tuple[Any, str] | None:
    """Finds the operation's `out=` overload, and the name of its output argument."""
    signature = [(argument.name, str(argument.type)) for argument in operation._schema.arguments]
    for overload in operation.overloadpacket.overloads():
        candidate = getattr(operation.overloadpacket, overload)
        arguments = candidate._schema.arguments
        written = [arg.name for arg in arguments if arg.is_out and str(arg.type) == "Tensor"]
        others = [(arg.name, str(arg.type)) for arg in arguments if arg.name not in written]
        if len(written) == 1 and others == signature:
            return candidate, written[0]
    return None
