"""Confidence intervals for the difference between two cells, and the verdict that follows."""

import math
from bisect import bisect_left
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache

from scipy.special import stdtrit

ALPHA = 0.05
"""The chance that any interval of a family misses its true difference."""
LEAST_SEEDS = 3
"""With fewer seeds, no interval is given."""
MOST_POOLED_FREEDOM = 10
"""A pooled variance is never trusted more than this, because cells do not vary equally."""
_FAMILY_SHARE = 0.25
"""The share of alpha that each of the pooled and the unpooled interval gets."""
_SINGLE_SHARE = 0.4
"""The share of alpha for the uncorrected interval, than which no interval is narrower."""
_MOST_SEEDS_NEEDED = 100_000


class Verdict(StrEnum):
    """What an interval says about one cell, compared with another."""

    BETTER = "better"
    WORSE = "worse"
    EQUIVALENT = "equivalent"
    OPEN = "open"


@dataclass(frozen=True)
class Comparison:
    """The difference between two cells' mean scores, in the metric's stored unit.

    Attributes:
        difference: The first cell minus the second, or None if either has no result.
        seeds: The number of seeds that the difference rests on.
        paired: Whether the cells were compared seed by seed.
        interval: The lowest and the highest plausible difference, or None if no test is possible.
            One end is infinite if a cell has diverged runs.
        seeds_needed: For an open comparison, about how many seeds in all would settle it.
        reason: Why there is no interval.
    """

    difference: float | None
    seeds: int = 0
    paired: bool = True
    interval: tuple[float, float] | None = None
    verdict: Verdict = Verdict.OPEN
    seeds_needed: int | None = None
    reason: str = ""


@dataclass(frozen=True)
class Uncertainty:
    """What decides the width of one comparison's interval, apart from the number of seeds.

    Attributes:
        variance: The variance over seeds of this comparison's own differences.
        pooled_variance: The same, pooled over the comparisons that are like this one.
        pooled_freedom: The degrees of freedom of the pooled variance.
        comparisons: The number of comparisons whose intervals must all hold at once.
        looks: How many times the comparison may be made, as seeds are added.
    """

    variance: float
    pooled_variance: float
    pooled_freedom: int
    comparisons: int
    looks: int

    def half_width(self, seeds: int) -> float:
        """Half the width of the interval with this many seeds.

        The comparison's own variance gives an exact t interval, which is very wide with three
        seeds. The pooled variance gives a narrower one, which is too narrow for a cell that is
        noisier than the others. So the pooled interval is used, but kept between the own interval
        without Bonferroni's correction and the own interval with it.
        """
        alpha, freedom = ALPHA / self.looks, seeds - 1
        own_error = math.sqrt(self.variance / seeds)
        if self.comparisons == 1 or not self.pooled_freedom:
            return _t(freedom, alpha / self.comparisons) * own_error
        corrected = _FAMILY_SHARE * alpha / self.comparisons
        pooled = _t(self.pooled_freedom, corrected) * math.sqrt(self.pooled_variance / seeds)
        narrowest = _t(freedom, _SINGLE_SHARE * alpha) * own_error
        return min(max(pooled, narrowest), _t(freedom, corrected) * own_error)


@dataclass(frozen=True)
class Judge:
    """Turns one comparison's difference into an interval and a verdict.

    Attributes:
        direction: 1 if a higher score is better, and -1 if a lower one is.
        margin: A difference that is surely within this margin of 0 is equivalent.
        diverged: Whether the first cell, and whether the second, has diverged runs. Such a cell
            can be no better than its finished runs, but it may be any amount worse.
    """

    direction: int
    margin: float
    diverged: tuple[bool, bool] = (False, False)

    def interval(self, difference: float, half_width: float) -> tuple[float, float]:
        may_be_lower, may_be_higher = self.diverged[:: self.direction]
        return (
            -math.inf if may_be_lower else difference - half_width,
            math.inf if may_be_higher else difference + half_width,
        )

    def verdict(self, interval: tuple[float, float]) -> Verdict:
        low, high = interval
        if -self.margin <= low and high <= self.margin:
            return Verdict.EQUIVALENT
        if low > 0 or high < 0:
            return Verdict.BETTER if self.direction * low > 0 else Verdict.WORSE
        return Verdict.OPEN

    def seeds_needed(self, difference: float, uncertainty: Uncertainty, seeds: int) -> int | None:
        """The fewest seeds that give a verdict, if the difference and the variances stay."""

        def settles(count: int) -> bool:
            interval = self.interval(difference, uncertainty.half_width(count))
            return self.verdict(interval) != Verdict.OPEN

        counts = range(max(seeds + 1, LEAST_SEEDS), _MOST_SEEDS_NEEDED)
        position = bisect_left(counts, True, key=settles)
        return counts[position] if position < len(counts) else None


@lru_cache(maxsize=2**14)
def _t(freedom: int, alpha: float) -> float:
    """The critical value of a two-sided t test."""
    return float(-stdtrit(freedom, alpha / 2))
