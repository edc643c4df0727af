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
    groups = [[x] for x in domains] if scale == "per_domain" else [list(domains)]
    means, stds = [], []
    for group in groups:
        blocks = (unit_rows(block, row_norm) for rows in group for block in seen_blocks(*rows))
        mean, std = _moments(blocks, group[0][0].shape[1])
        means += [mean] * len(group)
        stds += [std] * len(group)
    mean, std = np.array(means, np.float32), np.array(stds, np.float32)
    if scale == "none":
        return Scaling(row_norm, mean, np.zeros_like(mean), np.ones_like(std))
    return Scaling(row_norm, mean, mean, std)


def _moments(blocks: Iterable[Array], features: int) -> tuple[Array, Array]:
    """Return what `StandardScaler` would fit, whose import takes longer than most fits do.

    Missing values are left out. A column that is constant, up to rounding, has the spread 1.
    """
    count, mean, squares = np.zeros((3, features))
    for block in blocks:
        is_known = ~np.isnan(block)
        own = is_known.sum(0)
        own_mean = block.sum(0, np.float64, where=is_known) / np.maximum(own, 1)
        deviations = block - own_mean
        # The sums of squares of two sets of rows are joined as by Chan, Golub and LeVeque (1983).
        shift, share = own_mean - mean, own / np.maximum(count + own, 1)
        squares += np.square(deviations, out=deviations).sum(0, where=is_known)
        squares += shift**2 * count * share
        count, mean = count + own, mean + shift * share
    std = np.sqrt(squares / np.maximum(count, 1))
    return mean, np.where(std > count * np.abs(mean) * np.finfo(np.float64).eps, std, 1)
