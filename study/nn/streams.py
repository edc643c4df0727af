"""Random numbers with one stream per run."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager

import torch
from torch import Tensor

_BLOCK = 16_384
"""Values drawn per run at a time. It is fixed, so a stream never depends on the stack's size."""


class Streams(ABC):
    """Draws tensors of shape (runs, *shape), each run's slice from its own stream."""

    runs: int

    @abstractmethod
    def normal(self, *shape: int) -> Tensor:
        """Standard normal."""

    @abstractmethod
    def uniform(self, *shape: int) -> Tensor:
        """Uniform on [0, 1)."""

    @abstractmethod
    def detour(self, seeds: Sequence[int]) -> AbstractContextManager[None]:
        """Draws from other seeds for a while, then carries on as if nothing had been drawn."""

    @abstractmethod
    def start_step(self, counter: Tensor) -> None:
        """What follows is drawn for the training step `counter`."""

    def __deepcopy__(self, memo: object) -> "Streams":
        """A copy of a layer, such as a teacher's, draws from the same streams as the layer."""
        return self


class SequentialStreams(Streams):
    """A PyTorch generator for each run.

    They draw the initial weights, and the noise of runs that were begun with generator 1.
    """

    _generators: list[torch.Generator]
    _drawn: dict[str, list[Tensor]]

    def __init__(self, seeds: Sequence[int], device: torch.device, dtype: torch.dtype) -> None:
        self.runs = len(seeds)
        self._device = device
        self._dtype = dtype
        self._start(seeds)

    def normal(self, *shape: int) -> Tensor:
        return self._next("normal_", shape)

    def uniform(self, *shape: int) -> Tensor:
        return self._next("uniform_", shape)

    def start_step(self, counter: Tensor) -> None:
        """The generators go on from where they are."""

    @contextmanager
    def detour(self, seeds: Sequence[int]) -> Iterator[None]:
        state = self._generators, self._drawn
        self._start(seeds)
        try:
            yield
        finally:
            self._generators, self._drawn = state

    def state(self, run: int) -> dict[str, Tensor]:
        """One run's generator, and what it has drawn ahead."""
        ahead = {
            key: torch.stack([each[run] for each in waiting])
            for key, waiting in self._drawn.items()
            if waiting
        }
        return ahead | {"generator": self._generators[run].get_state()}

    def restore(self, states: Sequence[Mapping[str, Tensor]]) -> None:
        for generator, state in zip(self._generators, states, strict=True):
            generator.set_state(state["generator"])
        self._drawn = {
            key: list(torch.stack([state[key] for state in states]).to(self._device).unbind(1))
            for key in states[0].keys() - {"generator"}
        }

    def _start(self, seeds: Sequence[int]) -> None:
        self._generators = [torch.Generator(self._device).manual_seed(seed) for seed in seeds]
        self._drawn = {}

    def _next(self, draw: str, shape: tuple[int, ...]) -> Tensor:
        waiting = self._drawn.setdefault(f"{draw}{shape}", [])
        if not waiting:
            count = min(64, max(1, _BLOCK // max(1, math.prod(shape))))
            block = torch.empty(self.runs, count, *shape, device=self._device, dtype=self._dtype)
            for values, generator in zip(block, self._generators, strict=True):
                getattr(values, draw)(generator=generator)
            waiting.extend(block.unbind(1))
        return waiting.pop()
