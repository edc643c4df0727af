"""Serves a stack's data from its device: random batches to train on, and chunks to evaluate."""

import math
import warnings
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from study.core.data import Array, DataShape, Rows, RowsOfTable
from study.core.seeds import generator
from study.methods.base import CPU, Method, Stack
from study.methods.batch import Batch, Draw
from study.nn.counter_streams import CounterStreams
from study.nn.domains import Domains
from study.nn.kernels.library import kernels_for, over_runs, pack
from study.training.images.finetuning import FineTuned

_CHUNK = 512
"""The number of rows evaluated at once. It is fixed, so no result depends on the stack's size."""


class StackedRows:
    """Holds one data split for every member of a stack. Members with the same data share a copy.

    `front` is an optional module, such as a fine-tuned backbone, that turns the stored rows into
    the method's inputs. If the split `beside` has the same tables, they go to the device once.

    Attributes:
        order: If the chunks are `shuffled` within each domain, the position of each of their rows.
    """

    def __init__(
        self,
        rows: Sequence[Rows],
        stack: Stack,
        front: nn.Module | None = None,
        beside: "StackedRows | None" = None,
        shuffled: bool = False,
    ) -> None:
        self.first = rows[0]
        self._front = front or (lambda x, domains: x)
        self._stack = stack
        self._sizes = np.array(rows[0].sizes)
        self.order = None
        if shuffled:
            draws = generator(0, "order of rows").random(self._sizes.sum())
            self.order = torch.from_numpy(np.lexsort((draws, rows[0].domain))).to(stack.device)
        distinct = list({id(split): split for split in rows}.values())
        position = {id(split): i for i, split in enumerate(distinct)}
        self._data_index = torch.tensor(
            [position[id(split)] for split in rows], device=stack.device
        )
        self._positions = None
        if len(shared := [split for split in rows if isinstance(split, RowsOfTable)]) == len(rows):
            positions = {id(split): split.positions for split in shared}
            self._positions = self._tensor(list(positions.values()))
            tables = [split.table for split in shared]
        else:
            tables = [split.x for split in rows]
        self._tables = list({_memory_of(table): table for table in tables}.values())
        table_position = {_memory_of(table): i for i, table in enumerate(self._tables)}
        self._table_index = torch.tensor(
            [table_position[_memory_of(table)] for table in tables], device=stack.device
        )
        is_there = beside and list(map(_memory_of, beside._tables)) == list(table_position)
        self._x: Tensor = beside._x if beside and is_there else self._tensor(self._tables)
        labels = [split.y for split in distinct if split.y is not None]
        self._y = self._tensor(labels) if labels else None

    def chunks(self, domains: int) -> Iterator[tuple[Tensor, Domains]]:
        """Yields the rows of the first `domains` domains, as (runs, rows, features)."""
        edges = np.concatenate([[0], self._sizes.cumsum()])
        for start in range(0, edges[domains], _CHUNK):
            stop = min(start + _CHUNK, edges[domains])
            sizes = np.diff(edges.clip(start, stop)).tolist()
            part = Domains(sizes, self._stack.device, self._stack.dtype)
            chosen = slice(start, stop) if self.order is None else self.order[start:stop]
            if self._positions is None:
                x = self._x[:, chosen].index_select(0, self._table_index)
            else:
                positions = self._positions[:, chosen].index_select(0, self._data_index)
                x = self._take(self._x, self._table_index, positions)
            yield self._front(x, part), part

    def take(self, ids: Tensor, labelled: int) -> tuple[Tensor, Tensor | None]:
        """Returns the rows at `ids` (runs, rows), and the labels of the first `labelled` ones."""
        y = None if self._y is None else self._take(self._y, self._data_index, ids[:, :labelled])
        if self._positions is not None:
            ids = self._take(self._positions, self._data_index, ids)
        return self._take(self._x, self._table_index, ids), y

    def _take(self, table: Tensor, index: Tensor, ids: Tensor) -> Tensor:
        """Returns `table[index[run], ids[run]]` for each run."""
        if functions := kernels_for(self._x):
            taken = table.new_empty(*ids.shape, *table.shape[2:])
            row_bytes = math.prod(table.shape[2:]) * table.itemsize
            tables = pack((table.data_ptr(), table.shape[1], row_bytes, index.data_ptr()))
            take = pack((ids.data_ptr(), ids.stride(0), ids.shape[1], taken.data_ptr()))
            over_runs(functions.take_rows, len(ids), tables, take)
            return taken
        flat = torch.add(ids, index[:, None], alpha=table.shape[1]).view(-1)
        return table.flatten(0, 1).index_select(0, flat).view(*ids.shape, *table.shape[2:])

    def _tensor(self, arrays: list[Array]) -> Tensor:
        """Stacks the arrays on the device. On the CPU, a single one is used where it lies."""
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            # PyTorch warns of an array that is read-only, but nothing here writes to it.
            values = torch.from_numpy(
                np.stack(arrays) if len(arrays) > 1 else np.ascontiguousarray(arrays[0])[None]
            )
        dtype = self._stack.dtype if values.is_floating_point() else torch.int64
        return values.to(self._stack.device, dtype).contiguous()


def _memory_of(x: Array) -> Hashable:
    """Returns a key that is equal for two arrays that are views of the same values."""
    return x.ctypes.data, x.shape, x.strides, x.dtype


class Sampler:
    """Draws training batches with replacement, with a fixed number of rows from each domain."""

    def __init__(self, rows: StackedRows, model: Method) -> None:
        stack = model.stack
        settings: Any = stack.members[0].settings
        self._rows, self._stack, self._settings = rows, stack, settings
        self._front = model.front
        sizes = batch_sizes(stack.shape, settings.batch_size, model.batches_hold_target(settings))
        self._domains = Domains(sizes, stack.device, stack.dtype)
        counts = np.array(rows.first.sizes)
        bounds = np.repeat(counts.cumsum() - counts, sizes), np.repeat(counts, sizes)
        self._host_bounds = [torch.from_numpy(bound.astype(np.int64)) for bound in bounds]
        self._bounds = [bound.to(stack.device) for bound in self._host_bounds]
        self._host_streams = CounterStreams([stack.members[0].key], CPU, stack.dtype)
        self._step = 0
        self.batch_class = Batch

    def stage(self, step: int) -> None:
        """Copies the step's images, if any, to the device. Call it before the step."""
        if isinstance(self._front, FineTuned):
            self._front.stage(step, self._image_positions)

    def draw(self, counter: Tensor, step: int) -> Batch:
        """Draws the batch that follows `counter` steps. `step` is `counter` as a Python number."""
        ids = self._stack.noise.integers(*self._bounds)
        self._step = step
        x, y = self._rows.take(ids, self._settings.batch_size)
        x = x if self._front is None else self._front(x, self._domains)
        draw = Draw(self._stack.shape, ids, counter, self._settings.steps, self._augmented)
        return self._batch(x, y, draw)

    def refreshed(self, batch: Batch) -> Batch:
        """Returns the same batch, with its features recomputed if a backbone was just updated."""
        if self._front is None:
            return batch
        return self._batch(self._through_front(batch), batch.y, batch.draw)

    def _batch(self, x: Tensor, y: Tensor | None, draw: Draw | None) -> Batch:
        return self.batch_class(x, self._domains, y, self._settings.batch_size, self._step, draw)

    def _augmented(self, batch: Batch, noise: float) -> Tensor:
        if isinstance(self._front, FineTuned) and self._front.images.augment != "none":
            return self._through_front(batch)
        std = batch.x.detach().std(1, keepdim=True)
        return batch.x + noise * std * self._stack.noise.normal(*batch.x.shape[1:])

    def _through_front(self, batch: Batch) -> Tensor:
        assert self._front is not None
        return self._front(self._rows.take(batch.ids, 0)[0], self._domains)

    def _image_positions(self, step: int) -> list[int]:
        """Computes any step's image positions on the host, so that images can be prefetched."""
        self._host_streams.start_step(torch.tensor(step))
        ids = self._host_streams.integers(*self._host_bounds)
        return self._rows.first.x[ids[0].numpy(), 0].astype(int).tolist()


def batch_sizes(shape: DataShape, batch_size: int, with_target: bool) -> list[int]:
    """Returns the number of rows that each domain has in a batch.

    The sources share `batch_size` rows evenly. With `with_target`, the target gets another
    `batch_size` rows.
    """
    share, extra = divmod(batch_size, shape.sources)
    sizes = [share + (source < extra) for source in range(shape.sources)]
    return sizes + [batch_size * with_target] * shape.has_target
