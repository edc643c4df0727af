"""What is computed about one target's rows on the host. It imports no torch, so reports use it."""

import numpy as np
from scipy.special import entr

from study.core.data import Array

_PROBES, _NEIGHBOURS = 2000, 5
_DISTANCES_AT_ONCE = 2**23


def information(p: Array) -> float:
    """H(mean p) − mean H(p), over log classes, for one run's probabilities (rows, classes)."""
    return float((_entropy(p.mean(axis=0)) - _entropy(p).mean()) / np.log(p.shape[1]))


def neighbour_pairs(x: Array) -> Array:
    """(2, pairs): evenly spaced rows, each beside its nearest rows by cosine about the mean.

    A row is usually among its own nearest. Those pairs stay, so that the number of pairs depends
    on the number of rows alone.
    """
    x = x - x.mean(axis=0)
    lengths = np.sqrt(np.einsum("ij,ij->i", x, x))
    x /= np.where(lengths > 0, lengths, 1)[:, None]
    probes = np.unique(np.linspace(0, len(x) - 1, _PROBES).astype(int))
    count = min(_NEIGHBOURS + 1, len(x))
    nearest = []
    at_once = max(1, _DISTANCES_AT_ONCE // len(x))
    for start in range(0, len(probes), at_once):
        distances = (1 - x[probes[start : start + at_once]] @ x.T).clip(0, 2)
        nearest.append(distances.argpartition(count - 1, axis=1)[:, :count].flatten())
    return np.stack([probes.repeat(count), np.concatenate(nearest)])


def _entropy(weights: Array) -> Array:
    return entr(weights / weights.sum(axis=-1, keepdims=True)).sum(axis=-1)
