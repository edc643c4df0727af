"""Tests the GPU check script on a machine that need not have a GPU."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

import gpu_check
from study.methods.registry import METHODS


@pytest.fixture(scope="module")
def cases():
    return {name: (kind, jobs) for name, kind, jobs in gpu_check.cases()}


@pytest.mark.slow
def test_it_imports_neither_ray_nor_mlflow():
    refusing = "import sys; sys.modules.update(ray=None, mlflow=None); import gpu_check, images"
    subprocess.run(
        [sys.executable, "-c", refusing], cwd=Path(gpu_check.__file__).parent, check=True
    )


@pytest.mark.slow
def test_it_has_every_method_and_passes_a_sound_one(cases, device):
    assert {kind for kind, _ in cases.values()} == set(METHODS)
    assert gpu_check.check(*cases["dan"], device)[1] == []


@pytest.mark.slow
def test_it_fails_a_replay_that_goes_wrong(cases, monkeypatch):
    def never_counting(tape):
        for call in tape._calls[:-1]:
            call()

    monkeypatch.setattr("study.training.step.tape.Tape.__call__", torch.no_grad()(never_counting))
    (problem,) = gpu_check.check(*cases["dan"], torch.device("cpu"))[1]
    assert "differs from the CPU" in problem
