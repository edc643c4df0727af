"""Tests the built-in flows."""

import pytest
import torch
from nflows.transforms.splines import unconstrained_rational_quadratic_spline

from study.core.errors import SettingError
from study.nn import flows
from study.nn.domains import Domains
from study.nn.invertible import InvertibleMLP
from study.nn.streams import SequentialStreams as Streams

CPU = torch.device("cpu")
RUNS, N, ROWS, BOUND = 2, 3, 41, 5.0
DOMAINS = Domains([ROWS, 0, ROWS], CPU, torch.float64)
LINE = torch.linspace(-7.01, 6.97, ROWS, dtype=torch.float64)
Z = LINE.repeat(2)[None, :, None].expand(RUNS, -1, N).clone()
QUADRATIC = "nflows.transforms:PiecewiseRationalQuadraticCDF"


def streams():
    return Streams(range(RUNS), CPU, torch.float64)


FLOWS = {
    "affine": lambda: flows.Affine(RUNS, N, 3),
    "rational_quadratic": lambda: flows.RationalQuadratic(RUNS, N, 3, 8, BOUND),
    "linear_rational": lambda: flows.LinearRational(RUNS, N, 3, 8, BOUND),
    "sigmoidal": lambda: flows.Sigmoidal(N, 3, streams()),
    "sigmoidal from an embedding": lambda: flows.Sigmoidal(N, 3, streams(), embedding=4),
}
each_flow = pytest.mark.parametrize("name", FLOWS)


def scrambled(module):
    random = torch.Generator().manual_seed(0)
    for parameter in module.double().parameters():
        parameter.data += torch.randn(parameter.shape, generator=random)
    return module


@each_flow
def test_flows_increase_and_differ_between_domains(name):
    first, last = scrambled(FLOWS[name]())(Z, DOMAINS)[0].split(ROWS, dim=1)
    assert (first.diff(dim=1) > 0).all()
    assert (last.diff(dim=1) > 0).all()
    assert not torch.allclose(first, last)


@each_flow
def test_the_jacobian_is_diagonal_and_has_the_log_determinant(name):
    flow = scrambled(FLOWS[name]())
    jacobian = torch.autograd.functional.jacobian(lambda z: flow(z, DOMAINS)[0].sum((0, 1)), Z)
    slopes = jacobian.diagonal(dim1=0, dim2=3)
    assert jacobian.count_nonzero() == slopes.count_nonzero()
    torch.testing.assert_close(flow(Z, DOMAINS)[1], slopes.log().sum(2))


@each_flow
def test_flows_start_near_the_identity(name):
    z = Z / 4
    torch.testing.assert_close(FLOWS[name]().double()(z, DOMAINS)[0], z, atol=0.2, rtol=0)


@each_flow
def test_every_parameter_gets_a_finite_gradient_even_far_out(name):
    flow = scrambled(FLOWS[name]())
    z_tilde, log_det = flow(torch.cat([Z[..., :2], 100 * Z[..., 2:]], dim=2), DOMAINS)
    (z_tilde.square().sum() - log_det.sum()).backward()
    for parameter in flow.parameters():
        assert parameter.grad.isfinite().all()
        assert parameter.grad.any()


@pytest.mark.parametrize("name", ["rational_quadratic", "linear_rational"])
def test_a_splines_slope_is_continuous_and_one_outside(name):
    flow = scrambled(FLOWS[name]())
    jumps = []
    for rows in (20_001, 200_001):
        z = torch.linspace(-6, 6, rows, dtype=torch.float64)[None, :, None].expand(RUNS, -1, N)
        z_tilde, log_det = flow(z, Domains([rows, 0, 0], CPU, torch.float64))
        jumps.append(log_det.diff().abs().max())
    assert jumps[1] < jumps[0] / 2
    assert torch.equal(z_tilde[z.abs() > BOUND], z[z.abs() > BOUND])


def test_the_stacked_spline_equals_that_of_nflows():
    flow = scrambled(FLOWS["rational_quadratic"]())
    per_row = (
        parameter[:, :, DOMAINS.index].transpose(1, 2).clone()
        for parameter in (flow.widths, flow.heights, flow.derivatives)
    )
    z_tilde, log_slope = unconstrained_rational_quadratic_spline(Z, *per_row, tail_bound=BOUND)
    torch.testing.assert_close(flow(Z, DOMAINS), (z_tilde, log_slope.sum(2)))


def test_an_nflows_transform_serves_as_the_flow():
    flow = flows.NflowsFlow(QUADRATIC, {"tails": "linear", "tail_bound": BOUND}, N, 3).double()
    z_tilde, log_det = flow(Z[:1], DOMAINS)
    expected = flow.transforms[2](Z[0, ROWS:])
    torch.testing.assert_close((z_tilde[0, ROWS:], log_det[0, ROWS:]), expected)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        (QUADRATIC, "tails: linear"),
        ("nflows.transforms:LULinear", "mixes components"),
        ("nflows.transforms:Nothing", "Check the name"),
    ],
)
def test_an_unfit_nflows_transform_is_refused(name, message):
    with pytest.raises(SettingError, match=message):
        flows.NflowsFlow(name, {}, N, 3)


def test_the_invertible_network_has_its_log_determinant():
    network = scrambled(InvertibleMLP(N, 3, streams()))
    x = streams().normal(5, N)
    jacobian = torch.autograd.functional.jacobian(lambda x: network(x)[0].sum((0, 1)), x)
    expected = torch.linalg.slogdet(jacobian.permute(1, 2, 0, 3)).logabsdet
    torch.testing.assert_close(network(x)[1], expected)
