"""Tests that mistakes in a user's method cannot mix up the runs of a stack."""

import pytest

from record_support import planned, run_here
from study import api

METHODS = """
import torch
from study.plugins import builtin

class FromSettings(builtin("erm")):
    def loss(self, batch):
        return {"loss": super().loss(batch)["loss"] + self.settings.weight_decay * torch.ones(1)}

class Ordinary(builtin("erm")):
    def __init__(self, settings, stack):
        super().__init__(settings, stack)
        self.extra = torch.nn.Parameter(torch.zeros(settings.width))
"""
STUDY = """
seeds: 2
data: {kind: multitask, latents: 3, tasks: 3, samples: 200}
methods: {M: {kind: "m.py:KIND", steps: 2, checkpoints: 1, width: 2, lr: 1e-12}}
"""


@pytest.fixture
def plan(tmp_path):
    (tmp_path / "m.py").write_text(METHODS)
    return lambda kind, *changes: planned(tmp_path, STUDY.replace("KIND", kind), *changes)


@pytest.mark.slow
def test_a_per_run_weight_that_is_read_from_the_settings(tmp_path, plan, workspace):
    run_here(plan("FromSettings", "methods.M.weight_decay={grid: [0, 10]}"), workspace)
    losses = api.runs("s", dir=workspace.root).pivot(
        index="seed", columns="method.weight_decay", values="loss"
    )
    assert list(losses[10] - losses[0]) == pytest.approx([10, 10], abs=0.01)
    checks = api.check(tmp_path / "s.yaml", ["methods.M.weight_decay=0"])
    (failed,) = [check for check in checks if check.problem]
    assert 'stack.per_run("weight_decay")' in failed.problem


@pytest.mark.parametrize("size", [1, 2, 5])
def test_a_bare_parameter_trains_alone_whatever_its_size(plan, size):
    ordinary_plan = plan("Ordinary", f"methods.M.width={size}")
    assert not ordinary_plan.runs[0].configuration.cost.stackable
    assert "extra has no first dimension for the runs" in ordinary_plan.manifest.warnings[0]
