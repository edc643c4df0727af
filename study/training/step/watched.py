"""A back end for debugging, which tells each step's loss terms and stops at a value not finite."""

import math
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from io import StringIO
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from study.core.events import Metrics
from study.core.tracebacks import traceback_at
from study.training.step.backends import Eager
from study.training.step.training_step import Step


class NotFiniteError(FloatingPointError):
    """Training has given NaN or infinity. The traceback leads to the first such value."""


class Watched(Eager):
    """Runs the steps of one run with ordinary PyTorch operations.

    A step that ends with a value that is not finite is taken again from the same state, while the
    result of every operation and of its derivative is looked at.
    """

    def __init__(self, on_step: Callable[[int, Metrics], None]) -> None:
        super().__init__()
        self._on_step = on_step

    def run_step(self, step: Step, done: int) -> None:
        """Runs one step, and passes on its number, from 1, and its loss terms."""
        restore = step.saved()
        terms = {name: float(term.detach()) for name, term in step(done).items()}
        self._on_step(done + 1, terms)
        faulty = (
            name for name in sorted(terms, key="loss".__eq__) if not math.isfinite(terms[name])
        )
        names = ["the loss" if name == "loss" else f"the loss term {name}" for name in faulty]
        if not all(optimizer.finite().all() for optimizer in step.optimizers.values()):
            names += [name for name, own in step.model.named_parameters() if _fault([own])]
        if names:
            restore()
            result = f"After step {done + 1:,}, {names[0]} is not finite"
            with (
                redirect_stdout(StringIO()),
                patch.object(sys, "breakpointhook", lambda *_, **__: None),
                _FirstFault(result),
            ):
                step(done)
            raise NotFiniteError(f"{result}.")


class _FirstFault(TorchFunctionMode):
    """Raises an error where an operation, or its derivative, makes values worse than it got."""

    def __init__(self, result: str) -> None:
        super().__init__()
        self._result = result

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = getattr(function, "__name__", "an operation").strip("_")
        inputs = tree_leaves((args, kwargs))
        before, extent = _fault(inputs), _extent(inputs)
        result = function(*args, **kwargs or {})
        if "empty" in name or name in ("get", "grad", "backward"):
            return result
        # A number such as -inf is meant, and a tensor that has one is reported if NaN follows.
        if (fault := _fault(outputs := tree_leaves(result))) > before:
            raise self._error(name, fault, extent)
        place = traceback_at(sys._getframe(1))

        def check_derivative(gradients: Any, received: Any) -> None:
            if (fault := _fault(gradients)) > _fault(received):
                error = self._error(f"the derivative of {name}", fault, extent)
                error.place = place  # type: ignore[attr-defined]
                raise error

        # One function, such as `cdist`, may add several nodes to the graph.
        known = {x.grad_fn for x in inputs if isinstance(x, Tensor) and x is not result}
        nodes = [x.grad_fn for x in outputs if isinstance(x, Tensor)]
        while nodes:
            if (node := nodes.pop()) and node not in known and node.next_functions:
                known.add(node)
                node.register_hook(check_derivative)
                nodes += [earlier for earlier, _ in node.next_functions]
        return result

    def _error(self, name: str, fault: int, inputs: str) -> NotFiniteError:
        value = "NaN" if fault == _NAN else "infinity"
        return NotFiniteError(f"{self._result}. First, {name} gives {value}, on inputs {inputs}.")


_FINITE, _INFINITE, _NAN = range(3)


def _fault(values: Any) -> int:
    tensors = [torch.tensor(x) if isinstance(x, float) else x for x in values]
    real = [x.detach() for x in tensors if isinstance(x, Tensor) and x.is_floating_point()]
    if any(x.isnan().any() for x in real):
        return _NAN
    return _INFINITE if any(x.isinf().any() for x in real) else _FINITE


def _extent(values: Any) -> str:
    real = [x.detach() for x in values if isinstance(x, Tensor) and x.is_floating_point()]
    ranges = (f"from {x.min():.3g} to {x.max():.3g}" for x in real[:2] if x.numel())
    return " and ".join(ranges) or "that are no tensors"
