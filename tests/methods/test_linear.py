"""The batched linear fits match scikit-learn, and no run's fit depends on the other runs."""

import numpy as np
import pytest
import torch
from safetensors.torch import load
from scipy.special import expit
from sklearn.decomposition import PCA, FastICA
from sklearn.linear_model import LogisticRegression

import plain_scores
from engine_support import job
from study.datasets.synthetic.multitask import Multitask
from study.methods.linear.fastica import FastIca
from study.methods.multitask.erm_ica import ErmIca
from study.methods.parts.heads import fit_head
from study.methods.parts.lbfgs import minimise
from study.methods.parts.unmixing import fit_ica, fit_pca
from study.training.engine import train_stack

RANDOM = np.random.default_rng(0)
X = RANDOM.laplace(size=(4, 500, 4)) @ RANDOM.normal(size=(4, 4, 4)) + 3
X[1, :, 3] = X[1, :, 0] - X[1, :, 1]
SIGNAL = (X - X.mean(1, keepdims=True)) @ RANDOM.normal(size=(4, 4, 4))
X[3] *= [0.01, 1, 30, 1]
CLASSES = (SIGNAL + RANDOM.gumbel(size=SIGNAL.shape)).argmax(2)
CLASSES[0] = np.where(CLASSES[0] < 2, 1, 3)
CLASSES[1] = 2
CLASSES[2] = CLASSES[2].clip(min=1)
BINARY = (RANDOM.random(SIGNAL.shape) < expit(SIGNAL)).astype(np.float32)
BINARY[0, :, :3] = np.c_[np.zeros(500), np.ones(500), SIGNAL[0, :, 2] > 0]
LABELS = {"regression": SIGNAL + BINARY, "binary": BINARY, "classes": CLASSES}


@pytest.mark.parametrize("sharpness", [1.0, 2.0])
def test_fastica_matches_scikit_learn(sharpness, device):
    x = torch.tensor(X, device=device)
    unmix, warnings = fit_ica(x, [3, 4, 5, 6], 200, sharpness)
    assert warnings == [None] * 4
    for run, actual in enumerate(unmix(x).cpu()):
        rank = 3 if run == 1 else 4
        ica = FastICA(whiten=False, fun_args={"alpha": sharpness}, random_state=3 + run)
        expected = ica.fit_transform(
            PCA(rank, whiten=True, svd_solver="full").fit_transform(X[run])
        )
        np.testing.assert_allclose(actual[:, :rank], expected, atol=1e-6 if run == 3 else 1e-8)
        assert not actual[:, rank:].any()


def test_each_run_gets_its_own_warning():
    x = torch.tensor(np.stack([X[0], np.full_like(X[0], 0.1), X[0] * np.nan]))
    unmix, warnings = fit_ica(x, [0, 0, 0], 1)
    assert warnings[:2] == [
        "FastICA did not converge in 1 iterations.",
        "FastICA was given a constant representation.",
    ]
    np.testing.assert_allclose(unmix(x)[0], plain_scores.fit_ica(X[0], 0, 1)[0](X[0]), atol=1e-8)
    assert not unmix(x)[1].any()


def test_pca_matches_scikit_learn():
    expected = [PCA(svd_solver="full").fit_transform(x) for x in X]
    np.testing.assert_allclose(fit_pca(torch.tensor(X))(torch.tensor(X)), expected, atol=1e-8)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("task", LABELS)
def test_the_heads_match_scikit_learn(task, dtype, monkeypatch, device):
    """scikit-learn is asked for the exact minimum, since by default it stops further from it."""
    exact = {"tol": 1e-10, "solver": "newton-cholesky"}
    monkeypatch.setattr(
        "sklearn.linear_model.LogisticRegression", lambda **_: LogisticRegression(**exact)
    )
    x, y = torch.tensor(X, device=device), torch.tensor(LABELS[task], device=device)
    for run, actual in enumerate(fit_head(x, y, task, 4, dtype)(x).cpu()):
        expected = plain_scores.fit_head(X[run], LABELS[task][run], task, 4)(X[run])
        tolerance = 1e-8 if task == "regression" else 0.02
        np.testing.assert_allclose(actual, expected, atol=tolerance, rtol=tolerance / 10)


@pytest.mark.parametrize("task", LABELS)
def test_a_head_does_not_depend_on_the_other_runs(task):
    x, y = torch.tensor(X), torch.tensor(LABELS[task])
    x[1] = torch.nan
    together = fit_head(x, y, task, 4)(x)
    for run in (0, 2, 3):
        alone = fit_head(x[run : run + 1], y[run : run + 1], task, 4)
        torch.testing.assert_close(together[run], alone(x[run : run + 1])[0], rtol=1e-8, atol=1e-8)


def test_a_step_that_goes_too_far_is_taken_back():
    """Far from its minimum, √(1 + x²) has almost no curvature, so Newton's step overshoots."""

    def objective(point):
        root = (1 + point.square()).sqrt()
        return root.sum(-1, keepdim=True), point / root

    start = torch.tensor([[30.0, -200.0], [0.0, 0.0], [5.0, 1.0]], dtype=torch.float64)
    assert minimise(objective, start, 1e-8, 200).abs().max() < 1e-7


class _OverridesFinish(ErmIca):
    def finish(self, run, representation, rows):
        super().finish(run, representation, rows)
        return f"run {run}"


class _OverridesUnmix(ErmIca):
    def unmix(self, run, representation):
        return super().unmix(run, representation)[0], f"run {run}"


class _FastIcaOverridesFinish(FastIca):
    def finish(self, run, representation, rows):
        super().finish(run, representation, rows)
        return f"run {run}"


@pytest.mark.parametrize("subclass", [_OverridesFinish, _OverridesUnmix, _FastIcaOverridesFinish])
def test_a_subclass_that_fits_one_run_at_a_time_is_called_and_gets_the_same(subclass):
    data = Multitask(latents=3, tasks=3, samples=200, task="classification").build({}, 0)
    kind, settings = (
        ("fastica", {}) if subclass is _FastIcaOverridesFinish else ("erm_ica", {"steps": 2})
    )
    # Where FastICA does not converge, many iterations would magnify rounding.
    jobs = [job(kind, data, seed, **settings, ica_iterations=5) for seed in range(2)]
    overridden, built_in = (
        list(train_stack(method, jobs, dtype=torch.float64))[-1]
        for method in (subclass, subclass.__base__)
    )
    assert overridden.note == "run 1"
    torch.testing.assert_close(
        *(load(run.weights[max(run.weights)]) for run in (overridden, built_in))
    )
