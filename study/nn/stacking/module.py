"""Joins the runs' copies of an ordinary module into one module with a run dimension."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_unflatten

from study.nn.domains import Domains
from study.nn.stacking import layers, noise, per_domain, sequences
from study.nn.stacking.operations import Operations
from study.nn.streams import Streams

INNER = "each_run"
"""In a `state_dict`, this name stands between a `Stacked` and the tensors of its module."""
_FASTER = {**layers.RULES, **sequences.RULES}
_Place = tuple[dict[str, Any], str]
"""A dictionary of a module, and the key under which it has a tensor."""


class NoRunDimensionError(ValueError):
    """A stacked module was given a tensor whose first dimension is not that of the runs."""


class Stacked(nn.Module):
    """Maps (runs, ...) to (runs, ...), where each run's part goes through that run's own module.

    The first of `copies` is kept, and its parameters and buffers get a first dimension for the
    runs. Its layers and methods are attributes of the `Stacked`, and take all runs too. In a stack
    of one the module gets ordinary tensors, so that `print` and a debugger show their values.

    Attributes:
        noise: The streams from which the module draws. With None, it uses PyTorch's generator.
    """

    def __init__(self, copies: Sequence[nn.Module], noise: Streams) -> None:
        super().__init__()
        self.runs = len(copies)
        self.noise: Streams | None = noise
        for copy in copies:
            _register_tensors(copy)
        _stack_into_first(copies)
        self.add_module(INNER, copies[0])
        self.training = copies[0].training
        if self.runs > 1:
            sequences.fuse_sequences(copies[0])

    def forward(self, *arguments: Any, **options: Any) -> Any:
        """Calls the module. A last argument `domains` is left out if it has no place for it."""
        module = self.each_run
        if arguments and isinstance(arguments[-1], Domains):
            try:
                inspect.signature(module.forward).bind(*arguments, **options)
            except TypeError:
                arguments = arguments[:-1]
        return self.call(module, *arguments, **options)

    def call(self, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        """Calls `function` for each run, while the module has only that run's tensors."""
        leaves, structure = tree_flatten((arguments, options))
        inputs = {i: x for i, x in enumerate(leaves) if isinstance(x, Tensor) and x.ndim}
        for x in inputs.values():
            if len(x) != self.runs:
                raise NoRunDimensionError(
                    f"{type(self.each_run).__name__} gets a tensor of shape {tuple(x.shape)}, "
                    "whose first dimension is not that of the runs"
                )
        before = [(place, place[0][place[1]]) for place in self._places()]
        state = {id(tensor): tensor for _, tensor in before}
        assigned: list[_Place] = []
        result: list[Any] = []

        def one_run(run: Tensor | None, own: dict[int, Tensor], given: dict[int, Tensor]) -> Any:
            for (holder, name), tensor in before:
                holder[name] = own[id(tensor)]
            args, kwargs = tree_unflatten([given.get(*x) for x in enumerate(leaves)], structure)
            rules = {
                **per_domain.RULES,
                **(noise.RULES if self.noise else {}),
                **({} if run is None else _FASTER),
            }
            with Operations(rules, self.noise, run):
                result[:] = tree_flatten(function(*args, **kwargs))
            known = {(id(holder), name): own[id(tensor)] for (holder, name), tensor in before}
            assigned.extend((h, n) for h, n in self._places() if h[n] is not known.get((id(h), n)))
            outputs = [x for x in result[0] if isinstance(x, Tensor)]
            return outputs, [holder[name] for holder, name in assigned]

        try:
            outputs, new = self._for_each_run(one_run, state, inputs)
        finally:
            for (holder, name), tensor in before:
                holder[name] = tensor
        for (holder, name), tensor in zip(assigned, new, strict=True):
            holder[name] = tensor
        stacked = iter(outputs)
        return tree_unflatten(
            [next(stacked) if isinstance(x, Tensor) else x for x in result[0]], result[1]
        )

    def _for_each_run(self, function: Callable[..., Any], *tensors: dict[int, Tensor]) -> Any:
        if self.runs > 1:
            run = next(x for part in tensors for x in part.values())
            return torch.func.vmap(function)(run, *tensors)
        parts = function(None, *({key: x[0] for key, x in part.items()} for part in tensors))
        return [[x[None] for x in part] for part in parts]

    def _places(self) -> Iterator[_Place]:
        for module in self.each_run.modules():
            for holder in (module._parameters, module._buffers, vars(module)):
                yield from ((holder, key) for key in holder if isinstance(holder[key], Tensor))

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("_") or name == INNER:
                raise
            return _of_all_runs(self, getattr(self.each_run, name))

    def __getitem__(self, index: Any) -> Any:
        return _of_all_runs(self, self.each_run[index])


class _Part:
    """A layer inside a `Stacked`, which takes all runs as the whole does."""

    def __init__(self, whole: Stacked, module: nn.Module) -> None:
        self._whole, self._module = whole, module

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self._whole.call(self._module, *arguments, **options)

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._module, name)
        return value if hasattr(nn.Module, name) else _of_all_runs(self._whole, value)

    def __getitem__(self, index: Any) -> Any:
        return _of_all_runs(self._whole, self._module[index])  # type: ignore[index]


def _of_all_runs(whole: Stacked, value: Any) -> Any:
    if isinstance(value, nn.Module):
        return _Part(whole, value)
    return partial(whole.call, value) if inspect.ismethod(value) else value


def _register_tensors(network: nn.Module) -> None:
    """Makes buffers of tensors that are plain attributes, so that they are moved and saved too."""
    for module in network.modules():
        for name, value in list(vars(module).items()):
            if isinstance(value, Tensor):
                delattr(module, name)
                module.register_buffer(name, value.detach())


def _stack_into_first(copies: Sequence[nn.Module]) -> None:
    """Each tensor stays the same object, so that tied weights and an optimiser still have it."""
    tensors = [dict(copy.named_parameters()) | dict(copy.named_buffers()) for copy in copies]
    for name, first in tensors[0].items():
        values = torch.stack([own[name].detach() for own in tensors])
        if isinstance(first, nn.Parameter):
            first.data = values
        else:  # It may be a constant that all copies share.
            for module in copies[0].modules():
                module._buffers |= {k: values for k, v in module._buffers.items() if v is first}
