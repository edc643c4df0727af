"""NumPy computations on one target's rows. Reports can use them without importing PyTorch."""

import numpy as np
from scipy.special import entr

from study.core.data import Array

_MAX_QUERIES, _NEIGHBOURS = 2000, 5
_DISTANCES_AT_ONCE = 2**23


def information(p: Array) -> float:
    """Return (H(mean p) − mean H(p)) / log(classes) for probabilities p (rows, classes)."""
    return float((_entropy(p.mean(axis=0)) - _entropy(p).mean()) / np.log(p.shape[1]))


def neighbour_pairs(x: Array) -> Array:
    """Pair evenly spaced rows of x with their nearest neighbours, as indices (2, pairs).

    The distance is the cosine distance after centring x. A row is usually among its own neighbours.
    Those pairs are kept, so that the number of pairs depends only on the number of rows.
    """
    x = x - x.mean(axis=0)
    lengths = np.sqrt(np.einsum("ij,ij->i", x, x))
    x /= np.where(lengths > 0, lengths, 1)[:, None]
    queries = np.unique(np.linspace(0, len(x) - 1, _MAX_QUERIES).astype(int))
    count = min(_NEIGHBOURS + 1, len(x))
    nearest = []
    batch_size = max(1, _DISTANCES_AT_ONCE // len(x))
    for start in range(0, len(queries), batch_size):
        distances = (1 - x[queries[start : start + batch_size]] @ x.T).clip(0, 2)
        nearest.append(distances.argpartition(count - 1, axis=1)[:, :count].flatten())
    return np.stack([queries.repeat(count), np.concatenate(nearest)])


def _entropy(weights: Array) -> Array:
    return entr(weights / weights.sum(axis=-1, keepdims=True)).sum(axis=-1)
