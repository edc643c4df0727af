"""Nearest neighbours, label propagation and a Gaussian classifier, for the rows of one run."""

import numpy as np

from study.core.data import Array

_BLOCK = 4096
"""Neighbours are sought among at most this many rows, so that time grows with the rows alone."""
_SHRINKAGE = 0.2
_SPREADING, _ROUNDS = 0.6, 20


def principal_axes(x: Array, count: int) -> tuple[Array, Array]:
    """Return up to `count` leading principal axes (features, n) of x, and their singular values."""
    from sklearn.utils.extmath import randomized_svd

    _, values, axes = randomized_svd(x - x.mean(0), min(count, *x.shape), n_iter=4, random_state=0)
    return axes.T, values


def nearest_rows(x: Array, count: int) -> Array:
    """Return the indices (rows, count) of each row's nearest other rows by cosine, nearest first.

    Where there are too few other rows, they are repeated.
    """
    unit = x / np.linalg.norm(x, axis=1, keepdims=True).clip(min=1e-12)
    nearest = np.empty((len(x), count), np.int64)
    order = np.random.default_rng(0).permutation(len(x))
    for block in np.array_split(order, -(-len(x) // _BLOCK)):
        distances = -unit[block] @ unit[block].T
        np.fill_diagonal(distances, np.inf)
        found = min(count, max(1, len(block) - 1))
        best = distances.argpartition(np.arange(found), axis=1)[:, np.arange(count) % found]
        nearest[block] = block[best]
    return nearest


def propagate(probabilities: Array, nearest: Array) -> Array:
    """Smooth probabilities (rows, classes) over the undirected graph of nearest neighbours.

    Zhou et al., "Learning with Local and Global Consistency", NIPS 2003, with a random walk.
    """
    from scipy.sparse import csr_array

    rows, count = nearest.shape
    edges = np.repeat(np.arange(rows), count), nearest.ravel()
    graph = csr_array((np.ones(nearest.size), edges), shape=(rows, rows))
    graph = graph + graph.T
    smoothed, degrees = probabilities, graph.sum(axis=1)[:, None]
    for _ in range(_ROUNDS):
        smoothed = _SPREADING * (graph @ smoothed) / degrees + (1 - _SPREADING) * probabilities
    return smoothed


def fit_discriminant(x: Array, labels: Array, classes: int) -> tuple[Array, Array]:
    """Fit Gaussian classes with one shrunk covariance. The logits are x @ weight + bias."""
    membership = np.eye(classes)[labels]
    counts = membership.sum(0) + 1e-6
    means = membership.T @ x / counts[:, None]
    within = (x.T @ x - (means.T * counts) @ means) / len(x)
    ridge = _SHRINKAGE * within.diagonal().mean() + 1e-12
    weight = np.linalg.solve((1 - _SHRINKAGE) * within + ridge * np.eye(len(within)), means.T)
    bias = np.log(counts / len(x)) - (means * weight.T).sum(1) / 2
    return weight, np.where(counts >= 1, bias, -1e4)
