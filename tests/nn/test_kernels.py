"""Each kernel against PyTorch's own operations and autograd."""

import shutil
from copy import deepcopy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from study.nn.kernels.fusion import fuse

from run_support import needs
from study.core.settings import TrainingSettings
from study.nn.domains import Domains
from study.nn.flows import LinearRational, RationalQuadratic
from study.nn.kernels.library import kernels_for
from study.nn.layers import MLP
from study.nn.streams import Streams
from study.training.optimizer import Optimizer

CPU, RUNS = torch.device("cpu"), 3
ROWS = st.lists(st.sampled_from([0, 2, 3, 8, 13, 40]), min_size=1, max_size=3).filter(any)
SIZES = st.lists(st.sampled_from([1, 2, 4, 7, 16, 33, 128]), min_size=2, max_size=4)


@pytest.fixture(scope="module", autouse=True)
def _compiler():
    needs(shutil.which("cc"), "a C compiler")


def streams(dtype, first=0):
    return Streams(range(first, first + RUNS), CPU, dtype)


def fused_and_plain(make, dtype):
    """Two equal modules, away from their initial values."""
    pair = make().to(dtype), make().to(dtype)
    for module in pair:
        random = torch.Generator().manual_seed(0)
        for each in module.parameters():
            each.data += 0.3 * torch.randn(each.shape, generator=random, dtype=dtype)
    ones = torch.ones(RUNS, dtype=dtype)
    Optimizer(list(pair[0].parameters()), TrainingSettings(steps=1, batch_size=2, lr=1), ones, ones)
    fuse(pair[0])
    assert pair[0].kernel
    return pair


def results(module, x, domains):
    """The outputs, the gradients of two passes, the buffers, and the outputs in evaluation."""
    x = x.clone().requires_grad_()
    outputs = [module(x, domains), module(x / 2, domains)]
    flat = [part for each in outputs for part in (each if isinstance(each, tuple) else [each])]
    sum(each.sin().sum() for each in flat).backward()
    with torch.no_grad():
        evaluated = module.eval()(x, domains)
    return flat, x.grad, [each.grad for each in module.parameters()], module.state_dict(), evaluated


def assert_mlps_agree(sizes, rows, dtype=torch.float64, tolerance=1e-7, rows_last=False, **options):
    def make():
        return MLP(sizes, streams(dtype), streams(dtype, 10), gain=1, **options)

    x = streams(dtype, 20).normal(sum(rows), sizes[0])
    x, domains = x.mT.contiguous().mT if rows_last else x, Domains(rows, CPU, dtype)
    fused, plain = fused_and_plain(make, dtype)
    assert fused.kernel(x, domains, []) is not None
    plain.load_state_dict(deepcopy(fused.state_dict()))
    found, expected = results(fused, x, domains), results(plain, x, domains)
    torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance)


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


@pytest.mark.parametrize("width", [16, 32, 64])
def test_every_vector_width_in_single_precision_on_two_threads(monkeypatch, width):
    monkeypatch.setenv("CC", f"cc -DBYTES={width}")
    torch.set_num_threads(2)
    try:
        options = {"slope": 0.2, "dropout": 0.3, "groups": 2}
        assert_mlps_agree([5, 37, 32, 3], [9, 20], torch.float32, 1e-3, **options)
    finally:
        torch.set_num_threads(1)


@given(
    spline=st.sampled_from([LinearRational, RationalQuadratic]),
    rows=ROWS,
    n=st.integers(1, 3),
    bins=st.sampled_from([2, 3, 8, 40]),
)
def test_a_spline_equals_pytorchs_inside_and_outside_its_bounds(spline, rows, n, bins):
    pair = fused_and_plain(lambda: spline(RUNS, n, len(rows), bins, 3.0), torch.float64)
    z = 2.5 * streams(torch.float64).normal(sum(rows), n)
    domains = Domains(rows, CPU, torch.float64)
    assert pair[0].kernel(z, domains) is not None
    torch.testing.assert_close(*(results(each, z, domains) for each in pair))


def test_input_of_another_shape_is_refused_and_not_read():
    noise = streams(torch.float32)
    fused, _ = fused_and_plain(lambda: MLP([4, 3], noise, noise, slope=0, gain=1), torch.float32)
    with pytest.raises(RuntimeError):
        fused(torch.zeros(RUNS, 5, 2), Domains([5], CPU, torch.float32))


@pytest.mark.parametrize(
    ("name", "value"), [("CC", "no-such-compiler"), ("CC", "false"), ("STUDY_KERNELS", "off")]
)
def test_without_kernels_pytorch_is_used(monkeypatch, name, value):
    assert kernels_for(torch.zeros(1))
    monkeypatch.setenv(name, value)
    assert kernels_for(torch.zeros(1)) is None
