"""Draws batch indices as version 1 of the random generator did, to resume or repeat old runs."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from study.core.data import Array
from study.core.seeds import generator
from study.methods.base import Member

_BLOCK = 50
"""The number of steps whose indices are drawn at once."""


class LegacyBatchIndices:
    """Draws row indices with NumPy's PCG64 generator.

    Index i of a batch is uniform from `lowest[i]` to `lowest[i] + choices[i] − 1`.
    """

    def __init__(self, members: Sequence[Member], lowest: Array, choices: Array) -> None:
        self._members, self._lowest, self._choices = members, lowest, choices
        self._cached_block = lru_cache(maxsize=2)(self._block)

    def at(self, step: int) -> Tensor:
        """Returns the indices (runs, rows) of the batch that follows `step` steps, on the CPU."""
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
