"""NumPy computations on one target's rows. Reports can use them without importing PyTorch."""

import numpy as np

from study.core.data import Array

_MAX_QUERIES, _NEIGHBOURS = 2000, 5
_DISTANCES_AT_ONCE, _VALUES_AT_ONCE = 2**23, 2**24


def information(p: Array) -> float:
    """Return (H(mean p) − mean H(p)) / log(classes) for probabilities p (rows, classes)."""
    return float((_entropy(p.mean(axis=0)) - _entropy(p).mean()) / np.log(p.shape[1]))


def neighbour_pairs(x: Array) -> Array:
    """Pair evenly spaced rows of x with their nearest neighbours, as indices (2, pairs).

    The distance is the cosine distance after centring x. A row is usually among its own neighbours.
    Those pairs are kept, so that the number of pairs depends only on the number of rows.
    """
    mean = x.mean(axis=0)
    queries = np.unique(np.linspace(0, len(x) - 1, _MAX_QUERIES).astype(int))
    unit_queries, count = _unit_rows(x[queries] - mean), min(_NEIGHBOURS + 1, len(x))
    # A large x is never copied whole. Each block of it offers its nearest rows as candidates.
    block_size, candidates, distances = max(count, _VALUES_AT_ONCE // x.shape[1]), [], []
    for start in range(0, len(x), block_size):
        rows, apart = _nearest(
            unit_queries, _unit_rows(x[start : start + block_size] - mean), count
        )
        candidates.append(start + rows)
        distances.append(apart)
    nearest = np.hstack(candidates)
    if len(candidates) > 1:
        best = np.hstack(distances).argpartition(count - 1, axis=1)[:, :count]
        nearest = np.take_along_axis(nearest, best, axis=1)
    return np.stack([queries.repeat(count), nearest.flatten()])


def _unit_rows(x: Array) -> Array:
    lengths = np.sqrt(np.einsum("ij,ij->i", x, x))
    x /= np.where(lengths > 0, lengths, 1)[:, None]
    return x


def _nearest(queries: Array, x: Array, count: int) -> tuple[Array, Array]:
    """Return the indices (queries, count) of the rows of x nearest to each, and the distances."""
    count, batch_size = min(count, len(x)), max(1, _DISTANCES_AT_ONCE // len(x))
    rows, apart = [], []
    for start in range(0, len(queries), batch_size):
        distances = (1 - queries[start : start + batch_size] @ x.T).clip(0, 2)
        rows.append(distances.argpartition(count - 1, axis=1)[:, :count].copy())
        apart.append(np.take_along_axis(distances, rows[-1], axis=1))
    return np.vstack(rows), np.vstack(apart)


def _entropy(weights: Array) -> Array:
    from scipy.special import entr

    return entr(weights / weights.sum(axis=-1, keepdims=True)).sum(axis=-1)
