"""Label-free scores of the predictions on a target. Each takes probabilities (rows, classes)."""

import numpy as np
from scipy.special import entr

from study.core.data import Array

_PROBES, _NEIGHBOURS = 2000, 5


def information(p: Array) -> float:
    """H(mean p) − mean H(p), over log classes: high when confident and varied."""
    return float((_entropy(p.mean(axis=0)) - _entropy(p).mean()) / np.log(p.shape[1]))


def nuclear_norm(p: Array) -> float:
    """The sum of p's singular values, as a share of the most it can be (Cui et al., 2020)."""
    return float(np.linalg.norm(p, "nuc") / np.sqrt(len(p) * min(p.shape)))


def variety(p: Array, source_labels: Array) -> float:
    """The entropy of the predicted classes over that of the sources' labels. Collapse gives 0."""
    predicted = np.bincount(p.argmax(axis=1))
    return float(_entropy(predicted) / max(_entropy(np.bincount(source_labels)), 1e-9))


def neighbour_pairs(x: Array) -> Array:
    """(2, pairs): evenly spaced rows, each beside its nearest others by cosine about the mean."""
    from sklearn.neighbors import NearestNeighbors

    x = x - x.mean(axis=0)
    probes = np.unique(np.linspace(0, len(x) - 1, _PROBES).astype(int))
    count = min(_NEIGHBOURS + 1, len(x))
    search = NearestNeighbors(n_neighbors=count, metric="cosine").fit(x)
    nearest = search.kneighbors(x[probes], return_distance=False)
    pairs = np.stack([probes.repeat(count), nearest.ravel()])
    return pairs[:, pairs[0] != pairs[1]]


def smoothness(p: Array, pairs: Array) -> float:
    """What a row's predicted class says about its neighbours', in nats beyond chance.

    The neighbours come from the inputs, so training cannot move them, and collapse scores 0.
    """
    return shared_information(*p.argmax(axis=1)[pairs])


def shared_information(first: Array, second: Array) -> float:
    """What two labellings say about each other, in nats beyond chance."""
    from sklearn.metrics import adjusted_mutual_info_score

    return float(adjusted_mutual_info_score(first, second) * _entropy(np.bincount(first)))


def _entropy(weights: Array) -> Array:
    return entr(weights / weights.sum(axis=-1, keepdims=True)).sum(axis=-1)
