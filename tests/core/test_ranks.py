import itertools

import numpy as np
import pytest
from scipy import stats

from study.core.statistics.ranks import ranking


def test_p_counts_the_orders_with_as_large_a_friedman_statistic():
    merits = np.array([[0.9, 0.8, 0.7, 0.5], [0.8, 0.8, 0.6, 0.6], [0.1, 0.2, 0.65, 0.4]])
    observed = stats.friedmanchisquare(*merits).statistic
    orders = itertools.product(*(itertools.permutations(column) for column in merits.T))
    larger = [stats.friedmanchisquare(*np.array(o).T).statistic >= observed - 1e-9 for o in orders]
    result = ranking(merits)
    assert result.is_exact
    assert result.p == pytest.approx(np.mean(larger))
    assert result.ranks == [1.375, 1.875, 2.75]


def test_two_methods_get_the_sign_test():
    assert ranking([[1] * 6, [0] * 6]).p == pytest.approx(stats.binomtest(6, 6).pvalue)


def test_many_data_sets_agree_with_the_approximation_and_with_demsars_difference():
    merits = np.random.default_rng(0).normal(size=(4, 14)) + np.array([[0.9], [0.3], [0], [0]])
    result = ranking(merits)
    assert not result.is_exact
    assert result.p == pytest.approx(stats.friedmanchisquare(*merits).pvalue, abs=0.01)
    assert result.critical_difference == pytest.approx(1.25, abs=0.005)
    assert result == ranking(merits)


def test_equal_methods_are_rarely_called_worse_and_a_steady_loser_is():
    random = np.random.default_rng(1)
    results = [ranking(random.normal(size=(3, 3))) for _ in range(60)]
    assert sum(any(map(result.is_worse, range(3))) for result in results) <= 5
    steady = ranking([[3] * 4, [2] * 4, [1] * 4])
    assert list(map(steady.is_worse, range(3))) == [False, False, True]
