"""Serves a stack's data from its device: random batches to train on, and chunks to evaluate."""

import math
import warnings
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from study.core.data import Array, DataShape, Rows, RowsOfTable
from study.core.seeds import generator
from study.methods.base import CPU, Method, Stack
from study.methods.batch import Batch, Draw
from study.nn.counter_streams import CounterStreams
from study.nn.domains import Domains, domains_of_runs
from study.nn.kernels.library import kernels_for, over_runs, pack
from study.training.images.finetuning import ImageFront

CHUNK = 512
"""The number of rows evaluated at once wherever a result may depend on that number."""


class _Tables:
    """Holds each member's table on the device, end to end. Members with the same one share a copy.

    If `beside` has all of these tables already, its copy is used.
    """

    def __init__(self, tables: Sequence[Array], stack: Stack, beside: "_Tables | None") -> None:
        keys = list(map(_memory_of, tables))
        distinct = dict(zip(keys, tables, strict=True))
        self._kept: dict[Hashable, Array]  # A key is an address, which must not be used again.
        self._values: Tensor
        if beside and distinct.keys() <= beside._kept.keys():
            self._kept, self._values = beside._kept, beside._values
        else:
            self._kept, self._values = distinct, _on_device([*distinct.values()], stack)
        edges = accumulate(map(len, self._kept.values()), initial=0)
        starts = dict(zip(self._kept, edges, strict=False))
        self._starts = torch.tensor([starts[key] for key in keys], device=stack.device)
        self._prototype = torch.empty(0, device=stack.device, dtype=stack.dtype)

    def take(self, ids: Tensor) -> Tensor:
        """Returns the rows `ids[run]` of each run's table, as (runs, rows, ...)."""
        table, row_shape = self._values, self._values.shape[1:]
        if functions := kernels_for(self._prototype):
            taken = table.new_empty(*ids.shape, *row_shape)
            row_bytes = math.prod(row_shape) * table.itemsize
            tables = pack((table.data_ptr(), row_bytes, self._starts.data_ptr()))
            take = pack((ids.data_ptr(), ids.stride(0), ids.shape[1], taken.data_ptr()))
            over_runs(functions.take_rows, len(ids), tables, take)
            return taken
        rows = (ids + self._starts[:, None]).flatten()
        return table.index_select(0, rows).view(*ids.shape, *row_shape)


class StackedRows:
    """Holds one data split for every member of a stack. Members with the same data share a copy.

    `front` is an optional module, such as a fine-tuned backbone, that turns the stored rows into
    the method's inputs. If the split `beside` has the same tables, they go to the device once.

    Attributes:
        sizes: For each member, the number of rows of each domain.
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
        self.first, self.each, self.sizes = rows[0], rows, [split.sizes for split in rows]
        self._front = front or (lambda x, domains: x)
        self._stack = stack
        self.order = None
        if shuffled:
            draws = generator(0, "order of rows").random(sum(self.first.sizes))
            self.order = torch.from_numpy(np.lexsort((draws, rows[0].domain))).to(stack.device)
        self._positions = None
        if any(isinstance(split, RowsOfTable) for split in rows):
            every = np.arange(max(map(sum, self.sizes)))
            positions = [getattr(split, "positions", every) for split in rows]
            self._positions = _Tables(positions, stack, None)
        tables = [split.table if isinstance(split, RowsOfTable) else split.x for split in rows]
        self._x: _Tables = _Tables(tables, stack, beside._x if beside else None)
        labels = [split.y for split in rows if split.y is not None]
        self._y = _Tables(labels, stack, None) if len(labels) == len(rows) else None

    def chunks(self, domains: int, size: int = CHUNK) -> Iterator[tuple[Tensor, Domains]]:
        """Yields the rows of the first `domains` domains, as (runs, rows, features).

        All members must have the same `sizes`.
        """
        stack, edges = self._stack, np.cumsum([0, *self.first.sizes])
        order = torch.arange(edges[-1], device=stack.device) if self.order is None else self.order
        for start in range(0, edges[domains], size):
            stop = min(start + size, edges[domains])
            part = Domains(np.diff(edges.clip(start, stop)).tolist(), stack.device, stack.dtype)
            x = self._features(order[start:stop].expand(len(self.sizes), -1))
            yield self._front(x, part), part

    def take(self, ids: Tensor, labelled: int) -> tuple[Tensor, Tensor | None]:
        """Returns the rows at `ids` (runs, rows), and the labels of the first `labelled` ones."""
        y = None if self._y is None else self._y.take(ids[:, :labelled])
        return self._features(ids), y

    def _features(self, ids: Tensor) -> Tensor:
        return self._x.take(ids if self._positions is None else self._positions.take(ids))


def _on_device(tables: list[Array], stack: Stack) -> Tensor:
    """Joins the tables on the device. On the CPU, a single one is used where it lies."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        # PyTorch warns of an array that is read-only, but nothing here writes to it.
        values = torch.from_numpy(
            np.concatenate(tables) if len(tables) > 1 else np.ascontiguousarray(tables[0])
        )
    dtype = stack.dtype if values.is_floating_point() else torch.int64
    return values.to(stack.device, dtype).contiguous()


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
        with_target = model.batches_hold_target(settings)
        shapes = {counts: replace(stack.shape, train=counts) for counts in set(rows.sizes)}
        sizes = {
            counts: batch_sizes(shape, settings.batch_size, with_target)
            for counts, shape in shapes.items()
        }
        self._domains = domains_of_runs(
            [sizes[own] for own in rows.sizes], stack.device, stack.dtype
        )
        bounds = {
            counts: np.repeat([np.cumsum(counts) - counts, counts], sizes[counts], axis=1)
            for counts in shapes
        }
        stacked = np.stack([bounds[own] for own in rows.sizes], axis=1).astype(np.int64)
        self._host_bounds = [torch.from_numpy(bound).contiguous() for bound in stacked]
        self._bounds = [bound.to(stack.device) for bound in self._host_bounds]
        self._host_streams = CounterStreams(
            [member.key for member in stack.members], CPU, stack.dtype
        )
        self._step = 0
        self.batch_class = Batch

    def stage(self, step: int) -> None:
        """Copies the step's images, if any, to the device. Call it before the step."""
        if isinstance(self._front, ImageFront):
            self._front.stage(step, self._image_positions, self._domains.sizes)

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
        if isinstance(self._front, ImageFront) and self._front.draws_augmentations:
            return self._through_front(batch)
        std = batch.x.detach().std(1, keepdim=True)
        return batch.x + noise * std * self._stack.noise.normal(*batch.x.shape[1:])

    def _through_front(self, batch: Batch) -> Tensor:
        assert self._front is not None
        return self._front(self._rows.take(batch.ids, 0)[0], self._domains)

    def _image_positions(self, step: int) -> list[int]:
        """Computes any step's image positions on the host, so that images can be prefetched."""
        self._host_streams.start_step(torch.tensor(step))
        ids = self._host_streams.integers(*self._host_bounds).numpy()
        positions = [rows.x[own, 0] for rows, own in zip(self._rows.each, ids, strict=True)]
        return np.concatenate(positions).astype(int).tolist()


def batch_sizes(shape: DataShape, batch_size: int, with_target: bool) -> list[int]:
    """Returns the number of rows that each domain has in a batch.

    The sources share `batch_size` rows evenly. With `with_target`, the target gets another
    `batch_size` rows.
    """
    share, extra = divmod(batch_size, shape.sources)
    sizes = [share + (source < extra) for source in range(shape.sources)]
    return sizes + [batch_size * with_target] * shape.has_target
