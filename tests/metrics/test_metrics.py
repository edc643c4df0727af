"""The metrics give the known answers on perfect, constant, duplicated and noisy latents."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import spearmanr
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import log_loss, r2_score
from sklearn.preprocessing import scale

from study.metrics import prediction
from study.metrics.components import most_changing
from study.metrics.correlation import correlations, match, unit_series
from study.metrics.identifiability import TrueLatents
from study.metrics.regression import kernel_r2, r2

RANDOM = np.random.default_rng(0)
Z, NOISE = RANDOM.normal(size=(2, 3000, 4))
DOMAIN = np.repeat(np.arange(5), 600)
MEANS = np.array([[0, 0, -4, 2], [0, 0, -2, -4], [0, 0, 0, 4], [0, 0, 2, -2], [0, 0, 4, 0]])[DOMAIN]
SHIFTED = MEANS + Z * [1, 1, 0.3, 0.3]
SIZES = [600] * 5


def one_run(values):
    """Return the values as a tensor with a run dimension of size one."""
    return torch.tensor(np.array(values))[None]


TRUTH = TrueLatents(one_run(SHIFTED), 2, SIZES)


def partial_scores(z_hat):
    scores = TRUTH.partial_scores(one_run(z_hat), one_run(0), one_run([2, 3]))
    return {name: values.item() for name, values in scores.items()}


@given(st.permutations(range(4)), st.lists(st.sampled_from([-9, -0.1, 3]), min_size=4, max_size=4))
def test_mcc_is_one_up_to_order_sign_and_scale(order, scales):
    matching = match(Z, Z[:, order] * scales + 7, ranks=False)
    assert matching.mcc == pytest.approx(1)
    assert [order[i] for i in matching.estimated] == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("z_hat", "mcc"),
    [
        (np.full_like(Z, 0.1), 0),
        (NOISE, 0),
        (Z[:, [0, 0, 0, 0]], 0.25),
        (Z[:, :2], 0.5),
        (Z @ np.kron(np.eye(2), [[1, 1], [1, -1]]), 0.5**0.5),
    ],
    ids=["constant", "noise", "duplicated", "too few", "turned"],
)
def test_mcc_of_poor_codes(z_hat, mcc):
    assert match(Z, z_hat, ranks=False).mcc == pytest.approx(mcc, abs=0.04)


def test_only_spearman_forgives_a_monotonic_distortion():
    assert match(Z, Z**3, ranks=True).mcc == pytest.approx(1)
    assert match(Z, Z**3, ranks=False).mcc == pytest.approx(3 / 15**0.5, abs=0.03)


def test_ranks_with_ties_and_r2_agree_with_the_libraries():
    z, z_hat = Z[:, :2].round(1), (Z + NOISE)[:, :2].round()
    expected = abs(spearmanr(z, z_hat).statistic[:2, 2:])
    series = (unit_series(one_run(values), ranks=True) for values in (z, z_hat))
    np.testing.assert_allclose(correlations(*series)[0], expected)
    y, predicted = np.c_[z, np.ones((len(z), 2))], np.c_[z_hat, z[:, 0], np.ones(len(z))]
    np.testing.assert_allclose(
        r2(one_run(y), one_run(predicted))[0], r2_score(y, predicted, multioutput="raw_values")
    )


def test_perfect_codes_score_one_and_leak_nothing():
    z_hat = SHIFTED @ np.array([[1, 1, 0, 0], [1, -1, 0, 0], [0, 0, 0, 2], [0, 0, -1, 0]])
    expected = {"mcc": 1, "mcc_within": 1, "r2": 1, "leak": 0, "separation": 1}
    assert partial_scores(z_hat) == pytest.approx(expected, abs=0.03)


def test_domain_means_alone_give_a_high_pooled_mcc_but_no_mcc_within():
    scores = partial_scores(MEANS + 0.3 * NOISE)
    assert scores["mcc"] > 0.95
    assert scores["mcc_within"] < 0.06
    assert scores["r2"] < 0.02


def test_z_s_inside_the_invariant_part_is_a_leak():
    scores = partial_scores(SHIFTED[:, [2, 3, 2, 3]])
    assert scores["leak"] > 0.98


def test_the_changing_components_are_found_with_and_without_the_truth():
    z_hat = SHIFTED[:, [2, 0, 1, 3]] * [0.01, 50, 1, 1]
    assert set(most_changing(one_run(z_hat), SIZES, 2)[0].tolist()) == {0, 3}
    assert set(TRUTH.best_split(one_run(z_hat), one_run(0))[0]) == {0, 3}


@pytest.mark.parametrize("inputs", [1, 2, 4])
def test_r2_agrees_with_exact_kernel_ridge(inputs):
    x = scale(Z[:, :inputs])
    y = scale(np.c_[np.sin(2 * x[:, 0]) + 0.5 * NOISE[:, 0], np.abs(x).sum(1), NOISE[:, 1]])
    predicted = KernelRidge(kernel="rbf").fit(x[::2], y[::2]).predict(x[1::2])
    expected = r2_score(y[1::2], predicted, multioutput="raw_values")
    np.testing.assert_allclose(kernel_r2(one_run(x), one_run(y))[0], expected, atol=0.02)


def test_scores_of_predictions():
    def score(function, outputs, y, *task):
        return function(one_run(outputs), one_run(y), *task).item()

    logits, y = np.array([[2.0, 0], [0, 1], [3, 1], [0, 5]]), np.array([0, 1, 1, -1])
    assert score(prediction.accuracy, logits, y) == 0.5
    assert score(prediction.label_accuracy, logits - 1.5, np.ones((4, 2))) == 3 / 8
    assert score(prediction.label_r2, Z / 2, Z) == pytest.approx(0.75, abs=1e-3)
    assert score(prediction.mean_loss, Z + 2, Z, "regression") == pytest.approx(4)
    expected = log_loss(y[:3], 1 / (1 + np.exp(-np.diff(logits[:3]))))
    assert score(prediction.mean_loss, logits[:3], y[:3], "classes") == pytest.approx(expected)
    binary = score(prediction.mean_loss, np.diff(logits[:3]), y[:3, None], "binary")
    assert binary == pytest.approx(expected)


def test_only_separation_peaks_at_the_true_split_and_has_one_chance_level():
    z = torch.tensor(np.random.default_rng(0).normal(size=(12, 600, 4)))
    truth = TrueLatents(z, 2, [300, 300])
    levels = [truth.reference_levels(4, k) for k in (1, 2, 3)]

    def along(name):
        return [level[name].mean() for level in levels]

    assert along("mcc_ceiling") == pytest.approx([0.5, 1, 1])
    assert along("r2_ceiling") == pytest.approx([1, 1, 0.5], abs=0.05)
    assert np.diff(along("mcc_chance")).min() > 0.08
    assert along("separation_ceiling") == pytest.approx([0.75, 1, 0.75], abs=0.05)
    assert along("separation_chance") == pytest.approx([0, 0, 0], abs=0.08)
    alone = TrueLatents(z[3:4], 2, [300, 300]).reference_levels(4, 2)
    assert {k: v[0] for k, v in alone.items()} == pytest.approx(
        {k: v[3] for k, v in levels[1].items()}
    )


def test_the_ceiling_of_r2_is_what_a_perfect_estimate_of_many_latents_gets():
    z = torch.tensor(np.random.default_rng(0).normal(size=(1, 2000, 62)))
    truth = TrueLatents(z, 2, [1000, 1000])
    perfect = truth.partial_scores(z, torch.tensor([0]), torch.tensor([[60, 61]]))["r2"]
    assert truth.reference_levels(62, 2)["r2_ceiling"] == pytest.approx(perfect)
    assert perfect < 0.9
