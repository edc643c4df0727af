"""Tests the stacked optimiser against torch.optim."""

import pytest
import torch

from study.core.settings import TrainingSettings
from study.nn.kernels.library import load_kernels, using_kernels
from study.training.optim.optimizer import SCHEDULES, Optimizer, schedule

RATES, DECAYS, FACTORS = [0.1, 0.003], [0.0, 0.2], [1, 0.25]


def loss(matrix, vector):
    return (matrix.sin().sum(-1) * vector).square().sum(-1)


@pytest.mark.parametrize("kernels", [True, False])
@pytest.mark.parametrize("clip", [None, 0.3])
@pytest.mark.parametrize("name", ["adamw", "adam", "sgd"])
def test_each_run_takes_the_steps_of_torch_optim(name, clip, kernels):
    settings = TrainingSettings(
        steps=20, batch_size=2, lr=1, optimizer=name, clip=clip, schedule="cosine"
    )
    random = torch.Generator().manual_seed(0)
    start = [torch.randn(*size, generator=random).double() for size in ((2, 3, 4), (2, 3))]
    stacked = [torch.nn.Parameter(tensor.clone()) for tensor in start]
    per_run = (torch.tensor(values, dtype=torch.float64) for values in (RATES, DECAYS))
    optimizer = Optimizer(stacked, settings, *per_run, slow=[1], slow_factor=FACTORS[1])
    with using_kernels(load_kernels(torch.float64) if kernels else None):
        for step in torch.arange(settings.steps):
            optimizer.step(torch.autograd.grad(loss(*stacked).sum(), stacked), step)

    for run, (lr, decay) in enumerate(zip(RATES, DECAYS, strict=True)):
        alone = [torch.nn.Parameter(tensor[run].clone()) for tensor in start]
        groups = [
            {"params": parameter, "lr": lr * scale}
            for parameter, scale in zip(alone, FACTORS, strict=True)
        ]
        if name == "adamw":
            reference = torch.optim.AdamW(groups, lr, weight_decay=decay)
        elif name == "adam":
            reference = torch.optim.Adam(groups, lr, weight_decay=decay)
        else:
            reference = torch.optim.SGD(groups, lr, 0.9, weight_decay=decay, nesterov=True)
        annealing = torch.optim.lr_scheduler.CosineAnnealingLR(reference, settings.steps)
        for _ in range(settings.steps):
            reference.zero_grad()
            loss(*alone).backward()
            torch.nn.utils.clip_grad_norm_(alone, clip or torch.inf)
            reference.step()
            annealing.step()
        torch.testing.assert_close([tensor[run] for tensor in stacked], alone)


@pytest.mark.parametrize(
    ("name", "factor"), [("constant", 1), ("cosine", 0.5), ("halving", 0.25), ("inverse", 4**-0.75)]
)
def test_schedules_halfway(name, factor):
    settings = TrainingSettings(steps=20_000, batch_size=2, lr=1, schedule=name, halve_every=4000)
    assert schedule(settings, 0) == 1
    assert schedule(settings, 10_000) == pytest.approx(factor)


@pytest.mark.parametrize("kernels", [True, False])
@pytest.mark.parametrize("name", SCHEDULES)
def test_the_schedule_is_computed_from_the_counter(name, kernels):
    settings = TrainingSettings(
        steps=2**26, batch_size=2, lr=1, optimizer="sgd", schedule=name, halve_every=2**24 + 1
    )
    parameter, one = torch.nn.Parameter(torch.zeros(1, 1).double()), torch.ones(1).double()
    optimizer = Optimizer([parameter], settings, one, 0 * one, betas=(0, 0))
    with using_kernels(load_kernels(torch.float64) if kernels else None):
        optimizer.step([-one[None]], torch.tensor(2**25 + 1))
    assert parameter.item() == pytest.approx(schedule(settings, 2**25 + 1), rel=1e-12)


@pytest.mark.parametrize("kernels", [True, False])
def test_a_parameter_without_a_gradient_stays_and_one_whose_data_was_replaced_goes_on(kernels):
    parameters = [torch.nn.Parameter(torch.ones(2, 3)) for _ in range(3)]
    settings = TrainingSettings(steps=1, batch_size=2, lr=1)
    optimizer = Optimizer(parameters, settings, torch.full((2,), 0.1), torch.ones(2))
    parameters[2].data = 2 * parameters[2].data
    with using_kernels(load_kernels(torch.float32) if kernels else None):
        optimizer.step([torch.ones(2, 3), None, torch.ones(2, 3)], torch.tensor(0))
    assert [parameter[1, 2].item() for parameter in parameters] == pytest.approx([0.8, 1, 1.7])


def test_packed_parameters_are_aligned_and_keep_their_channels_last():
    network = torch.nn.Sequential(torch.nn.Linear(3, 7), torch.nn.Conv2d(3, 5, 3))
    parameters = list(network.to(memory_format=torch.channels_last).parameters())
    before = [parameter.detach().clone() for parameter in parameters]
    Optimizer(parameters, TrainingSettings(steps=1, batch_size=2, lr=1), *torch.ones(2, 1))
    assert [parameter.data_ptr() % 64 for parameter in parameters] == [0] * 4
    assert parameters[2].is_contiguous(memory_format=torch.channels_last)
    torch.testing.assert_close(parameters, before)
