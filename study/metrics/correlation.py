"""The mean correlation coefficient (MCC): are the latents found one by one?"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment

from study.core.data import Array


@dataclass(frozen=True)
class Matching:
    """True component `true[i]` goes with estimated component `estimated[i]`."""

    true: Array
    estimated: Array
    mcc: float


def correlations(z: Array, z_hat: Array, *, ranks: bool) -> Array:
    """Absolute Spearman (`ranks`) or Pearson correlations, (n, n̂). A constant scores zero."""
    return np.abs(_unit_columns(z, ranks).T @ _unit_columns(z_hat, ranks)).clip(max=1)


def match(z: Array, z_hat: Array, *, ranks: bool) -> Matching:
    """The one-to-one matching with the highest MCC. A true component left over counts as zero."""
    table = correlations(z, z_hat, ranks=ranks)
    true, estimated = linear_sum_assignment(table, maximize=True)
    return Matching(true, estimated, float(table[true, estimated].sum() / z.shape[1]))


def _unit_columns(values: Array, ranks: bool) -> Array:
    # With each column contiguous, the sums below are several times faster.
    values = np.array([_ranks(each) if ranks else each for each in values.T], np.float64).T
    centred = values - values.mean(axis=0)
    varies = np.ptp(values, axis=0) > 0
    return centred / np.where(varies, np.linalg.norm(centred, axis=0), np.inf)


def _ranks(values: Array) -> Array:
    """Equal values share the mean of their ranks."""
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - (counts - 1) / 2)[which]


def mcc_within(z: Array, z_hat: Array, domain: Array, matching: Matching) -> float:
    """Spearman MCC inside each domain under one matching, averaged over the domains.

    The domains' different means, which earn most of the pooled MCC, earn nothing here.
    """
    tables = [
        correlations(z[domain == u], z_hat[domain == u], ranks=True) for u in np.unique(domain)
    ]
    return float(np.mean(tables, axis=0)[matching.true, matching.estimated].sum() / z.shape[1])
