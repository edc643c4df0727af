"""Replaces some of PyTorch's functions while a stacked module computes."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from study.nn.streams import Streams

Rules = Mapping[Any, Callable[..., Any]]
"""For a function of PyTorch, what is called in its place, with the `Operations` and that function
as its first arguments."""


class Operations(TorchFunctionMode):
    """Applies `rules` within a block, whose code sees one run's tensors.

    Args:
        run: Any tensor that `vmap` has divided among the runs, or None in a stack of one.
    """

    def __init__(self, rules: Rules, noise: Streams | None, run: Tensor | None) -> None:
        super().__init__()
        self._rules, self._noise, self._run = rules, noise, run

    @property
    def noise(self) -> Streams:
        """The runs' random streams. Draw from them only within `on_all_runs`."""
        assert self._noise
        return self._noise

    def on_all_runs(self, function: Callable[..., Tensor], *tensors: Tensor | None) -> Tensor:
        """Calls `function` once, on tensors that have the runs first, as its result has too."""
        if self._run is None:
            return function(*(None if x is None else x[None] for x in tensors))[0]
        result: Tensor = _OnAllRuns.apply(function, self._run, *tensors)
        return result

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if rule := self._rules.get(function):
            return rule(self, function, *args, **kwargs or {})
        return function(*args, **kwargs or {})


class _OnAllRuns(torch.autograd.Function):
    """Steps out of `vmap`. Only its batching rule is used, and autograd follows that as usual."""

    @staticmethod
    def forward(*arguments: Any) -> Any:
        raise NotImplementedError("A module that uses torch.func itself cannot be stacked.")

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def vmap(info: Any, in_dims: Any, *arguments: Any) -> tuple[Tensor, int]:
        (function, _, *tensors), (_, run_dim, *dims) = arguments, in_dims
        if run_dim is None:
            _OnAllRuns.forward()

        def runs_first(x: Tensor | None, dim: int | None) -> Tensor | None:
            if x is None or dim == 0:
                return x
            return x.expand(info.batch_size, *x.shape) if dim is None else x.movedim(dim, 0)

        return function(*map(runs_first, tensors, dims)), 0
