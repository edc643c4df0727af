"""Records one step on the CPU and replays it, as a CUDA graph does on a GPU.

A replay runs the same operations and kernels on the same memory. It leaves out the Python code of
the model, autograd and every view, which are most of the time of a small step.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from study.nn.kernels.library import recording_kernels
from study.training.step.tracing import OperationMode

_ALLOCATING = ("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided")


class Tape(OperationMode):
    """Takes `step` once as it is made, and again at each call."""

    def __init__(self, step: Callable[[], None]) -> None:
        super().__init__()
        self._calls: list[Callable[[], object]] = []
        self._held: list[object] = []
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
        given, named = tree_map_only(Tensor, Tensor.detach, (args, kwargs or {}))
        result = operation(*args, **kwargs or {})
        outputs = tree_leaves(tree_map_only(Tensor, Tensor.detach, result))
        self._held.append((given, named, outputs))
        if torch.Tag.inplace_view in operation.tags or operation._opname in _ALLOCATING:
            return result
        inputs = {_memory(tensor) for tensor in tree_leaves((given, named))}
        fresh = [isinstance(out, Tensor) and _memory(out) not in inputs for out in outputs]
        if any(fresh):
            self._calls.append(_into(outputs, fresh, operation, given, named))
        elif operation._schema.is_mutable:
            self._calls.append(partial(operation._op, *given, **named))
        return result


def _into(
    outputs: list[Any], fresh: list[bool], operation: Any, given: Any, named: dict[str, Any]
) -> Callable[[], object]:
    """A call that leaves the operation's `fresh` results in `outputs`."""
    if len(outputs) == 1 and (variant := _out_variant(operation)):
        writing, name = variant
        return partial(writing._op, *given, **named, **{name: outputs[0]})

    def compute_and_copy() -> None:
        results = tree_leaves(operation(*given, **named))
        for output, result, is_fresh in zip(outputs, results, fresh, strict=True):
            if is_fresh:
                output.copy_(result)

    return compute_and_copy


@cache
def _out_variant(operation: Any) -> tuple[Any, str] | None:
    """The overload with the same arguments and one more to write to, and that one's name."""
    wanted = [(argument.name, str(argument.type)) for argument in operation._schema.arguments]
    for overload in operation.overloadpacket.overloads():
        candidate = getattr(operation.overloadpacket, overload)
        arguments = candidate._schema.arguments
        written = [a.name for a in arguments if a.is_out and str(a.type) == "Tensor"]
        others = [(a.name, str(a.type)) for a in arguments if a.name not in written]
        if len(written) == 1 and others == wanted:
            return candidate, written[0]
    return None


def _memory(value: object) -> int | None:
    return value.untyped_storage()._cdata if isinstance(value, Tensor) else None
