"""Tests image loading, augmentation and the fine-tuned backbone."""

import io
import threading
from collections import Counter
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance, ImageOps
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from image_support import make_images
from study.core.data import FineTuning
from study.core.errors import InputError
from study.datasets.readers import pictures
from study.nn.backbones import Backbone
from study.nn.domain_norms import DomainNorm
from study.nn.domains import Domains
from study.training.images.augmentation import augment, size_before_crop
from study.training.images.finetuning import FineTuned
from study.training.images.image_feed import ImageFeed

CPU, SIZE, IMAGES, BOUND = torch.device("cpu"), 16, 36, "STUDY_IMAGE_CACHE_GB"
BATCH = Domains([2, 0, 4], CPU, torch.float32)


@pytest.fixture
def images(tmp_path):
    paths = sorted(make_images(tmp_path / "images").rglob("*.png"))
    digests = [pictures.content_digest(path.read_bytes()) for path in paths]
    network = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.AdaptiveAvgPool2d(2))
    backbone = Backbone(network, ([0.5] * 3, [0.25] * 3), SIZE)
    return FineTuning(backbone, list(map(str, paths)), digests, 0.1, "crop_flip_colour", 0.3, False)


@pytest.fixture
def decoded(monkeypatch):
    """Counts how often each file is read for decoding."""
    paths, read = [], pictures.read_unchanged

    def read_and_count(path, digest):
        paths.append(path)
        return read(path, digest)

    monkeypatch.setattr(pictures, "read_unchanged", read_and_count)
    return lambda: Counter(paths)


def front_for(images, device=CPU):
    random = torch.Generator().manual_seed(0)

    def uniform(*shape):
        return torch.rand(1, *shape, device=device, generator=random if device == CPU else None)

    noise, shape = SimpleNamespace(uniform=uniform), SimpleNamespace(domains=3)
    stack = SimpleNamespace(device=device, dtype=torch.float32, noise=noise, shape=shape)
    settings = SimpleNamespace(batch_norm="per_domain")
    return FineTuned(images, SimpleNamespace(stack=stack, settings=settings))


def positions_at(step):
    return [(6 * step + i) % IMAGES for i in range(6)]


def train_step(front, step):
    front.train().stage(step, positions_at, BATCH.sizes)
    return front(None, BATCH)


def evaluate(front, positions):
    domains = Domains([0, 0, len(positions)], CPU, torch.float32)
    return front.eval()(torch.tensor(positions)[None, :, None], domains)


def inputs_of(front):
    """A list to which each batch of pixels that reaches the backbone is added."""
    batches = []
    front.backbone.register_forward_pre_hook(lambda _, inputs: batches.append(inputs[0]))
    return batches


def whole_images(images, positions):
    contents = [Path(images.paths[i]).read_bytes() for i in positions]
    return torch.tensor(np.stack([pictures.pixels(content, SIZE) for content in contents])).float()


def augmented_by_pillow(image, draws, size, crop_scale, colours):
    area, shape, across, down, flip, *factors, grey = draws
    area = crop_scale + (1 - crop_scale) * area
    ratio = min(4 / 3, 1 / area) ** (2 * shape - 1)
    width, height = (area * ratio) ** 0.5, (area / ratio) ** 0.5
    left, top = across * (1 - width), down * (1 - height)
    box = np.multiply([left, top, left + width, top + height], image.size * 2)
    image = image.resize((size, size), Image.Resampling.BICUBIC, tuple(box))
    if colours:
        brightness, contrast, saturation = (0.7 + 0.6 * factor for factor in factors)
        image = ImageEnhance.Contrast(ImageEnhance.Brightness(image).enhance(brightness))
        image = ImageEnhance.Color(image.enhance(contrast)).enhance(saturation * (grey >= 0.1))
    return np.asarray(ImageOps.mirror(image) if flip < 0.5 else image)


@pytest.mark.parametrize("colours", [False, True])
def test_each_image_is_augmented_as_pillow_would_from_the_file(colours):
    random = np.random.default_rng(0)
    image = Image.fromarray(random.integers(256, size=(9, 12, 3), dtype=np.uint8)).resize((150, 99))
    image.save(content := io.BytesIO(), "png")
    pixels = torch.tensor(pictures.pixels(content.getvalue(), size_before_crop(56)))
    draws = random.random((40, 9), np.float32)
    actual = augment(pixels.expand(40, -1, -1, -1), torch.tensor(draws), 56, 0.08, colours)
    expected = [augmented_by_pillow(image, row, 56, 0.08, colours) for row in draws.tolist()]
    errors = np.abs(actual.numpy() - np.stack(expected))
    assert errors.mean((1, 2, 3)).max() < 2.5
    assert actual.min() >= 0 and actual.max() <= 255


def test_evaluation_and_training_without_augmentation_see_the_whole_images(images):
    front = front_for(replace(images, augment="none"))
    seen, positions = inputs_of(front), [i % IMAGES for i in range(200)]
    for step in (0, 1, 9, 2):
        train_step(front, step)
        assert torch.equal(seen.pop(), whole_images(images, positions_at(step)))
    evaluate(front, positions)
    assert torch.equal(torch.cat(seen), whole_images(images, positions))


def test_an_image_is_decoded_once_for_training_and_once_for_evaluation(images, decoded):
    front = front_for(images)
    for step in range(20):
        train_step(front, step)
    assert decoded() == dict.fromkeys(images.paths, 1)
    for _ in range(2):
        evaluate(front, range(IMAGES))
    assert decoded() == dict.fromkeys(images.paths, 2)


def test_later_steps_are_asked_for_early_and_once(images):
    front, asked = front_for(images), []
    for step in (3, 4):
        front.stage(step, lambda later: asked.append(later) or positions_at(later), BATCH.sizes)
    assert asked == list(range(3, 9))


def test_images_beyond_the_bound_are_decoded_again_with_the_same_result(
    images, decoded, monkeypatch
):
    unbounded = front_for(images)
    monkeypatch.setenv(BOUND, str(10.5 * 3 * size_before_crop(SIZE) ** 2 / 1e9))
    bounded = front_for(images)

    def outputs(front):
        return [*(train_step(front, step) for step in range(12)), evaluate(front, range(IMAGES))]

    actual = outputs(bounded)
    assert [decoded()[path] == 2 for path in images.paths] == [True] * 10 + [False] * 26
    torch.testing.assert_close(actual, outputs(unbounded), atol=0, rtol=0)


@pytest.mark.parametrize("limit", ["2GB", "-1", "nan"])
def test_a_bad_bound_is_refused(images, monkeypatch, limit):
    monkeypatch.setenv(BOUND, limit)
    with pytest.raises(InputError, match=f"{BOUND} is {limit}. Give a number"):
        front_for(images)


def test_other_images_at_the_same_positions_are_not_taken_from_the_cache(images):
    front = front_for(replace(images, augment="none"))
    seen = inputs_of(front)
    train_step(front, 0)
    front.images = replace(front.images, paths=images.paths[::-1], digests=images.digests[::-1])
    train_step(front, 1)
    evaluate(front, positions_at(0))
    assert torch.equal(torch.cat(seen[1:]), whole_images(front.images, [*range(6, 12), *range(6)]))


def test_a_changed_file_is_named_until_it_is_restored(images):
    front, path = front_for(images), Path(images.paths[7])
    content = path.read_bytes()
    path.write_bytes(Path(images.paths[0]).read_bytes())
    train_step(front, 0)
    for use in (lambda: train_step(front, 1), lambda: evaluate(front, [7])):
        with pytest.raises(OSError, match=r"image 1\.png has changed since the study was planned"):
            use()
    path.write_bytes(content)
    evaluate(front, [7])


def test_closing_ends_the_threads_and_frees_the_cache(images, decoded):
    front, others = front_for(images), set(threading.enumerate())
    evaluate(front, [0])
    assert set(threading.enumerate()) - others
    front.close()
    assert not set(threading.enumerate()) - others
    evaluate(front, [0])
    assert decoded() == {images.paths[0]: 2}


def test_two_views_of_one_step_differ_and_share_a_backward_pass(images):
    front = front_for(images)
    first, second = train_step(front, 0), front(None, BATCH)
    assert not torch.equal(first, second)
    (first - second).square().sum().backward()
    assert front.backbone.network[0].weight.grad.any()


def test_a_copy_of_the_model_sees_the_staged_images(images):
    front = front_for(replace(images, augment="none"))
    train_step(front, 0)
    teacher = deepcopy(front)
    assert torch.equal(train_step(front, 1), teacher(None, BATCH))


def test_the_staged_images_keep_their_address_and_are_not_stored(images):
    feed = ImageFeed(images, CPU)
    with pytest.raises(RuntimeError, match="Call stage before"):
        _ = feed.staged
    feed.stage(0, positions_at, SIZE)
    first = feed.staged
    feed.stage(1, positions_at, SIZE)
    assert torch.equal(first.float(), whole_images(images, positions_at(1)))
    with pytest.raises(ValueError, match="Every step needs 6 images, and step 9 has 1"):
        feed.stage(9, lambda step: [0], SIZE)
    train_step(front := front_for(images), 0)
    assert list(front.state_dict()) == [f"backbone.{key}" for key in front.backbone.state_dict()]


def test_on_cuda_copies_are_pinned_and_the_host_waits_only_when_far_ahead(images, monkeypatch):
    events, pinned, empty = [], [], torch.empty

    def empty_on_cpu(*shape, dtype, device=None, pin_memory=False):
        pinned.append(pin_memory)
        return empty(*shape, dtype=dtype)

    monkeypatch.setattr(torch, "empty", empty_on_cpu)
    monkeypatch.setattr(torch.cuda, "current_stream", Mock())
    monkeypatch.setattr(torch.cuda, "Event", lambda blocking: events.append(Mock()) or events[-1])
    feed = ImageFeed(images, torch.device("cuda"))
    for step in range(6):
        feed.stage(step, positions_at, SIZE)
    assert sum(pinned) == 6
    assert [event.synchronize.called for event in events] == [True] * 2 + [False] * 4


class DevicesUsed(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.types = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        values = tree_leaves((args, kwargs, result))
        self.types |= {value.device.type for value in values if isinstance(value, torch.Tensor)}
        return result


def test_a_training_step_reads_nothing_back_and_has_no_cpu_tensor(images):
    """Meta tensors have no values, so reading one, or a shape that depends on one, would raise."""
    front = front_for(images, torch.device("meta")).to("meta")
    front.stage(0, positions_at, BATCH.sizes)
    with DevicesUsed() as used:
        (front(None, BATCH) + front(None, BATCH)).sum().backward()
    assert used.types == {"meta"}


@pytest.mark.parametrize("sizes", [[1, 2, 3], [2, 0, 4], [6, 0, 0]])
def test_domain_norms_keep_channels_last_in_both_passes(sizes):
    norm = DomainNorm(nn.BatchNorm2d(4), 3)
    norm.sizes = sizes
    x = torch.randn(6, 4, 3, 3).contiguous(memory_format=torch.channels_last).requires_grad_()
    y = norm(x)
    (gradient,) = torch.autograd.grad(y, x, torch.randn_like(x))
    assert y.stride() == gradient.stride() == x.stride()
    expected = [nn.BatchNorm2d(4)(part) for part in x.split(sizes) if len(part)]
    torch.testing.assert_close(y, torch.cat(expected))
    assert [bool(domain.running_mean.any()) for domain in norm] == [size > 0 for size in sizes]
