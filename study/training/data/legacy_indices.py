"""The batches of generator 1, by which a run that was begun with it goes on, or is repeated."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from study.core.data import Array
from study.core.seeds import generator
from study.methods.base import Member

_BLOCK = 50
"""Steps whose rows are drawn at once."""


class FirstGeneratorRows:
    """Row i of a batch is one of the `choices[i]` rows from `lowest[i]` on, by NumPy's PCG64."""

    def __init__(self, members: Sequence[Member], lowest: Array, choices: Array) -> None:
        self._members, self._lowest, self._choices = members, lowest, choices
        self._cached_block = lru_cache(maxsize=2)(self._block)

    def at(self, step: int) -> Tensor:
        """The rows' positions after `step` steps, (runs, rows), on the CPU."""
        return self._cached_block(step // _BLOCK)[step % _BLOCK]

    def _block(self, number: int) -> Tensor:
        rows, draws = len(self._lowest), []
        for member in self._members:
            stream = generator(member.seed, "batches", member.restart)
            assert isinstance(stream.bit_generator, np.random.PCG64)
            stream.bit_generator.advance(number * _BLOCK * rows)
            draws.append(stream.random((_BLOCK, rows)))
        offsets = (np.stack(draws, axis=1) * self._choices).astype(np.int64)
        return torch.from_numpy(self._lowest + offsets)
