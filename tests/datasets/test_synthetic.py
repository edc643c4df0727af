"""The generated kinds of data follow the distributions that they document."""

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.preprocessing import scale

from study.core.errors import SettingError
from study.datasets.synthetic.domain_shift import DomainShift
from study.datasets.synthetic.multitask import Multitask
from study.datasets.synthetic.rotated_digits import RotatedDigits


def by_domain(values, rows):
    return np.stack(np.split(values, len(rows.sizes)))


def test_only_z_s_changes_with_the_domain():
    data = DomainShift(domains=40, n_c=3, n_s=2).build({}, 0)
    z = by_domain(data.latents.z, data.test)
    np.testing.assert_allclose(z[..., :3].mean(1), 0, atol=0.12)
    np.testing.assert_allclose(z[..., :3].std(1), 1, atol=0.1)
    assert 3.5 < np.abs(z[..., 3:].mean(1)).max() < 4.1
    assert z[..., 3:].std(1).mean() == pytest.approx(0.5, abs=0.08)
    assert (data.shape.train[0], data.shape.test[0], data.shape.task) == (10_000, 1000, "none")


def test_spread_draws_the_variance_or_the_standard_deviation():
    data = [DomainShift(spread=spread).build({}, 0) for spread in ("std", "variance")]
    std, root = (by_domain(dataset.latents.z, dataset.test)[..., 2:].std(1) for dataset in data)
    np.testing.assert_allclose(root**2, std, rtol=0.08)


def test_more_domains_extend_the_same_problem():
    few, many = (DomainShift(domains=n, samples=100).build({}, 3).train.x for n in (3, 5))
    np.testing.assert_array_equal(few, many[:300])


def test_the_label_is_linear_in_z_c_and_the_standardised_z_s():
    data = DomainShift(domains=5, classes=3, test_rows=0).build({}, 0)
    z, y = data.latents.z, data.test.y
    invariant = np.concatenate([scale(domain_z) for domain_z in by_domain(z, data.test)])

    def fit(x):
        return LogisticRegression(C=100, max_iter=1000).fit(x, y).score(x, y)

    assert fit(invariant) > 0.96 > 0.9 > max(fit(z), fit(z[:, :2]))
    assert len(data.train.y) == 40_000
    assert data.validation.sizes[-1] == 0


@pytest.mark.parametrize("kind", [DomainShift, Multitask])
def test_the_runs_seed_draws_the_data_unless_the_data_has_its_own(kind):
    free, fixed = kind(samples=100), kind(samples=100, seed=7)
    assert not np.allclose(free.build({}, 0).train.x, free.build({}, 1).train.x)
    np.testing.assert_array_equal(fixed.build({}, 0).train.x, free.build({}, 7).train.x)


def test_regression_tasks_are_linear_in_z_with_unit_noise():
    data = Multitask(latents=16, tasks=40).build({}, 0)
    fitted = LinearRegression().fit(data.latents.z, data.test.y)
    assert set(np.unique(data.latents.z)) == {0, 1}
    assert fitted.coef_.std() == pytest.approx(50 / 4, rel=0.08)
    assert (data.test.y - fitted.predict(data.latents.z)).std() == pytest.approx(1, abs=0.02)
    assert data.shape.train + data.shape.validation + data.shape.test == (5000, 1250, 5000)


def test_classification_tasks_are_logistic_in_z():
    data = Multitask(latents=16, tasks=30, task="classification").build({}, 0)
    weights = [LogisticRegression(C=100).fit(data.latents.z, y).coef_ for y in data.test.y.T]
    assert np.std(weights) == pytest.approx(10**0.5 / 4, rel=0.1)


def test_no_digit_is_in_two_domains():
    shape = RotatedDigits(domains=4).build({}, 0).shape
    assert sum(shape.train) + sum(shape.validation) == 1797
    assert shape.test == (0, 0, 0, shape.train[-1])


@pytest.mark.parametrize(
    ("settings", "used"),
    [
        ({}, ["0", "20", "40", "60"]),
        ({"target": "20"}, ["0", "40", "60", "20"]),
        ({"target": "0", "sources": 2}, ["20", "40", "0"]),
        ({"sources": ["40", "0"]}, ["0", "40", "60"]),
    ],
)
def test_target_and_sources(settings, used):
    assert RotatedDigits(**settings).in_use({}) == used


@pytest.mark.parametrize("kind", [DomainShift, Multitask])
def test_too_much_data_is_refused_before_it_is_drawn(kind):
    with pytest.raises(SettingError, match="the limit is 500,000,000"):
        kind(samples=10**12).build({}, 0)
