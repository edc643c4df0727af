"""A stack's rows on its device: random batches for training, and chunks for evaluation."""

from collections.abc import Iterator, Sequence
from itertools import count, repeat

import numpy as np
import torch
from torch import Tensor, nn

from study.core.data import Array, DataShape, Rows
from study.core.seeds import generator
from study.methods.base import Batch, Stack
from study.nn.domains import Domains

_BLOCK = 50
"""Steps whose rows are drawn at once."""
_CHUNK = 512
"""Rows evaluated at once. Like `_BLOCK` it is fixed, so no result depends on the stack's size."""


class StackedRows:
    """The same split of each member's data. Members with the same data share one copy.

    A `front`, such as a fine-tuned backbone, turns the stored rows into the method's inputs.
    """

    def __init__(self, rows: Sequence[Rows], stack: Stack, front: nn.Module | None = None) -> None:
        self._front = front or (lambda x, domains: x)
        self._stack = stack
        self._sizes = np.array(rows[0].sizes)
        distinct = list({id(each): each for each in rows}.values())
        position = {id(each): i for i, each in enumerate(distinct)}
        self._which = torch.tensor([position[id(each)] for each in rows], device=stack.device)
        self._x = self._tensor([each.x for each in distinct])
        labels = [each.y for each in distinct if each.y is not None]
        self._y = self._tensor(labels) if labels else None

    def chunks(self, domains: int) -> Iterator[tuple[Tensor, Domains]]:
        """All rows of the first `domains` domains, in order."""
        edges = np.concatenate([[0], self._sizes.cumsum()])
        for start in range(0, edges[domains], _CHUNK):
            stop = min(start + _CHUNK, edges[domains])
            part = self._domains(np.diff(edges.clip(start, stop)).tolist())
            yield self._front(self._x[self._which, start:stop], part), part

    def batches(self, batch_size: int, with_target: bool, skipped: int = 0) -> Iterator[Batch]:
        """Endless batches, drawn with replacement from each member's own stream.

        They begin with the one that follows `skipped` steps.
        """
        sizes = batch_sizes(self._stack.shape, batch_size, with_target)
        domains = self._domains(sizes)
        first = np.repeat(self._sizes.cumsum() - self._sizes, sizes)
        choices = np.repeat(self._sizes, sizes)
        streams = [generator(m.seed, "batches", m.restart) for m in self._stack.members]
        for stream in streams:
            assert isinstance(stream.bit_generator, np.random.PCG64)
            stream.bit_generator.advance(skipped * len(first))
        for start in count(skipped, _BLOCK):
            draws = np.stack([stream.random((_BLOCK, len(first))) for stream in streams], axis=1)
            block = torch.from_numpy(first + (draws * choices).astype(np.int64))
            block = block.to(self._stack.device)
            labels = (
                repeat(None) if self._y is None else self._take(self._y, block[..., :batch_size])
            )
            for step, x, y in zip(count(start), self._take(self._x, block), labels):
                yield Batch(self._front(x, domains), domains, y, batch_size, step)

    def _take(self, table: Tensor, block: Tensor) -> Iterator[Tensor]:
        """The table's rows for each step of a block (steps, runs, rows)."""
        flat, shape = table.flatten(0, 1), (*block.shape[1:], *table.shape[2:])
        for rows in (block + self._which[:, None] * table.shape[1]).flatten(1):
            yield flat.index_select(0, rows).view(shape)

    def _domains(self, sizes: Sequence[int]) -> Domains:
        return Domains(sizes, self._stack.device, self._stack.dtype)

    def _tensor(self, arrays: list[Array]) -> Tensor:
        values = torch.from_numpy(np.stack(arrays))
        dtype = self._stack.dtype if values.is_floating_point() else torch.int64
        return values.to(self._stack.device, dtype)


def batch_sizes(shape: DataShape, batch_size: int, with_target: bool) -> list[int]:
    """The sources share `batch_size` rows evenly, and the target gets as many again."""
    each, extra = divmod(batch_size, shape.sources)
    sizes = [each + (source < extra) for source in range(shape.sources)]
    return sizes + [batch_size * with_target] * shape.has_target
