"""The parts that methods share give the known answers."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import multivariate_normal
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.neighbors import NearestNeighbors
from sklearn.utils.extmath import randomized_svd

from engine_support import job, last_weights, loop_of, scores, train
from small_problems import SHIFTED, TwoClasses
from study.datasets.synthetic.domain_shift import DomainShift
from study.datasets.synthetic.shapes import Shapes
from study.methods.parts import clusters
from study.methods.parts.curved_subspace import CurvedSubspace
from study.methods.parts.subspace import Subspace, count_dimensions
from study.plugins import builtin


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"observed": 64, "noise": 0.05}, 4),
        ({"observed": 64}, 4),
        ({"observed": 64, "noise": 0.05, "n_c": 8, "n_s": 4}, 12),
        ({"mixing_layers": 8}, 4),
        # The two changing latents have far more variance than the others, which are not noise.
        ({"n_c": 4}, 6),
        ({"n_c": 10}, 12),
    ],
)
def test_the_dimensions_above_the_noise_are_counted(settings, expected):
    for seed in range(20, 30):
        x = DomainShift(samples=200, **settings).build({}, seed).train.x
        assert count_dimensions(x) == expected


def test_a_subspace_with_standard_normal_components_has_the_density_of_probabilistic_pca():
    x = np.random.default_rng(0).normal(size=(200, 5)) * [3, 2, 0.3, 0.2, 0.1] + 1
    subspace = Subspace(1, 5, 2).double()
    subspace.fit(0, x)
    rows = torch.from_numpy(x)[None]
    of_components = torch.distributions.Normal(0, 1).log_prob(subspace(rows)).sum(2)
    variances, axes = np.linalg.eigh(np.cov(x.T))
    variances[:3] = variances[:3].mean()
    expected = multivariate_normal(x.mean(0), axes * variances @ axes.T).logpdf(x)
    assert (of_components + subspace.log_density_of_rest(rows))[0].numpy() == pytest.approx(
        expected
    )


@pytest.mark.parametrize("shape", [(200, 40), (40, 200), (30, 4)])
def test_the_principal_axes_are_those_of_scikit_learns_randomised_svd(shape):
    x = np.random.default_rng(0).normal(size=shape)
    axes, values = clusters.principal_axes(torch.from_numpy(x), 8)
    _, expected_values, expected = randomized_svd(x, min(8, *shape), n_iter=4, random_state=0)
    assert values.numpy() == pytest.approx(expected_values)
    assert np.abs(expected @ axes.numpy()) == pytest.approx(np.eye(len(values)), abs=1e-9)


def test_nearest_rows_are_those_of_scikit_learn_and_never_the_row_itself():
    x = torch.from_numpy(np.random.default_rng(0).normal(size=(50, 4)))
    expected = NearestNeighbors(n_neighbors=3, metric="cosine").fit(x).kneighbors()[1]
    assert clusters.nearest_rows(x, 3).tolist() == expected.tolist()
    assert clusters.nearest_rows(x[:2], 3).tolist() == [[1, 1, 1], [0, 0, 0]]


def test_propagation_corrects_a_row_that_differs_from_all_its_neighbours():
    nearest = torch.tensor([[1, 2], [0, 2], [0, 1], [4, 5], [3, 5], [3, 4]])
    probabilities = torch.tensor([[0.4, 0.6], [1, 0], [1, 0], [0, 1], [0, 1], [0, 1]])
    smoothed = clusters.propagation(nearest)(torch.stack([probabilities, 1 - probabilities]))
    assert smoothed.argmax(2).tolist() == [[0, 0, 0, 1, 1, 1], [1, 1, 1, 0, 0, 0]]
    assert smoothed.sum(2).numpy() == pytest.approx(1)


def test_the_discriminant_is_shrunk_lda_and_never_predicts_an_absent_class():
    random = np.random.default_rng(0)
    labels = random.choice([0, 1, 3], 300, p=[0.6, 0.3, 0.1])
    x = random.normal(size=(300, 4)) @ random.normal(size=(4, 4)) + labels[:, None]
    labellings, rows = np.stack([labels, labels % 3]), torch.from_numpy(x)
    weight, bias = clusters.fit_discriminant(rows, torch.eye(4).double()[labellings])
    for y, predicted in zip(labellings, (rows @ weight + bias).argmax(2), strict=True):
        expected = LinearDiscriminantAnalysis("lsqr", shrinkage=0.2).fit(x, y).predict(x)
        assert predicted.tolist() == expected.tolist()


def test_label_shift_is_estimated_from_a_classifier_that_makes_mistakes():
    data = Shapes(domains=2, size=6, label_shift=0.6).build({}, 0)
    loop, _ = loop_of("sig", [job("sig", data, batch_size=512)])
    target_rows = data.test.y[-data.test.sizes[-1] :]
    shares, random = np.bincount(target_rows) / len(target_rows), np.random.default_rng(0)
    for step in range(200):
        batch = loop.step.sampler.draw(torch.tensor(step), step)
        truth = np.concatenate([batch.y[0], random.choice(4, 512, p=shares)])
        guessed = np.where(random.random(1024) < 0.3, random.integers(4, size=1024), truth)
        _, estimate = loop.step.model.label_shift.update(
            torch.eye(4).double()[guessed][None], batch
        )
    assert estimate[0, 0].numpy() == pytest.approx(shares, abs=0.02)
    assert np.bincount(guessed[512:]) / 512 != pytest.approx(shares, abs=0.05)


def test_shots_classifier_stops_changing_when_its_first_stage_ends():
    data, settings = SHIFTED.build({}, 0), {"depth": 1, "schedule": "constant", "checkpoints": 1}
    first_stage, both = (
        last_weights(train("shot", [job("shot", data, **settings, **length)])[0])
        for length in ({"steps": 5, "source_share": 1}, {"steps": 10, "source_share": 0.5})
    )
    assert torch.equal(both["frozen.layers.0.weight"], first_stage["classifier.layers.0.weight"])
    assert not torch.equal(both["encoder.layers.0.weight"], first_stage["encoder.layers.0.weight"])


@pytest.mark.slow
def test_each_run_of_a_stack_estimates_its_own_n_s_and_is_scored_on_that_estimate():
    data = DomainShift(n_c=2, n_s=1, mixing_layers=1, samples=500).build({}, 0)
    settings = {"steps": 60, "depth": 0, "batch_size": 512, "checkpoints": 1}
    jobs = [job("imsda_natural", data, lr=lr, **settings) for lr in (0.5, 1e-9)]
    trained, untrained = (outcome.selected["last"] for outcome in train("imsda_natural", jobs))
    assert (trained["estimated_n_s"], untrained["estimated_n_s"]) == (1, 0)
    assert min(trained["mcc_within"], trained["r2"]) > 0.9
    assert "estimated_n_s" not in scores("imsda_natural", data, n_s=1, **settings)


def test_a_subclass_whose_loss_the_alternating_updates_would_skip_declines():
    class Mine(builtin("mcd")):
        def loss(self, batch):
            return super().loss(batch)

    data = SHIFTED.build({}, 0)
    assert Mine.declines(job(Mine, data).settings, data.shape) is None
    assert "skip its loss" in Mine.declines(job(Mine, data, alternate=True).settings, data.shape)


@pytest.mark.slow
def test_wbn_discovers_the_sources_without_their_labels():
    data = TwoClasses((((-1, -3), (1, -3)), ((-1, 3), (1, 3)), ((-1, 0), (1, 0))), (0.3, 0.3))
    data = data.build({}, 0)
    # Features that are all positive give one domain a head start, which the entropy would widen.
    data = replace(data, train=replace(data.train, x=data.train.x + 10))
    loop, _ = loop_of("wbn", [job("wbn", data, steps=150, depth=1)])
    loop.train(150)
    x = torch.tensor(data.train.x[None, :600]).double()
    found = loop.step.model.eval().assign(x, None)[0].argmax(1).numpy()
    assert abs(np.mean(found == data.train.domain[:600]) - 0.5) > 0.45


def test_a_curved_subspace_follows_a_curve_that_pca_cannot():
    angle = np.random.default_rng(0).uniform(0, 3, 600)
    x = np.stack([np.cos(angle), np.sin(angle), np.cos(2 * angle) / 2], 1).astype(np.float32)
    rows, errors = torch.tensor(x)[None], []
    for subspace in (Subspace(1, 3, 1), CurvedSubspace([0], 3, 1, steps=300)):
        subspace.fit(0, x)
        errors.append((subspace.inverse(subspace(rows)) - rows).square().sum(2).mean())
    assert errors[1] < 0.005 < 0.1 < errors[0]
    # Beside the noise, the density has the curve's length for a step of its coordinate.
    h, on_curve = subspace(rows), subspace.inverse(subspace(rows))
    speed = (subspace.inverse(h + 1e-3) - on_curve).norm(dim=2) / 1e-3
    off_curve = (rows - on_curve).square().sum(2) / subspace.noise + 2 * (
        2 * np.pi * subspace.noise
    ).log()
    expected = -off_curve / 2 - speed.log()
    torch.testing.assert_close(subspace.log_density_of_rest(rows), expected, atol=0.02, rtol=0)
