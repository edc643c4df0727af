"""Tests the FastICA kernel."""

import numpy as np
import pytest
import torch

from study.methods.parts import unmixing
from study.nn.kernels.ica import fused_ica
from study.nn.kernels.library import load_kernels, using_kernels


@pytest.fixture(autouse=True)
def _kernels():
    with using_kernels(load_kernels(torch.float32)):
        yield


@pytest.mark.parametrize(("n", "iterations", "sharpness"), [(3, 200, 1.0), (37, 2, 2.0)])
def test_the_kernel_unmixes_as_pytorch_does(n, iterations, sharpness, monkeypatch):
    assert fused_ica(torch.ones(1, 1, 1), torch.ones(1, 1, 1), [1], 1, 1.0, 1e-4)
    random = np.random.default_rng(0)
    x = torch.tensor(random.laplace(size=(3, 1001, n)) ** 3 @ random.normal(size=(n, n)))
    x[1, :, 0], x[2] = x[1, :, 1], 0.1
    fused, warnings = unmixing.fit_ica(x, [0, 1, 2], iterations, sharpness, torch.float32)
    monkeypatch.setattr(unmixing, "fused_ica", lambda *_: None)
    for dtype in (torch.float32, torch.float64):
        expected, expected_warnings = unmixing.fit_ica(x, [0, 1, 2], iterations, sharpness, dtype)
        torch.testing.assert_close(fused(x), expected(x), rtol=0, atol=2e-3)
        assert warnings == expected_warnings
    assert (warnings[0] is None) == (iterations == 200)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_shorter_steps_end_the_cycles_of_nearly_gaussian_components(dtype):
    x, seeds = torch.tensor(np.random.default_rng(0).normal(size=(20, 1000, 4))), range(20)
    whole, cut = unmixing.fit_ica(x, seeds, 200, dtype=dtype)
    halved, warnings = unmixing.fit_ica(x, seeds, 1000, dtype=dtype)
    done = [warning is None for warning in cut]
    assert 0 < sum(done) < 20
    assert warnings == [None] * 20
    torch.testing.assert_close(halved(x)[done], whole(x)[done])
