"""Tests each kernel against PyTorch's own operations and autograd."""

import shutil
from copy import deepcopy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from skip_support import needs
from study.nn import losses
from study.nn.domains import Domains
from study.nn.flows import LinearRational, RationalQuadratic
from study.nn.kernels.library import load_kernels, recording_kernels, using_kernels
from study.nn.layers import MLP
from study.nn.streams import SequentialStreams

CPU, RUNS = torch.device("cpu"), 3
ROWS = st.lists(st.sampled_from([0, 2, 3, 8, 13, 40]), min_size=1, max_size=3).filter(any)
SIZES = st.lists(st.sampled_from([1, 2, 4, 7, 16, 33, 128]), min_size=2, max_size=4)
TWO_DOMAINS = Domains([5, 6], CPU, torch.float64)


@pytest.fixture(scope="module", autouse=True)
def _compiler():
    needs(shutil.which("cc"), "a C compiler")


def streams(dtype=torch.float64, first=0):
    return SequentialStreams(range(first, first + RUNS), CPU, dtype)


def scrambled(module, dtype=torch.float64):
    """Away from its initial values."""
    random = torch.Generator().manual_seed(0)
    for parameter in module.to(dtype).parameters():
        parameter.data += 0.3 * torch.randn(parameter.shape, generator=random, dtype=dtype)
    return module


def network(sizes=(4, 6, 4), dtype=torch.float64, **options):
    options = {"slope": 0.2, "gain": 1} | options
    return scrambled(MLP(sizes, streams(dtype), streams(dtype, 10), **options), dtype)


def assert_agree(compute, dtype=torch.float64, tolerance=1e-7, is_fused=True):
    calls = []
    with using_kernels(load_kernels(dtype)), recording_kernels(calls):
        actual = compute()
    assert bool(calls) == is_fused
    torch.testing.assert_close(actual, compute(), rtol=tolerance, atol=tolerance)


def results(module, x, domains):
    """The outputs, the gradients of two passes, the buffers, and the outputs in evaluation."""
    x = x.clone().requires_grad_()
    outputs = [module(x, domains), module(x / 2, domains)]
    flat = [part for output in outputs for part in (output if type(output) is tuple else [output])]
    sum(part.sin().sum() for part in flat).backward()
    with torch.no_grad():
        evaluated = module.eval()(x, domains)
    return flat, x.grad, [p.grad for p in module.parameters()], module.state_dict(), evaluated


def assert_mlps_agree(sizes, rows, dtype=torch.float64, tolerance=1e-7, rows_last=False, **options):
    x = streams(dtype, 20).normal(sum(rows), sizes[0])
    x, domains = x.mT.contiguous().mT if rows_last else x, Domains(rows, CPU, dtype)
    assert_agree(lambda: results(network(sizes, dtype, **options), x, domains), dtype, tolerance)


@given(
    sizes=SIZES,
    rows=ROWS,
    norm=st.sampled_from(["none", "pooled", "per_domain"]),
    slope=st.sampled_from([0, 0.2, 1]),
    dropout=st.sampled_from([0, 0.3]),
    activate_last=st.booleans(),
    rows_last=st.booleans(),
)
def test_an_mlp_equals_pytorchs(sizes, rows, norm, **options):
    groups = {"none": 0, "pooled": 1, "per_domain": len(rows)}[norm]
    assert_mlps_agree(sizes, rows, groups=groups, **options)


@given(
    spline=st.sampled_from([LinearRational, RationalQuadratic]),
    rows=ROWS,
    n=st.integers(1, 3),
    bins=st.sampled_from([2, 3, 8, 40]),
)
def test_a_spline_equals_pytorchs_inside_and_outside_its_bounds(spline, rows, n, bins):
    assert_splines_agree(spline, rows, n, bins)


def assert_splines_agree(spline, rows, n, bins, dtype=torch.float64, tolerance=1e-7):
    z, domains = 2.5 * streams(dtype).normal(sum(rows), n), Domains(rows, CPU, dtype)

    def compute():
        return results(scrambled(spline(RUNS, n, len(rows), bins, 3.0), dtype), z, domains)

    assert_agree(compute, dtype, tolerance)


LOSSES = {
    "half square": lambda a, b, c: [losses.half_square(a), losses.half_square(a, c)],
    "regression": lambda a, b, c: [losses.prediction_loss(a, c, "regression")],
    "binary": lambda a, b, c: [losses.prediction_loss(40 * a, (c > 0).to(c.dtype), "binary")],
    "posterior": lambda a, b, c: losses.posterior_draw(a, 7 * b, c),
}


def assert_losses_agree(name, rows, n, rows_last, dtype=torch.float64, tolerance=1e-7):
    def compute():
        values = streams(dtype).normal(3, rows, n)
        a, b, c = (values.mT.contiguous().mT if rows_last else values).unbind(1)
        outputs = LOSSES[name](a.requires_grad_(), b.requires_grad_(), c)
        total = sum(
            (output * c[0, :, 0].view(-1, *[1] * (output.ndim - 2))).sum() for output in outputs
        )
        return outputs, torch.autograd.grad(total, (a, b), materialize_grads=True)

    assert_agree(compute, dtype, tolerance)


@given(
    st.sampled_from(list(LOSSES)), st.integers(1, 40), st.sampled_from([1, 3, 70]), st.booleans()
)
def test_a_loss_term_equals_pytorchs(name, rows, n, rows_last):
    assert_losses_agree(name, rows, n, rows_last)


@pytest.mark.parametrize("width", [16, 32, 64])
@pytest.mark.slow
def test_every_vector_width_in_single_precision_on_two_threads(monkeypatch, width):
    monkeypatch.setenv("CC", f"cc -DBYTES={width}")
    monkeypatch.setattr("study.nn.kernels.library._OPTIMISATION", "-O0")
    torch.set_num_threads(2)
    try:
        options = {"slope": 0.2, "dropout": 0.3, "groups": 2}
        assert_mlps_agree([5, 37, 32, 3], [9, 20], torch.float32, 1e-3, **options)
        assert_splines_agree(LinearRational, [9, 20], 2, 8, torch.float32, 1e-3)
        for name in LOSSES:
            assert_losses_agree(name, 21, 19, False, torch.float32, 1e-4)
    finally:
        torch.set_num_threads(1)


def through_all_kernels(mlp, spline, x):
    """The network is used twice, so that one of its inputs depends on its own parameters."""
    z, log_det = spline(mlp(mlp(x, TWO_DOMAINS), TWO_DOMAINS), TWO_DOMAINS)
    z, log_q = losses.posterior_draw(z, z.sin(), x.detach())
    return losses.half_square(z, x.detach()) + log_det + log_q


@pytest.mark.parametrize("groups", [0, 2])
@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("by", ["inputs", "parameters"])
def test_a_derivative_inside_a_loss_leaves_the_gradients_right(groups, create_graph, by):
    def compute():
        mlp, spline = (
            network(groups=groups, dropout=0.3),
            scrambled(LinearRational(RUNS, 4, 2, 4, 3)),
        )
        x, parameters = streams().normal(11, 4).requires_grad_(), [*mlp.parameters()]
        risk = through_all_kernels(mlp, spline, x).sum()
        wanted = [x] if by == "inputs" else parameters
        inner = torch.autograd.grad(risk, wanted, retain_graph=True, create_graph=create_graph)
        (risk + sum(part.square().sum() for part in inner)).backward()
        return inner, [p.grad for p in (*parameters, *spline.parameters())], mlp.state_dict()

    assert_agree(compute)


def test_functional_calls_transforms_and_copies_use_their_own_parameters():
    x = streams().normal(11, 4)

    def compute():
        mlp = network()
        doubled = {name: 2 * parameter for name, parameter in mlp.named_parameters()}
        stepped = torch.func.functional_call(mlp, doubled, (x, TWO_DOMAINS))
        slopes = torch.func.grad(lambda x: mlp(x, TWO_DOMAINS).sum())(x)
        copied = scrambled(deepcopy(mlp))(x, TWO_DOMAINS)
        return stepped, torch.autograd.grad(stepped.sum(), [*mlp.parameters()]), slopes, copied

    assert_agree(compute)


@pytest.mark.parametrize(
    "change",
    [
        lambda mlp: mlp.layers[1].register_forward_hook(lambda module, inputs, y: 2 * y),
        lambda mlp: torch.nn.utils.parametrize.register_parametrization(
            mlp.layers[0], "weight", torch.nn.Tanh()
        ),
        lambda mlp: mlp.norms.eval(),
    ],
    ids=["a hook", "a parametrisation", "frozen statistics"],
)
def test_a_changed_layer_is_left_to_pytorch(change):
    def compute():
        change(mlp := network(groups=1))
        return mlp(streams().normal(11, 4), TWO_DOMAINS)

    assert_agree(compute, is_fused=False)


def test_input_of_another_shape_is_refused_and_not_read():
    with using_kernels(load_kernels(torch.float64)), pytest.raises(RuntimeError):
        network()(streams().normal(11, 2), TWO_DOMAINS)
