"""Traces a training step to check that a recording of it is valid for all later steps."""

import pickle
import random
from collections import deque
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from study.methods.base import Batch, Method, Stack
from study.nn.streams import Streams
from study.training.step.training_step import Step

_HOST_READS = ("tolist", "numpy", "__array__")
_PICKLED = (np.ndarray, np.random.Generator, np.random.RandomState, random.Random)
_REGISTRIES = ("_modules", "_buffers", "_parameters")
_INDEXING = (torch.ops.aten.index, torch.ops.aten.index_put, torch.ops.aten.index_put_)


class OperationMode(TorchDispatchMode):
    """Intercepts every PyTorch operation, including those of the backward pass."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Stops the first operation from importing PyTorch's compiler, which takes seconds."""
        return False


class StepTrace(OperationMode):
    """Lists the operations of one step, and anything that prevents recording it.

    Attributes:
        operations: The name of each operation, with its tensors' shapes and its Python arguments.
        obstacles: The reasons why a replay would be wrong, as phrases for a message to the user.
    """

    def __init__(self, step: Step) -> None:
        super().__init__()
        self._step = step
        self.operations: list[tuple[Any, ...]] = []
        self.obstacles: list[str] = []

    def run(self, done: int) -> None:
        """Runs the step and traces it. `done` is the number of steps before it."""
        step, obstacles = self._step, self.obstacles

        class TracedBatch(Batch):
            """A batch that reports any read of its step number, which a replay would not update."""

            def __getattribute__(self, name: str) -> Any:
                if name == "step":
                    obstacles.append(
                        "it reads batch.step or batch.ramp; use counter, progress or warm_up"
                    )
                return super().__getattribute__(name)

        before = dict(_python_state(step.model))
        step.sampler.batch_class = TracedBatch
        try:
            with _HostReads(obstacles), self:
                step(done)
        finally:
            step.sampler.batch_class = Batch
        after = dict(_python_state(step.model))
        for name in sorted(before.keys() | after.keys()):
            if before.get(name) != after.get(name):
                obstacles.append(f"it changes {name} in Python; change a buffer in place instead")

    def __torch_dispatch__(
        self, operation: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = operation(*args, **kwargs or {})
        if operation.namespace == "prim":
            return result
        arguments = tree_leaves((args, kwargs))
        described = (
            value.shape if isinstance(value, Tensor) else repr(value) for value in arguments
        )
        self.operations.append((str(operation), *described))
        tensors = [value for value in arguments + tree_leaves(result) if isinstance(value, Tensor)]
        if _depends_on_values(operation, args):
            self.obstacles.append(f"it waits for a tensor's values in {operation}")
        elif self._step.model.stack.device.type != "cpu" and any(
            tensor.is_cpu for tensor in tensors
        ):
            self.obstacles.append(f"it has a tensor on the CPU in {operation}")
        elif operation.overloadpacket == torch.ops.aten.lift_fresh and result.ndim:
            self.obstacles.append("it makes a tensor from Python values; make that in __init__")
        return result


class _HostReads(TorchFunctionMode):
    """Detects conversions to Python or NumPy, which the dispatcher does not see on the CPU."""

    def __init__(self, obstacles: list[str]) -> None:
        super().__init__()
        self._obstacles = obstacles

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if (name := getattr(function, "__name__", "")) in _HOST_READS:
            self._obstacles.append(f"it waits for a tensor's values in {name}")
        return function(*args, **kwargs or {})


def _depends_on_values(operation: Any, args: Any) -> bool:
    """Whether the host needs a tensor's values, to return them or to find the result's shape."""
    if operation.overloadpacket in _INDEXING:
        return any(index is not None and index.dtype == torch.bool for index in args[1])
    return bool(
        {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*operation.tags}
    )


def _python_state(model: Method) -> Iterator[tuple[str, Any]]:
    """Yields the name and value of everything that a step could change in Python."""
    yield "the state of random", random.getstate()
    yield "the state of numpy.random", pickle.dumps(np.random.get_state())
    seen = dict.fromkeys((id(model.front), id(model.settings)))
    yield from _leaves("self", model, seen)
    for module_class in dict.fromkeys(type(module) for module in model.modules()):
        for base in module_class.__mro__:
            if base.__module__.partition(".")[0] not in ("study", "torch", "builtins", "abc"):
                yield from _leaves(base.__name__, dict(vars(base)), seen)
                for function in vars(base).values():
                    yield from _leaves("global", getattr(function, "__globals__", None), seen)


def _leaves(
    name: str, value: Any, seen: dict[int, Any], depth: int = 4
) -> Iterator[tuple[str, Any]]:
    """Yields a name and a comparable value for everything that `value` contains.

    `depth` limits how many nested objects and containers are searched. An `nn.Module` does not
    count towards it.
    """
    if isinstance(value, Tensor):
        # A storage is equal only to itself.
        is_dense = value.layout == torch.strided
        yield name, (value.untyped_storage(), value.storage_offset()) if is_dense else id(value)
    elif isinstance(value, str | int | float | np.generic | None):
        yield name, repr(value)
    elif isinstance(value, _PICKLED):
        yield name, pickle.dumps(value)
    elif depth and id(value) not in seen and not isinstance(value, Stack | Streams | type):
        seen[id(value)] = value
        is_module = isinstance(value, nn.Module)
        for key, part in list(_children(value).items()):
            if is_module and key in _REGISTRIES:
                yield from _leaves(name, part, seen, depth + 1)
            elif not str(key).startswith("__"):
                yield from _leaves(f"{name}.{key}", part, seen, depth - (not is_module))


def _children(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, list | tuple | set | deque):
        return dict(enumerate(value))
    is_code = callable(value) and not isinstance(value, nn.Module)
    return {} if is_code or isinstance(value, ModuleType) else getattr(value, "__dict__", {})
