import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from study_analysis.stats import Summary, holm, paired


@given(st.integers(0, 1000), st.integers(3, 12), st.booleans())
def test_differences_agree_with_scipy(seed, n, shared):
    a, b = np.random.default_rng(seed).normal([[0], [0.5]], [[1], [3]], (2, n))
    expected = stats.ttest_rel(a, b) if shared else stats.ttest_ind(a, b, equal_var=False)
    found = paired(dict(enumerate(a)), dict(enumerate(b, 0 if shared else 100)))
    assert found.p == pytest.approx(expected.pvalue)
    assert (found.mean - found.margin, found.mean + found.margin) == pytest.approx(
        expected.confidence_interval()
    )
    assert Summary.of(a).std == pytest.approx(a.std(ddof=1))


def test_pairs_go_by_seed_and_too_few_make_no_test():
    found = paired({0: 1, 1: 5, 2: 9}, {2: 8, 1: 3, 7: 0})
    assert (found.mean, found.n, found.p) == (1.5, 2, None)
    assert Summary.of([3]).std is None
    assert paired(dict.fromkeys(range(3), 1), dict.fromkeys(range(3), 1)).p == 1


def test_holm():
    assert holm([0.01, 0.04, None, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 1, 0.06, 0.02])
