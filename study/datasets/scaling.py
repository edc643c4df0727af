"""Imputation of missing values, and feature scaling. Neither sees any labels."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

import numpy as np

from study.core.data import Array, RowNorm, Scaling, unit_rows

Scale = Literal["none", "pooled", "per_domain", "source"]
Fitted = tuple[Array, Array | None]
"""A domain's features (rows, features), and a mask of any rows that must not be fitted."""
SCALES = {
    "none": "none",
    "pooled": "by all domains together",
    "per_domain": "within each domain",
    "source": "by the sources alone",
}
"""Each way to scale, with the words in which a caption names it."""
_BLOCK_VALUES = 2**24


def row_blocks(x: Array) -> Iterator[Array]:
    """Yield x (rows, features) some rows at a time, so that no copy of it need be whole."""
    rows = max(1, _BLOCK_VALUES // x.shape[1])
    for start in range(0, len(x), rows):
        yield x[start : start + rows]


def seen_blocks(x: Array, unseen: Array | None) -> Iterator[Array]:
    """Yield `row_blocks` without the rows in the mask `unseen`."""
    start = 0
    for block in row_blocks(x):
        yield block if unseen is None else block[~unseen[start : start + len(block)]]
        start += len(block)


def fit_scaling(domains: Sequence[Fitted], row_norm: RowNorm, scale: Scale) -> Scaling:
    """Fit the imputation and standardisation of each domain's features.

    A missing value becomes the column's mean: within its domain for `per_domain`, and otherwise
    over all of `domains`. Any scale other than `none` and `per_domain` pools them.
    """
    from sklearn.preprocessing import StandardScaler

    groups = [[x] for x in domains] if scale == "per_domain" else [list(domains)]
    means, stds = [], []
    for group in groups:
        # A column with no value at all has a mean of 0 / 0.
        with np.errstate(invalid="ignore", divide="ignore"):
            scaler = StandardScaler()
            blocks: Iterable[Array] = (b for rows in group for b in seen_blocks(*rows))
            if sum(x.size for x, _ in group) <= _BLOCK_VALUES:
                blocks = [np.concatenate(list(blocks))]
            for block in filter(len, blocks):
                scaler.partial_fit(unit_rows(block, row_norm))
        means += [np.nan_to_num(scaler.mean_)] * len(group)
        stds += [np.nan_to_num(scaler.scale_, nan=1)] * len(group)
    mean, std = np.array(means, np.float32), np.array(stds, np.float32)
    if scale == "none":
        return Scaling(row_norm, mean, np.zeros_like(mean), np.ones_like(std))
    return Scaling(row_norm, mean, mean, std)
