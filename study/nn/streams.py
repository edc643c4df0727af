"""Draws random numbers from a separate stream for each run."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

import torch
from torch import Tensor

_BLOCK = 16_384
"""The number of values drawn at once per run. It is fixed, so no draw depends on stack size."""


class Streams(ABC):
    """Draws tensors of shape (runs, *shape), each run's slice from its own stream."""

    runs: int

    @abstractmethod
    def normal(self, *shape: int) -> Tensor:
        """Draws (runs, *shape) from the standard normal distribution."""

    @abstractmethod
    def uniform(self, *shape: int) -> Tensor:
        """Draws (runs, *shape) from the uniform distribution on [0, 1)."""

    @abstractmethod
    def detour(self, seeds: Sequence[int]) -> AbstractContextManager[None]:
        """Draws from `seeds` inside the block, and then continues as if nothing had been drawn."""

    @abstractmethod
    def start_step(self, counter: Tensor) -> None:
        """Declares that the following draws belong to training step `counter`."""

    def __deepcopy__(self, memo: object) -> "Streams":
        """Shares the streams with a copy of a layer, such as a teacher's."""
        return self


class SequentialStreams(Streams):
    """Keeps one `torch.Generator` for each run. These draw the initial weights."""

    _generators: list[torch.Generator]
    _drawn: dict[str, list[Tensor]]

    def __init__(self, seeds: Sequence[int], device: torch.device, dtype: torch.dtype) -> None:
        self.runs = len(seeds)
        self._device = device
        self._dtype = dtype
        self._start(seeds)

    def normal(self, *shape: int) -> Tensor:
        """Draws (runs, *shape) from the standard normal distribution."""
        return self._next("normal_", shape)

    def uniform(self, *shape: int) -> Tensor:
        """Draws (runs, *shape) from the uniform distribution on [0, 1)."""
        return self._next("uniform_", shape)

    def start_step(self, counter: Tensor) -> None:
        """Does nothing, because these generators do not depend on the step."""

    @contextmanager
    def detour(self, seeds: Sequence[int]) -> Iterator[None]:
        """Draws from `seeds` inside the block, and then restores the previous generators."""
        state = self._generators, self._drawn
        self._start(seeds)
        try:
            yield
        finally:
            self._generators, self._drawn = state

    def _start(self, seeds: Sequence[int]) -> None:
        self._generators = [torch.Generator(self._device).manual_seed(seed) for seed in seeds]
        self._drawn = {}

    def _next(self, draw: str, shape: tuple[int, ...]) -> Tensor:
        unused = self._drawn.setdefault(f"{draw}{shape}", [])
        if not unused:
            count = min(64, max(1, _BLOCK // max(1, math.prod(shape))))
            block = torch.empty(self.runs, count, *shape, device=self._device, dtype=self._dtype)
            for values, generator in zip(block, self._generators, strict=True):
                getattr(values, draw)(generator=generator)
            unused.extend(block.unbind(1))
        return unused.pop()
