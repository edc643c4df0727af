import pytest
import torch

from study.core.settings import TrainingSettings
from study.training.optimizer import Optimizer, schedule

RATES, DECAYS, FACTORS = [0.1, 0.003], [0.0, 0.2], [1, 0.25]


def loss(matrix, vector):
    return (matrix.sin().sum(-1) * vector).square().sum(-1)


@pytest.mark.parametrize("kernels", ["on", "off"])
@pytest.mark.parametrize("clip", [None, 0.3])
@pytest.mark.parametrize("name", ["adamw", "sgd"])
def test_each_run_takes_the_steps_of_torch_optim(name, clip, kernels, monkeypatch):
    monkeypatch.setenv("STUDY_KERNELS", kernels)
    settings = TrainingSettings(
        steps=20, batch_size=2, lr=1, optimizer=name, clip=clip, schedule="cosine"
    )
    random = torch.Generator().manual_seed(0)
    start = [torch.randn(*size, generator=random).double() for size in ((2, 3, 4), (2, 3))]
    stacked = [torch.nn.Parameter(each.clone()) for each in start]
    per_run = (torch.tensor(values, dtype=torch.float64) for values in (RATES, DECAYS))
    optimizer = Optimizer(stacked, settings, *per_run, FACTORS)
    for _ in range(settings.steps):
        optimizer.step(loss(*stacked))

    for run, (lr, decay) in enumerate(zip(RATES, DECAYS, strict=True)):
        alone = [torch.nn.Parameter(each[run].clone()) for each in start]
        groups = [{"params": p, "lr": lr * f} for p, f in zip(alone, FACTORS, strict=True)]
        if name == "adamw":
            reference = torch.optim.AdamW(groups, lr, weight_decay=decay)
        else:
            reference = torch.optim.SGD(groups, lr, 0.9, weight_decay=decay, nesterov=True)
        annealing = torch.optim.lr_scheduler.CosineAnnealingLR(reference, settings.steps)
        for _ in range(settings.steps):
            reference.zero_grad()
            loss(*alone).backward()
            torch.nn.utils.clip_grad_norm_(alone, clip or torch.inf)
            reference.step()
            annealing.step()
        torch.testing.assert_close([each[run] for each in stacked], alone)


@pytest.mark.parametrize(
    ("name", "factor"), [("constant", 1), ("cosine", 0.5), ("halving", 0.25), ("inverse", 4**-0.75)]
)
def test_schedules_halfway(name, factor):
    settings = TrainingSettings(steps=20_000, batch_size=2, lr=1, schedule=name, halve_every=4000)
    assert schedule(settings, 0) == 1
    assert schedule(settings, 10_000) == pytest.approx(factor)
