"""Tests the stacked layers."""

import math

import pytest
import torch

from study.nn.domains import Domains
from study.nn.independence import hsic, marginal_mismatch, mutual_information
from study.nn.layers import BatchNorm
from study.nn.streams import SequentialStreams as Streams

CPU = torch.device("cpu")


def streams(*seeds):
    return Streams(seeds, CPU, torch.float64)


def test_batch_norm_per_domain_equals_one_of_torchs_for_each_run_and_domain():
    x, domains = 3 * streams(0, 1).normal(12, 4) + 1, Domains([5, 7], CPU, torch.float64)
    norm = BatchNorm(2, 4, groups=2).double()
    trained, evaluated = norm(x, domains), norm.eval()(x, domains)
    for run in range(2):
        for rows in (slice(5), slice(5, None)):
            reference = torch.nn.BatchNorm1d(4).double()
            torch.testing.assert_close(trained[run, rows], reference(x[run, rows]))
            torch.testing.assert_close(evaluated[run, rows], reference.eval()(x[run, rows]))


def test_a_stream_depends_on_its_own_seed_alone():
    together, alone = streams(5, 6, 7), streams(6)
    for _ in range(100):
        assert torch.equal(together.normal(3, 2)[1], alone.normal(3, 2)[0])
        with together.detour([1, 2, 3]):
            together.normal(3, 2)


def test_both_penalties_see_what_correlation_misses():
    z = streams(0).uniform(4000, 2) - 0.5
    turned = z @ torch.tensor([[1.0, 1], [1, -1]], dtype=torch.float64)
    assert abs(torch.corrcoef(turned[0].T)[0, 1]) < 0.05
    assert hsic(z).abs() < 0.002
    assert hsic(turned) > 0.02
    assert mutual_information(turned) > mutual_information(z) + 0.02


def test_the_mutual_information_of_gaussians_has_its_closed_form():
    z = streams(0).normal(20_000, 2) @ torch.tensor([[1, 0.8], [0, 0.6]], dtype=torch.float64)
    assert 2 * mutual_information(z).item() == pytest.approx(-math.log(0.6), abs=0.02)


def test_marginal_mismatch_is_zero_for_equal_marginals_alone():
    z = streams(0).normal(4000, 2)
    assert marginal_mismatch(z) < 0.002
    assert marginal_mismatch(z * torch.tensor([1, 2])) > 0.02
