"""Compares methods by their ranks over data sets, as Demšar (JMLR 2006) recommends."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

LEVEL = 0.05
_PERMUTATIONS = 20_000


@dataclass(frozen=True)
class Ranking:
    """The methods' average ranks, where 1 is best, and the tests of them.

    Attributes:
        p: That of Friedman's test, for the hypothesis that all methods are equally good.
        is_exact: Whether `p` counts every order of the ranks, and not a sample of them.
        critical_difference: By Nemenyi's test, the least gap that tells two average ranks apart.
    """

    ranks: list[float]
    p: float
    is_exact: bool
    critical_difference: float

    def is_worse(self, method: int) -> bool:
        """Whether Friedman's test finds a difference, and Nemenyi's puts it behind the best."""
        gap = self.ranks[method] - min(self.ranks)
        return self.p < LEVEL and gap > self.critical_difference


def ranking(merits: Sequence[Sequence[float]]) -> Ranking:
    """Ranks at least two methods on at least two data sets. Equal merits share their ranks.

    The chi-squared form of Friedman's test needs about ten data sets, so the ranks are permuted.

    Args:
        merits: (methods, data sets), where higher is better.
    """
    ranks = stats.rankdata(-np.array(merits, float), axis=0)
    methods, data_sets = ranks.shape
    orders = math.factorial(methods) ** data_sets
    if orders <= _PERMUTATIONS:
        test = stats.permutation_test(
            ranks, _spread, permutation_type="samples", n_resamples=np.inf, alternative="greater"
        )
        p = test.pvalue
    else:
        copies = np.broadcast_to(ranks, (_PERMUTATIONS, *ranks.shape))
        shuffled = np.random.default_rng(0).permuted(copies, axis=1).swapaxes(0, 1)
        p = (1 + np.sum(_spread(*shuffled) >= _spread(*ranks))) / (1 + _PERMUTATIONS)
    q = stats.studentized_range.ppf(1 - LEVEL, methods, np.inf) / math.sqrt(2)
    difference = q * math.sqrt(methods * (methods + 1) / (6 * data_sets))
    return Ranking(ranks.mean(axis=1).tolist(), float(p), orders <= _PERMUTATIONS, difference)


def _spread(*ranks: np.ndarray, axis: int = -1) -> np.ndarray:
    """The sum of the methods' squared sums of ranks. Friedman's statistic rises with it."""
    return np.asarray(sum(own.sum(axis=axis) ** 2 for own in ranks))
