"""Tests that the speed benchmark's baseline trains the same models as the product."""

import math
from itertools import islice

import numpy as np
import pytest
import torch

import plain
import plain_tune
from study.methods.base import CPU, Member, Stack
from study.nn.layers import Linear
from workloads import Workload, data_of


@pytest.fixture(params=["synthetic", "tasks", "features"])
def planned(request, tmp_path):
    overrides = ["data.samples=300"]
    if request.param == "features":
        random = np.random.default_rng(0)
        for domain in "abc":
            y = np.arange(90) % 3
            np.savez(tmp_path / domain, x=random.normal(size=(90, 20)) + y[:, None], y=y)
        overrides = [f"data={{kind: features, path: {tmp_path}}}"]
    return Workload(request.param, 1, ("seeds=1", *overrides)).sample()[0]


def test_the_plain_model_has_the_products_layers(planned):
    settings, shape = planned.run.method.settings, data_of(planned).shape
    ours = planned.configuration.method(settings, Stack([Member(settings, 0)], shape))
    layers = plain.model_for(settings, shape).modules()
    theirs = [layer.weight.shape for layer in layers if isinstance(layer, torch.nn.Linear)]
    matrices = [layer.weight.shape[1:] for layer in ours.modules() if isinstance(layer, Linear)]
    assert sorted(theirs) == sorted(matrices)


@pytest.mark.slow
def test_the_plain_loop_learns_and_is_scored(planned):
    settings, data = planned.run.method.settings, data_of(planned)
    torch.manual_seed(0)
    model = plain.model_for(settings, data.shape)
    losses = torch.stack(list(islice(plain.losses(model, settings, data, CPU), 60)))
    assert losses[-10:].mean() < 0.9 * losses[:10].mean()
    scores = plain_tune.scores(model.eval(), settings, data)
    assert len(scores) >= 2
    assert all(map(math.isfinite, scores.values()))
