"""A counter-based generator: what a run draws depends on its key and the step, and no other state.

It is SplitMix64 (Steele, Lea and Flood, 2014), whose word n from a seed is mix(seed + n γ). Word
`step` from a run's key is the seed of that step. A step's draws take that seed's words in turn.
All of it is integer arithmetic, so a CPU and a GPU get the same bits.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from study.nn.kernels.library import kernels_for, over_runs, pack
from study.nn.streams import Streams

_BITS = 24
"""Of each real value. They are exact in single precision, and a word has two."""
_INTEGERS_OFFSET = 2**62
"""Where `integers` reads a step's words, far from those for the reals."""


def _signed(word: int) -> int:
    """PyTorch computes with signed integers, which wrap round to the same bits."""
    return (word + 2**63) % 2**64 - 2**63


_GAMMA = _signed(0x9E3779B97F4A7C15)


def mix(state: Tensor) -> Tensor:
    """SplitMix64's output function, in place on int64 values."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, None)):
        state ^= (state >> shift).bitwise_and_(2 ** (64 - shift) - 1)
        if factor:
            state *= _signed(factor)
    return state


class CounterStreams(Streams):
    """One stream for each of `keys`, drawn for the whole stack by one call."""

    def __init__(self, keys: Sequence[int], device: torch.device, dtype: torch.dtype) -> None:
        self.runs = len(keys)
        self._keys = torch.tensor(keys, device=device)
        self._real = torch.empty(0, device=device, dtype=dtype)
        self._before_training = torch.full((), -1, device=device)
        self.start_step(self._before_training)

    def start_step(self, counter: Tensor) -> None:
        self._counter, self._offset = counter, 0
        self._seeds: Tensor | None = None

    def uniform(self, *shape: int) -> Tensor:
        return self._reals(shape, 2.0**-_BITS, 0.0)

    def normal(self, *shape: int) -> Tensor:
        """By the inverse of the distribution function, so never beyond 5.5."""
        centred = self._reals(shape, 2.0 ** (1 - _BITS), 2.0**-_BITS - 1)
        return centred.erfinv_().mul_(math.sqrt(2))

    def integers(self, lowest: Tensor, choices: Tensor) -> Tensor:
        """(runs, n), uniform from `lowest` (n,) to `lowest + choices − 1`. The same all step."""
        n = len(lowest)
        if functions := kernels_for(self._real):
            values = lowest.new_empty(self.runs, n)
            call = pack((values.data_ptr(), lowest.data_ptr(), choices.data_ptr()))
            over_runs(functions.draw_integers, self.runs, self._draw(_INTEGERS_OFFSET, n), call)
            return values
        words = self._words(_INTEGERS_OFFSET, n)
        return words.bitwise_and_(2**63 - 1).remainder_(choices).add_(lowest)

    @contextmanager
    def detour(self, seeds: Sequence[int]) -> Iterator[None]:
        state = dict(vars(self))
        self._keys = self._keys.new_tensor(seeds)
        self.start_step(self._before_training)
        try:
            yield
        finally:
            vars(self).update(state)

    def _reals(self, shape: tuple[int, ...], scale: float, shift: float) -> Tensor:
        """Integers of 24 bits, × `scale` + `shift`."""
        n = math.prod(shape)
        offset, words = self._offset, (n + 1) // 2
        self._offset += words
        if functions := kernels_for(self._real):
            values = self._real.new_empty(self.runs, 2 * words)
            call = pack((values.data_ptr(),), scale, shift)
            over_runs(functions.draw_reals, self.runs, self._draw(offset, 2 * words), call)
        else:
            bits = self._words(offset, words).view(torch.int32).bitwise_and_(2**_BITS - 1)
            values = bits.to(self._real.dtype).mul_(scale).add_(shift)
        return (values[:, :n].contiguous() if n % 2 else values).view(self.runs, *shape)

    def _words(self, offset: int, n: int) -> Tensor:
        """(runs, n): the step's words that follow the first `offset`."""
        if self._seeds is None:
            self._seeds = mix(self._keys + self._counter * _GAMMA)[:, None]
        steps = torch.arange(1, n + 1, device=self._keys.device).mul_(_GAMMA)
        return mix(self._seeds + steps.add_(_signed(offset * _GAMMA)))

    def _draw(self, offset: int, n: int) -> bytes:
        return pack((self._keys.data_ptr(), self._counter.data_ptr(), offset, n))
