"""Keeps rows that belong together, such as those of one patient, on one side of a split."""

from collections.abc import Sequence

import numpy as np

from study.core.data import Array


def units_of(ties: Sequence[Sequence[Array | None]], sizes: Sequence[int]) -> list[Array]:
    """Return for the rows of each domain a number that they share with all that they are tied to.

    Args:
        ties: For each domain, its rows' copies and groups. None means that it has none.
        sizes: The number of rows of each domain.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    starts, edges = np.cumsum([0, *sizes]), [np.empty((2, 0), int)]
    for of_one_kind in zip(*ties, strict=True):
        if given := [i for i, numbers in enumerate(of_one_kind) if numbers is not None]:
            rows = np.concatenate([np.arange(starts[i], starts[i + 1]) for i in given])
            numbers = np.concatenate([of_one_kind[i] for i in given])
            _, first, positions = np.unique(numbers, return_index=True, return_inverse=True)
            edges.append(np.stack([rows, rows[first][positions]]))
    ends = np.concatenate(edges, axis=1)
    graph = coo_array((np.ones(ends.shape[1], bool), tuple(ends)), (starts[-1], starts[-1]))
    return np.split(connected_components(graph, directed=False)[1], starts[1:-1])


def draw_sides(
    units: Sequence[Array], wanted: Sequence[Sequence[int]], random: np.random.Generator
) -> Array:
    """Return the side of each unit: 1, 2 and so on for those that are held out, and otherwise 0.

    Args:
        wanted: For each domain, the number of rows that each held-out side should come close to.
    """
    sides = np.full(max(int(own.max()) for own in units) + 1, -1)
    for own, counts in zip(units, wanted, strict=True):
        ids, sizes = np.unique(own, return_counts=True)
        order = random.permutation(len(ids))
        for side, count in enumerate(counts, 1):
            free = order[sides[ids[order]] < 0]
            free = free[np.argsort(np.maximum(sizes[free], count), kind="stable")]
            totals = sizes[sides[ids] == side].sum() + np.cumsum([0, *sizes[free]])
            nearest = int(np.abs(totals - count).argmin())
            sides[ids[free[: max(nearest, 0 if totals[0] else 1)]]] = side
        sides[ids] = sides[ids].clip(0)
    return sides


def exchanged(sides: Array, units: Array, kinds: Array, random: np.random.Generator) -> Array:
    """Shuffle the sides among the units that have equally many rows of each kind.

    So each seed holds out other rows, and yet as many of each kind, which lets the runs stack.

    Args:
        units: The unit of each row.
        kinds: A number for each row, such as that of its domain.
    """
    weights = np.random.default_rng(0).integers(2**64, size=kinds.max() + 1, dtype=np.uint64)
    profiles = np.zeros(len(sides), np.uint64)
    np.add.at(profiles, units, weights[kinds])
    shuffled = np.empty_like(sides)
    shuffled[np.lexsort((random.random(len(sides)), profiles))] = sides[
        profiles.argsort(kind="stable")
    ]
    return shuffled
