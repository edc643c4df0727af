"""Tests nflows transforms used as flows."""

import math

import numpy as np
import pytest
import torch
from torch import nn

from study.nn.domains import Domains
from study.nn.flows import NflowsFlow

N = 3
DOMAINS = Domains([2, 0, 3], torch.device("cpu"), torch.float32)
Z = torch.linspace(-2, 2, 5 * N).view(1, 5, N)
GLOBAL_SCALE = torch.full((N,), 2.0)


class ForTheCpu(nn.Module):
    """A linear map that makes its constants in every way that assumes the CPU."""

    def __init__(self):
        super().__init__()
        self.inner = nn.Identity()
        self.inner.scale = torch.full((N,), 3.0)
        self.listed = [torch.eye(N)]

    def forward(self, z):
        z = z @ self.listed[0] @ torch.eye(N) * self.inner.scale * GLOBAL_SCALE
        z = z * torch.tensor([0.1]) * torch.from_numpy(np.ones(N, np.float32))
        z = z.float().type(torch.FloatTensor).type(dtype="torch.FloatTensor")
        copy = torch.Tensor(len(z), N)
        copy[:] = z
        return copy, torch.zeros(len(z)) + (z[:, 0] > 99).type(torch.LongTensor) + math.log(0.6**N)


@pytest.fixture(autouse=True)
def _importable(monkeypatch):
    monkeypatch.setattr("nflows.transforms.ForTheCpu", ForTheCpu, raising=False)


def flow_of(name, **arguments):
    return NflowsFlow(f"nflows.transforms:{name}", arguments, N, 3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", ["LeakyReLU", "Sigmoid", "Tanh", "ForTheCpu"])
def test_a_transform_computes_on_the_models_device(name, dtype):
    flow = flow_of(name)
    z = Z.to("meta", dtype).requires_grad_()
    z_tilde, log_det = flow.to("meta", dtype)(z, DOMAINS)
    (gradient,) = torch.autograd.grad(z_tilde.sum() + log_det.sum(), z)
    for values in (z_tilde, log_det, gradient):
        assert (values.device, values.dtype) == (z.device, dtype)
    assert (torch.empty(0).device.type, torch.get_default_dtype()) == ("cpu", torch.float32)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("LeakyReLU", {}),
        ("Sigmoid", {"temperature": 2}),
        ("PiecewiseLinearCDF", {"tails": "linear"}),
    ],
)
def test_double_precision_gives_the_transforms_own_values(name, arguments):
    flow = flow_of(name, **arguments)
    expected = [values.double() for values in flow.transforms[2](Z[0, 2:])]
    actual = [values[0, 2:] for values in flow.double()(Z.double(), DOMAINS)]
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=1e-5)


def test_a_double_model_is_not_rounded_to_single_precision():
    z = Z.double() / 7
    z_tilde, _ = flow_of("ForTheCpu").double()(z, DOMAINS)
    torch.testing.assert_close(z_tilde, 0.6 * z, atol=1e-14, rtol=0)


def test_plain_tensors_move_with_the_model_and_are_not_stored():
    flow = flow_of("ForTheCpu").to("meta")
    assert flow.transforms[0].inner.scale.is_meta
    assert not flow.state_dict()
