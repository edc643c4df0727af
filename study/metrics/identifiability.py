"""The scores of estimated latents, with and without the truth."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from study.core.data import Array, Latents
from study.metrics.correlation import match, mcc_within
from study.metrics.regression import kernel_r2


def most_changing(z_hat: Array, domain: Array, count: int) -> Array:
    """The `count` components that depend most on the domain. It reads no true latent.

    The measure is log(pooled variance) − mean log(variance within a domain), which is twice the
    mutual information with the domain if all are Gaussian.
    """
    z_hat = z_hat.astype(np.float64)
    within = [np.log(z_hat[domain == u].var(axis=0) + 1e-12) for u in np.unique(domain)]
    dependence = np.log(z_hat.var(axis=0) + 1e-12) - np.mean(within, axis=0)
    return np.argsort(-dependence, kind="stable")[:count]


def best_split(truth: Latents, z_hat: Array) -> Array:
    """The components that match z_s best. It reads the truth, so only an oracle may use it."""
    return match(truth.z[:, -truth.n_s :], z_hat, ranks=True).estimated


def partial_scores(
    truth: Latents, z_hat: Array, changing: Array, domain: Array
) -> dict[str, float]:
    """Scores the components `changing` against z_s one by one, and the rest against z_c.

    `leak` is the R² with which the rest predicts z_s; it is near zero when the parts are separate.
    """
    z_s, z_hat_s = truth.z[:, -truth.n_s :], z_hat[:, changing]
    matching = match(z_s, z_hat_s, ranks=True)
    r2 = kernel_r2(np.delete(z_hat, changing, axis=1), truth.z)
    return {
        "mcc": matching.mcc,
        "mcc_within": mcc_within(z_s, z_hat_s, domain, matching),
        "r2": float(r2[: -truth.n_s].mean()),
        "leak": float(r2[-truth.n_s :].mean()),
    }


def agreement(estimates: Sequence[Array], *, ranks: bool) -> Array:
    """For each of two or more estimates of the same rows' latents, its mean MCC with the others."""
    total = np.zeros(len(estimates))
    for i, j in combinations(range(len(estimates)), 2):
        total[[i, j]] += match(estimates[i], estimates[j], ranks=ranks).mcc
    return total / (len(estimates) - 1)
