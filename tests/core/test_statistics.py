import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from error_rates import DIVERGING, SCENARIOS, Design, axis_error_rate, error_rate, power
from study.core.records import Cell
from study.core.statistics import intervals, pooling
from study.core.statistics.cells import CellFamily, ScoredCell
from study.core.statistics.family import Family, Sample
from study.core.statistics.intervals import Judge, Verdict
from study.core.statistics.trends import trend, turn


def sample(row, values, first_seed=0, **more):
    return Sample(row, "", dict(enumerate(values, first_seed)), **more)


def compare(first, second, direction=1, margin=1):
    return Family([first, second], direction, margin).compare(first, second)


@given(st.integers(0, 1000), st.integers(3, 12))
def test_a_single_comparison_is_the_paired_t_test(seed, count):
    a, b = np.random.default_rng(seed).normal([[0], [0.5]], [[1], [3]], (2, count))
    result = compare(sample("a", a), sample("b", b))
    assert result.paired
    assert result.interval == pytest.approx(stats.ttest_rel(a, b).confidence_interval())


@given(st.integers(0, 1000), st.integers(3, 12))
def test_cells_on_different_seeds_are_unpaired_and_no_bolder_than_welch(seed, count):
    a, b = np.random.default_rng(seed).normal([[0], [0.5]], [[1], [3]], (2, count))
    result = compare(sample("a", a), sample("b", b, first_seed=100))
    welch = stats.ttest_ind(a, b, equal_var=False)
    error = (a.mean() - b.mean()) / welch.statistic
    assert not result.paired
    assert result.interval == pytest.approx(
        stats.t.interval(0.95, count - 1, a.mean() - b.mean(), error)
    )


@pytest.mark.parametrize(
    ("differences", "direction", "verdict"),
    [
        ([5, 5.5, 6], 1, Verdict.BETTER),
        ([5, 5.5, 6], -1, Verdict.WORSE),
        ([-5, -5.5, -6], 1, Verdict.WORSE),
        ([-5, -5.5, -6], -1, Verdict.BETTER),
        ([0.5, 0.55, 0.6], 1, Verdict.EQUIVALENT),
        ([-2, 1, 4], 1, Verdict.OPEN),
    ],
)
def test_the_four_verdicts(differences, direction, verdict):
    base = np.array([50, 60, 55])
    result = compare(sample("a", base + differences), sample("b", base), direction)
    assert result.verdict == verdict
    assert (result.seeds_needed is not None) == (verdict == Verdict.OPEN)


def test_the_seeds_needed_are_the_fewest_that_settle_it():
    needed = compare(sample("a", [-1, 2, 5]), sample("b", [0, 0, 0])).seeds_needed
    half_widths = [stats.t.isf(0.025, n - 1) * 3 / math.sqrt(n) for n in (needed - 1, needed)]
    assert half_widths[0] >= 2 > half_widths[1]


@pytest.mark.parametrize("values", [[9.6], [90, 91]])
def test_fewer_than_three_seeds_are_never_tested(values):
    result = compare(sample("a", values), sample("b", [55, 55.5, 56]))
    assert (result.verdict, result.interval, result.reason) == (Verdict.OPEN, None, "too few seeds")


def test_seeds_that_repeat_each_other_prove_nothing():
    result = compare(sample("a", [0.1 + 0.2, 0.3, 0.3]), sample("b", [0.2] * 3), margin=0.01)
    assert (result.verdict, result.interval, result.seeds_needed) == (Verdict.OPEN, None, None)


def test_equal_differences_by_chance_leave_an_interval_of_some_width():
    low, high = compare(sample("a", [60, 70, 80]), sample("b", [50, 60, 70])).interval
    assert low < 0 < 10 < high


def test_cells_with_the_same_runs_are_equivalent():
    first, second = (sample(row, [1, 9], runs=("x",)) for row in "ab")
    assert compare(first, second).verdict == Verdict.EQUIVALENT


@pytest.mark.parametrize("direction", [1, -1])
def test_a_cell_with_diverged_runs_can_be_worse_but_never_better(direction):
    steady = sample("steady", [50, 51, 52])
    lucky, poor = (
        sample("diverging", direction * gap + np.array([50, 51.5, 52]), diverged=frozenset([3]))
        for gap in (30, -30)
    )
    assert compare(lucky, steady, direction).verdict == Verdict.OPEN
    assert compare(steady, lucky, direction).verdict == Verdict.OPEN
    assert compare(poor, steady, direction).verdict == Verdict.WORSE
    assert Family([lucky, steady], direction, 1).leader([lucky, steady]) is steady


def test_pooling_separates_what_three_seeds_alone_cannot():
    rows = [
        [56, 63, 60.4],
        [83, 79.7, 84.8],
        [70, 74, 69],
        [71, 66, 72],
        [80, 83, 78],
        [79, 84, 82],
    ]
    samples = [sample(i, values) for i, values in enumerate(rows)]
    assert Family(samples, 1, 1).compare(*samples[:2]).verdict == Verdict.WORSE
    assert stats.ttest_rel(*rows[:2]).pvalue * 15 > 0.05


def test_the_correction_covers_all_pairs_and_all_rounds():
    first, second = sample("a", [5, 6, 8]), sample("b", [0, 0, 0])
    others = [sample(i, [i, i + 2, i - 1]) for i in range(4)]
    alone, among = (Family([first, second, *more], 1, 1) for more in ([], others))
    lows = [family.compare(first, second).interval[0] for family in (alone, among)]
    lows.append(compare(sample("a", [5, 6, 8], looks=[3, 6]), second).interval[0])
    assert among.size == 15
    assert lows[0] > max(lows[1:])


def test_each_question_is_scipys_paired_interval_at_its_own_bonferroni_level():
    scores = np.random.default_rng(0).normal(size=(6, 3, 10)) + np.arange(6)[:, None, None]
    scored = [
        ScoredCell(
            "s",
            Cell(label=str(m), axes={"data.domains": d}),
            None,
            dict(enumerate(scores[m, d])),
            frozenset(),
            (),
        )
        for m, d in np.ndindex(6, 3)
    ]
    family = CellFamily(scored, 1, 0.01, baseline="1")
    for first, second, purpose, result in family.pairs():
        a, b = (list(own.values.values()) for own in (first, second))
        size = {"baseline": 3 * 5, "leader": 3 * 10}[purpose]
        assert (purpose == "baseline") == (second.row[1] == "1")
        assert result.interval == pytest.approx(
            stats.ttest_rel(a, b).confidence_interval(1 - 0.05 / size)
        )
        assert family.compare(second, first).interval == pytest.approx(-np.flip(result.interval))


@given(st.integers(0, 1000), st.integers(2, 6))
def test_a_trend_is_the_t_interval_of_each_seeds_line(seed, values):
    scores = np.random.default_rng(seed).normal(size=(values, 5))
    changes = [(values - 1) * stats.linregress(range(values), y).slope for y in scores.T]
    result = trend([sample(*row) for row in enumerate(scores)], 1, 0.01, math.inf)
    assert result.interval == pytest.approx(stats.ttest_1samp(changes, 0).confidence_interval())


@pytest.mark.parametrize(
    ("means", "position"), [([0, 9, 9.1, 0], 2), ([9, 0, 9], 1), ([0, 9, 9], None)]
)
def test_a_turn_is_clear_against_both_ends(means, position):
    noise = np.random.default_rng(0).normal(scale=0.02, size=(len(means), 5))
    found = turn([sample(*row) for row in enumerate(noise + np.c_[means])], 0.01, math.inf)
    assert (found and found.position) == position


def test_an_interval_ends_where_the_score_does():
    pair = sample("a", [0, 1, 0.2]), sample("b", [1, 0, 0.9])
    assert Family(pair, 1, 0.01, span=1).compare(*pair).interval == (-1, 1)


def test_seeds_of_an_unfinished_round_are_not_used():
    first, second = sample("a", [5, 6, 8, 100], looks=[3, 6]), sample("b", [0] * 6)
    assert compare(first, second).seeds == 3


@pytest.mark.slow
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_the_error_rate_holds(scenario):
    # The bound is 5% plus two standard errors of 300 studies.
    assert error_rate(Design(5, 2), scenario, studies=300, seed=1) < 0.076
    assert axis_error_rate(4, 5, scenario, studies=300, seed=1) < 0.076


@pytest.mark.slow
def test_the_error_rate_holds_when_seeds_are_added():
    assert error_rate(Design(2, 1, 3, 24), "equal variances", studies=600, seed=1) < 0.068


@pytest.mark.slow
def test_the_simulation_catches_each_guard_being_removed(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(intervals.Uncertainty, "half_width", _pooled_alone)
        patch.setattr(pooling, "fmean", lambda ratios: 1)
        assert error_rate(Design(6, 1), "one cell 10 times as noisy", 300, seed=1) > 0.076
    with monkeypatch.context() as patch:
        patch.setattr(Judge, "interval", lambda self, mean, half: (mean - half, mean + half))
        assert error_rate(Design(2, 1, 200), DIVERGING, 40, seed=1) > 0.5
    monkeypatch.setattr("study.core.statistics.family.Uncertainty", _with_one_look)
    assert error_rate(Design(2, 1, 3, 24), "equal variances", studies=600, seed=1) > 0.068


def _pooled_alone(uncertainty, seeds):
    critical = stats.t.isf(0.025 / uncertainty.comparisons, uncertainty.pooled.freedom)
    return critical * math.sqrt(uncertainty.pooled.variance / seeds)


def _with_one_look(variance, pooled, comparisons, looks):
    return intervals.Uncertainty(variance, pooled, comparisons, 1)


def test_pooling_gains_power_with_three_seeds_and_many_cells():
    pooled, t_tests, _ = power(Design(7, 3), gap=6, studies=30, seed=1)
    assert pooled > 0.7 > 0.3 > t_tests
