"""Ranks many series of values at once, like `scipy.stats.rankdata`."""

from collections.abc import Sequence

import torch
from torch import Tensor


def mean_ranks(values: Tensor, sizes: Sequence[int] | None = None) -> Tensor:
    """Rank `values` (..., rows) along the rows, from 0. Equal values share their mean rank.

    With `sizes`, the rows are consecutive groups of those sizes. Each group is ranked by itself,
    and its ranks start at its first row's position.
    """
    rows = values.shape[-1]
    series = values.reshape(-1, rows)
    position = torch.arange(rows, device=values.device)
    parts = position.split(list(sizes or [rows]))
    group = torch.cat([torch.full_like(part, i) for i, part in enumerate(parts)])
    order = _argsort_within_groups(series, group, len(parts))
    ordered = series.gather(1, order)

    # A tie is a stretch of equal values. Its mean rank lies halfway between its two ends.
    differs = (ordered[:, 1:] != ordered[:, :-1]) | (group[1:] != group[:-1])
    edge = differs.new_ones(len(series), 1)
    first = (torch.cat([edge, differs], 1) * position).cummax(1).values
    from_end = (torch.cat([edge, differs.flip(1)], 1) * position).cummax(1).values.flip(1)
    ranks = (first - from_end + (rows - 1)).double() / 2
    return torch.empty_like(ranks).scatter_(1, order, ranks).view(values.shape)


def _argsort_within_groups(series: Tensor, group: Tensor, groups: int) -> Tensor:
    """Return the indices that sort `series` (count, rows) by `group` (rows,), then by value."""
    if series.dtype != torch.float32:
        order = series.argsort(dim=1)
        return order.gather(1, group[order].argsort(dim=1, stable=True)) if groups > 1 else order
    # PyTorch sorts one long list of integers by radix, several times faster than it sorts floats.
    # Floats sort like their bit patterns, once all but the sign bit of negative ones are flipped.
    bits = series.view(torch.int32)
    value_key = bits ^ ((bits >> 31) & (2**31 - 1))
    index = torch.arange(len(series), device=series.device)[:, None]
    keys = (index * (groups * 2**32) + (group * 2**32 + 2**31)).add_(value_key)
    return keys.flatten().argsort(stable=True).view(series.shape) - index * series.shape[1]
