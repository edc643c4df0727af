"""The batched scores equal simple reference versions that take one run at a time."""

import numpy as np
import pytest
import torch
from scipy.stats import rankdata

import plain_scores
from study.core.data import Latents
from study.metrics import confidence, prediction
from study.metrics.components import most_changing, other_components, restart_correlations
from study.metrics.correlation import correlations_within, unit_ranks_within
from study.metrics.identifiability import TrueLatents
from study.metrics.ranks import mean_ranks
from study.metrics.regression import kernel_r2
from study.metrics.smoothness import smoothness
from study.nn import chunks

SIZES = (150, 0, 90, 161)
DOMAIN = np.repeat(np.arange(4), SIZES)
RANDOM = np.random.default_rng(0)
Z = RANDOM.normal(size=(2, 401, 4)) + DOMAIN[:, None] * [0, 0, 1, -2]
DATA_INDEX = [1, 0, 1, 0]
Z_HAT = np.tanh(Z[DATA_INDEX] @ RANDOM.normal(size=(4, 4, 5)) / 3).astype(np.float32)
Z_HAT[1, :, [0, 4]] = 0.1
Z_HAT[2] = Z_HAT[2].clip(min=0)
CHANGING = np.array([[3, 4], [4, 1], [0, 2], [2, 1]])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("sizes", [None, (4, 0, 1, 5)])
def test_ranks_match_scipy(dtype, sizes):
    values = [[-2, 0.0, -0.0, 3, 3, 3, -1e-30, np.inf, -2, 3], [7] * 10, RANDOM.normal(size=10)]
    starts = np.cumsum([0, *(sizes or [10])])
    parts = np.split(np.array(values), starts[1:], axis=1)
    expected = np.hstack(
        [rankdata(part, axis=1) - 1 + i for part, i in zip(parts, starts, strict=True)]
    )
    actual = mean_ranks(torch.tensor(np.array(values), dtype=dtype), sizes)
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("budget", [1, 2**30], ids=["run by run", "all at once"])
def test_latent_scores_match_the_reference_even_beside_a_nan_run(budget, monkeypatch, device):
    monkeypatch.setattr(chunks, "_CPU_VALUES", budget)
    truth = TrueLatents(torch.tensor(Z, device=device), 2, SIZES)
    z_hat, index = torch.tensor(Z_HAT, device=device), torch.tensor(DATA_INDEX, device=device)
    z_hat[0, 7] = torch.nan
    partial = truth.partial_scores(z_hat, index, torch.tensor(CHANGING, device=device))
    mcc, best = truth.mcc(z_hat, index), truth.best_split(z_hat, index)
    changing = most_changing(z_hat, SIZES, 2).cpu()
    for run in (1, 2, 3):
        latents, estimates = Latents(Z[DATA_INDEX[run]], 2), Z_HAT[run]
        expected = plain_scores.partial_scores(latents, estimates, CHANGING[run], DOMAIN)
        assert {name: partial[name][run] for name in partial} == pytest.approx(expected, abs=1e-7)
        assert mcc[run] == pytest.approx(plain_scores.match(latents.z, estimates, ranks=False).mcc)
        np.testing.assert_array_equal(best[run], plain_scores.best_split(latents, estimates))
        np.testing.assert_array_equal(
            changing[run], plain_scores.most_changing(estimates, DOMAIN, 2)
        )


def test_no_score_reads_a_value_or_leaves_its_device():
    """Tensors on the meta device have no values, and refuse to mix with those on the CPU."""
    z = torch.empty(3, 401, 4, device="meta")
    y = torch.empty(3, 401, dtype=torch.int64, device="meta")
    within = unit_ranks_within(z, SIZES)
    scores = [
        correlations_within(within, within, SIZES),
        mean_ranks(z.double().mT, SIZES),
        kernel_r2(z[:, :6], z[:, :6].double()),
        other_components(most_changing(z, SIZES, 2), 4),
        restart_correlations(z[None], ranks=True),
        prediction.accuracy(z, y),
        prediction.label_accuracy(z, z),
        prediction.label_r2(z, z),
        prediction.mean_loss(z, y, "classes"),
        prediction.mean_loss(z, z, "binary"),
        confidence.information(z),
        confidence.nuclear_norm(z),
        confidence.variety(z, y[:, :4]),
        smoothness(y, torch.stack([y, y], dim=1), 4),
    ]
    assert all(score.is_meta for score in scores)
