"""Tests fine-tuning from a named block on, over the cached outputs of the frozen blocks."""

from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from engine_support import assert_same, job, last_weights, loop_of, train
from image_support import BACKBONE, make_images, make_weights
from study.core.errors import InputError, SettingError
from study.core.events import Snapshot
from study.datasets.readers import pictures
from study.methods.registry import METHODS
from study.nn.backbones import Backbone, load_backbone
from study.nn.backbones.blocks import cut
from study.nn.domains import Domains
from study.planning.plan import make_plan
from study.training.engine import Limits, train_stack
from study.training.images.frozen_blocks import FrozenBlocks

pytest.importorskip("timm")
CPU, SMALL = torch.device("cpu"), {"steps": 4, "batch_size": 6, "width": 8, "checkpoints": 2}


@pytest.fixture
def plan(tmp_path):
    make_images(tmp_path / "i")
    make_weights(tmp_path / "w.safetensors")
    (file := tmp_path / "s.yaml").write_text(
        f"seeds: 2\ndata: {{kind: images, path: i, target: noisy, backbone: {BACKBONE}, size: 64, "
        "weights: w.safetensors, finetune: layer4, mixed_precision: false, views: 3}\n"
        "methods: {M: {kind: imsda, steps: 4}}"
    )
    return lambda *changes: make_plan(file, changes)


@pytest.fixture
def data(plan):
    return lambda *changes, seed=0: plan(*changes).runs[0].configuration.data.built(seed)


def plain_images(images, positions):
    contents = [Path(images.paths[int(i)]).read_bytes() for i in positions]
    return torch.tensor(np.stack([pictures.pixels(c, 64) for c in contents])).float()


def untrained_features(data, positions, sizes, **settings):
    front = loop_of("erm", [job("erm", data, **SMALL | settings)], dtype=torch.float32)[0]
    domains = Domains(sizes, CPU, torch.float32)
    return front.step.model.front.eval()(torch.tensor(positions)[None, :, None], domains)[0]


@pytest.mark.parametrize("block", ["layer2", "layer4", "layer4.0", "statistics"])
def test_before_training_the_blocks_give_the_backbones_features(data, block):
    own = data(f"data.finetune={block}")
    expected = own.images.backbone(plain_images(own.images, [0, 13, 35]))
    for _ in ("computed", "read from the cache"):
        torch.testing.assert_close(untrained_features(own, [0, 13, 35], [1, 1, 1]), expected)


def test_statistics_by_domain_are_those_of_a_batch_of_the_domains_images(data):
    own = data("data.finetune=statistics")
    for domain in range(3):
        positions, network = (
            list(range(12 * domain, 12 * domain + 12)),
            deepcopy(own.images.backbone),
        )
        for norm in network.modules():
            norm.momentum = 1.0
        network.train()(pixels := plain_images(own.images, positions))
        sizes = [12 * (i == domain) for i in range(3)]
        features = untrained_features(own, positions, sizes, batch_norm="per_domain")
        torch.testing.assert_close(features, network.eval()(pixels), atol=1e-4, rtol=1e-3)
        assert not torch.allclose(features, own.images.backbone(pixels), atol=1e-2)


def test_the_trained_blocks_have_the_gradients_and_statistics_of_plain_ones(data):
    own, positions, sizes = data("data.views=1"), [0, 1, 2, 12, 13, 24, 25, 26, 27], [3, 2, 4]
    loop = loop_of("imsda", [job("imsda", own, **SMALL)], dtype=torch.float32)[0]
    front, domains = loop.step.model.front, Domains(sizes, CPU, torch.float32)
    rows, parts = torch.tensor(positions)[None, :, None], torch.tensor(positions).split(sizes)
    frozen = FrozenBlocks(own.images, CPU, False, False)
    inputs = [
        frozen.outputs(statistics, part.tolist(), [0] * len(part))
        for statistics, part in zip(front.statistics[0], parts, strict=True)
    ]
    plain = [deepcopy(cut(own.images.backbone, "layer4")[1]).requires_grad_() for _ in sizes]

    front.stage(0, lambda _: positions, sizes)
    for training in (True, False):
        ours = front.train(training)(rows, domains)[0]
        expected = torch.cat([net.train(training)(x) for net, x in zip(plain, inputs, strict=True)])
        torch.testing.assert_close(ours, expected, atol=1e-4, rtol=1e-3)
        if training:
            (ours.square().sum() + expected.square().sum()).backward()
    name = "network.layer4.0.conv1.weight"
    gradient = sum(net.get_parameter(name).grad for net in plain)
    ours = front.blocks.each_run.get_parameter(name).grad[0]
    assert (ours - gradient).norm() < 1e-3 * gradient.norm()


@pytest.mark.parametrize(("kind", "holdout"), [("erm", 0), ("imsda", 0.5)])
def test_images_that_training_may_not_see_do_not_change_the_weights(data, kind, holdout):
    own = data(f"data.target_holdout={holdout}")
    paths, digests = list(own.images.paths), list(own.images.digests)
    for position in own.test.x[-own.test.sizes[-1] :, 0].astype(int):
        paths[position], digests[position] = paths[0], digests[0]
    other = replace(own, images=replace(own.images, paths=paths, digests=digests))
    first, second = (last_weights(*train(kind, [job(kind, d, **SMALL)])) for d in (own, other))
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def test_other_seeds_and_targets_compute_no_frozen_output_again(data, monkeypatch):
    passed, pixels = [], FrozenBlocks._pixels
    monkeypatch.setattr(FrozenBlocks, "_pixels", lambda s, *a: passed.append(a) or pixels(s, *a))
    for target, seed in (("noisy", 0), ("clean", 1), ("noisy", 2)):
        train("imsda", [job("imsda", data(f"data.target={target}", seed=seed), seed, **SMALL)])
    augmented = [image for image in passed if image[1]]
    assert {view for _, view in augmented} == {1, 2}
    assert len(augmented) == len(set(augmented))
    # A plain image passes once for its domain's statistics, and once for its output.
    assert len(passed) - len(augmented) == 2 * 36


def test_views_differ_and_so_do_those_of_other_augmentations(data):
    def views(*changes):
        frozen = FrozenBlocks(data(*changes).images, CPU, False, True)
        return frozen.outputs(frozen.pretrained, [5] * 3, range(3)).flatten(1)

    first, second = views(), views("data.crop_scale=0.9")
    assert len(torch.cat([first, second]).unique(dim=0)) == 5
    assert torch.equal(first[0], second[0])


def test_a_run_trains_the_same_in_a_stack_and_only_the_later_blocks_are_stored(data):
    jobs = [job("imsda", data(seed=i), i, **SMALL, lr=0.01 * (i + 1)) for i in range(2)]
    together = train("imsda", jobs, dtype=torch.float64)
    for stacked, own in zip(together, jobs, strict=True):
        assert_same(stacked, *train("imsda", [own], dtype=torch.float64), tolerance=1e-6)
    weights = {k: v for k, v in last_weights(together[0]).items() if "conv" in k}
    assert all(".layer4." in name for name in weights)
    before = jobs[0].data.images.backbone.network.layer4[0].conv1.weight
    after = weights["front.blocks.each_run.network.layer4.0.conv1.weight"][0]
    assert 0 < (after - before).abs().max() < 0.1


def test_a_paused_run_ends_as_an_unbroken_one(data):
    own, asked = job("imsda", data(), **SMALL), iter([False, True])
    limits = Limits(is_asked_to_pause=lambda: next(asked, True))
    *_, paused = train_stack(METHODS["imsda"], [own], limits=limits)
    assert isinstance(paused, Snapshot)
    assert 0 < paused.step < 4
    assert_same(*train("imsda", [replace(own, snapshot=paused.content)]), *train("imsda", [own]))


def test_only_runs_with_the_same_frozen_blocks_share_a_stack(plan):
    runs = plan("data.finetune={grid: [layer3, layer4]}", "data.backbone_lr={grid: [0.1, 1]}").runs
    assert all(run.configuration.cost.stackable for run in runs)
    assert len({run.configuration.groups.padded for run in runs}) == 4
    work = {run.run.axes["data.finetune"]: run.configuration.cost.work for run in runs}
    assert work["layer3"] > work["layer4"]
    assert not plan("data.finetune=true").runs[0].configuration.cost.stackable


def test_a_wrong_block_is_refused_with_the_right_ones(plan):
    with pytest.raises(InputError, match=r"is layer5, but should be true, .*layer3, layer4\."):
        plan("data.finetune=layer5")


def test_a_backbone_is_not_cut_inside_a_skip_connection(tmp_path):
    backbone = load_backbone(BACKBONE, make_weights(tmp_path / "w.safetensors"), 32)
    with pytest.raises(SettingError, match="also use values from before"):
        cut(backbone, "layer4.0.conv2")
    plain = Backbone(nn.Sequential(nn.Conv2d(3, 2, 3)), ([0.5] * 3, [0.5] * 3), 16)
    with pytest.raises(SettingError, match="has no batch norm"):
        cut(plain, "statistics")


@pytest.mark.parametrize(
    ("name", "block"), [("test_vit", "blocks.1"), ("test_efficientnet", "blocks.3")]
)
def test_other_families_are_cut_too(name, block):
    import timm

    network = timm.create_model(name, num_classes=0)
    backbone = Backbone(network, ([0.5] * 3, [0.5] * 3), 160)
    before, after = cut(backbone, block)
    pixels = 255 * torch.rand(2, 160, 160, 3)
    torch.testing.assert_close(after(before(pixels)), backbone(pixels))
    trained = [key for key, _ in after.named_parameters()]
    assert trained[0].startswith(f"network.{block}.")
    assert not any("blocks.0" in key for key in trained)
