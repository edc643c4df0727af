"""Statistics over seeds, as pure functions."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from scipy.special import stdtr, stdtrit

ALPHA = 0.05
LEAST_SEEDS = 3
"""With fewer, no test is made."""


@dataclass(frozen=True)
class Summary:
    """The sample standard deviation of one value is None."""

    mean: float
    std: float | None
    n: int

    @classmethod
    def of(cls, values: Sequence[float]) -> "Summary":
        mean, n = statistics.fmean(values), len(values)
        squares = math.fsum((value - mean) ** 2 for value in values)
        return cls(mean, math.sqrt(squares / (n - 1)) if n > 1 else None, n)


@dataclass(frozen=True)
class Difference:
    """`margin` is half the 95% interval. It and `p` are None with too few seeds."""

    mean: float
    n: int
    margin: float | None = None
    p: float | None = None


def paired(first: Mapping[int, float], second: Mapping[int, float]) -> Difference | None:
    """`first` minus `second` by the two-sided t test, paired over the seeds that both have.

    If they share none, as with a winner's fresh seeds, it is Welch's test.
    """
    if not first or not second:
        return None
    if differences := [first[seed] - second[seed] for seed in first if seed in second]:
        samples = [Summary.of(differences)]
    else:
        samples = [Summary.of(list(first.values())), Summary.of([-x for x in second.values()])]
    mean, n = sum(each.mean for each in samples), min(each.n for each in samples)
    if n < LEAST_SEEDS:
        return Difference(mean, n)
    variances = [(each.std or 0) ** 2 / each.n for each in samples]
    if not (error := math.sqrt(sum(variances))):
        return Difference(mean, n, 0.0, float(mean == 0))
    freedom = 1 / sum(
        (v / error**2) ** 2 / (s.n - 1) for v, s in zip(variances, samples, strict=True)
    )
    margin = stdtrit(freedom, 1 - ALPHA / 2) * error
    return Difference(mean, n, float(margin), float(2 * stdtr(freedom, -abs(mean) / error)))


def holm(p_values: Sequence[float | None]) -> list[float]:
    """Holm's adjusted p-values. A test that was not made gets 1, and is not counted."""
    order = sorted((p, i) for i, p in enumerate(p_values) if p is not None)
    adjusted, highest = [1.0] * len(p_values), 0.0
    for rank, (p, i) in enumerate(order):
        highest = adjusted[i] = min(1.0, max(highest, (len(order) - rank) * p))
    return adjusted
