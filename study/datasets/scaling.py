"""Imputation of missing values, and feature scaling. Neither sees any labels."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from study.core.data import Array, RowNorm, Scaling, unit_rows

Scale = Literal["none", "pooled", "per_domain"]


def fit_scaling(domains: Sequence[Array], row_norm: RowNorm, scale: Scale) -> Scaling:
    """Fit the imputation and standardisation of each domain's features (rows, features).

    A missing value becomes the column's mean: within its domain for `per_domain`, and otherwise
    over all domains.
    """
    from sklearn.preprocessing import StandardScaler

    groups = [[x] for x in domains] if scale == "per_domain" else [list(domains)]
    means, stds = [], []
    for group in groups:
        # A column with no value at all has a mean of 0 / 0.
        with np.errstate(invalid="ignore", divide="ignore"):
            scaler = StandardScaler().fit(unit_rows(np.concatenate(group), row_norm))
        means += [np.nan_to_num(scaler.mean_)] * len(group)
        stds += [np.nan_to_num(scaler.scale_, nan=1)] * len(group)
    mean, std = np.array(means, np.float32), np.array(stds, np.float32)
    if scale == "none":
        return Scaling(row_norm, mean, np.zeros_like(mean), np.ones_like(std))
    return Scaling(row_norm, mean, mean, std)
