"""The rendered images, and `domain_shift` in more dimensions, have the stated distributions."""

import numpy as np
import pytest
from scipy.spatial.distance import pdist

from study.core.errors import SettingError
from study.datasets.synthetic.domain_shift import DomainShift
from study.datasets.synthetic.shapes import Shapes, render

SIGNS = np.array([(-1, -1), (1, -1), (-1, 1), (1, 1)])


def test_the_pixels_are_the_rendered_latents():
    data = Shapes(noise=0, samples=100, test_rows=0).build({}, 0)
    assert data.test.x == pytest.approx(render(data.latents.z, 10).reshape(-1, 300), abs=1e-6)
    assert 0 <= data.test.x.min() < data.test.x.max() <= 1


def test_every_latent_changes_the_image_in_its_own_way():
    z = np.random.default_rng(0).normal(size=6)
    slopes = (render(z + 0.01 * np.eye(6), 10) - render(z[None], 10)).reshape(6, -1) / 0.01
    assert np.linalg.svd(slopes, compute_uv=False).min() > 0.05


@pytest.mark.parametrize("signal", [0, 0.9])
def test_content_and_style_say_as_much_about_the_class_as_stated(signal):
    data = Shapes(domains=2, samples=8000, size=6, style_signal=signal).build({}, 0)
    for z, y in zip(np.split(data.latents.z, 2), np.split(data.test.y, 2), strict=True):
        assert (np.sign(z[:, :2]) == SIGNS[y]).all(1).mean() == pytest.approx(0.78, abs=0.02)
        assert np.corrcoef(z[:, 4], SIGNS[y, 0])[0, 1] == pytest.approx(signal, abs=0.04)


def test_label_shift_changes_the_target_alone():
    plain, shifted = (
        Shapes(samples=2000, size=6, domains=3, target="0", label_shift=shift).build({}, 0)
        for shift in (0, 0.5)
    )
    assert (plain.train.x[:4000] == shifted.train.x[:4000]).all()
    shares = np.sort(np.bincount(shifted.test.y[-1000:])) / 1000
    assert shares == pytest.approx(np.array([1, 2, 4, 8]) / 15, abs=0.04)


def test_observed_keeps_distances_and_noise_is_a_share_of_each_features_spread():
    plain, wide, noisy = (
        DomainShift(samples=500, **settings).build({}, 0).train.x
        for settings in ({}, {"observed": 16}, {"observed": 16, "noise": 0.1})
    )
    assert pdist(wide[::50]) == pytest.approx(pdist(plain[::50]), abs=1e-4)
    assert (noisy - wide).std(0) / wide.std(0) == pytest.approx(np.full(16, 0.1), rel=0.05)


def test_observed_cannot_be_smaller_than_z():
    with pytest.raises(SettingError, match="at least n_c"):
        DomainShift(observed=3).build({}, 0)
