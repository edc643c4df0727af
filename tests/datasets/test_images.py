"""The `images` kind: folders and lists, decoding, the feature cache, and fine-tuning."""

import io
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image

from engine_support import job, last_weights, train
from image_support import BACKBONE, make_images, make_weights
from study.core.errors import SettingError
from study.core.events import Snapshot
from study.datasets.images.kind import Images
from study.datasets.readers.image_cache import cached
from study.datasets.readers.pictures import pixels
from study.methods.generative.imsda import Imsda
from study.nn.backbones import load_backbone
from study.training.engine import Limits, train_stack
from study.training.images.augmentation import augment


@pytest.fixture
def root(tmp_path):
    make_weights(tmp_path / "w.safetensors")
    return make_images(tmp_path / "images")


def kind(root, **overrides):
    small = {"backbone": BACKBONE, "weights": root.parent / "w.safetensors", "size": 32}
    return Images(**{"path": root, "target": "noisy"} | small | overrides)


def identity(root, **overrides):
    settings = kind(root, **overrides)
    return settings.identity(settings.read())


def build(settings):
    return settings.build(settings.gather(settings.read(), use_gpu=False), 0)


def write_lists(root, prefix="", first=0, end="\n", separator="/"):
    (lists := root.parent / "lists").mkdir(exist_ok=True)
    for domain in root.iterdir():
        paths = [path.relative_to(root) for path in sorted(domain.rglob("*.png"))]
        lines = [
            f"{prefix}{separator.join(path.parts)} {first + (path.parts[1] != 'leaf')}"
            for path in paths
        ]
        (lists / f"{domain.name}.txt").write_bytes(end.join([*lines, lines[0], ""]).encode())
    return lists


@pytest.mark.parametrize(
    "style",
    [
        {},
        {"first": 1, "prefix": "/data/someone/"},
        {"prefix": "C:\\x\\", "separator": "\\", "end": "\r\n"},
    ],
)
def test_lists_give_the_same_runs_as_folders(root, style):
    assert identity(root, lists=write_lists(root, **style)) == identity(root)


def test_stray_files_wrappers_and_names_change_nothing(root):
    before = identity(root)
    for stray in (
        ".DS_Store",
        "clean/Thumbs.db",
        "clean/leaf/._image 0.png",
        "clean/leaf/notes.txt",
    ):
        (root / stray).write_text("stray")
    (root / "noisy" / "fire engine").rename(root / "noisy" / "Fire_Engine")
    (root / "clean/leaf/image 1.png").rename(root / "clean/leaf/z.PNG")
    shutil.move(root, root.parent / "outer" / "kfold")
    assert identity(root.parent / "outer") == before


def test_a_changed_image_or_backbone_changes_the_runs(root):
    before = identity(root)
    assert identity(root, weights=make_weights(root.parent / "other.safetensors", 1)) != before
    Image.new("RGB", (9, 9)).save(root / "clean/leaf/image 1.png")
    assert identity(root) != before


@pytest.mark.parametrize(
    ("mode", "colour", "expected"),
    [("L", 70, 70), ("RGBA", (0, 0, 0, 0), 255), ("1", 1, 255)],
)
def test_every_mode_becomes_rgb(mode, colour, expected):
    Image.new(mode, (5, 7), colour).save(content := io.BytesIO(), "png")
    np.testing.assert_array_equal(pixels(content.getvalue(), 4), np.full((4, 4, 3), expected))


def test_colour_augmentation_scales_brightness_and_greys_a_tenth():
    image = torch.tensor([200, 100, 0], dtype=torch.uint8).expand(1, 7, 5, 3)

    def colour(*colour_draws):
        draws = torch.tensor([[0.5] * 5 + list(colour_draws)])
        return augment(image, draws, 4, crop_scale=0.5, colours=True)[0, 0, 0].round().tolist()

    assert colour(0.5, 0.5, 0.5, 0.1) == [200, 100, 0]
    assert colour(0, 0.5, 0.5, 0.1) == pytest.approx([140, 70, 0], abs=1)
    assert len(set(colour(0.5, 0.5, 0.5, 0.09))) == 1


def test_lists_that_count_differently_are_refused(root):
    from_one = (write_lists(root, first=1) / "noisy.txt").read_text()
    (write_lists(root) / "noisy.txt").write_text(from_one)
    with pytest.raises(SettingError, match=r"noisy\.txt:1 gives the class fire engine the label 2"):
        kind(root, lists=root.parent / "lists").read()


def listed(root, lists):
    return Images(path=root, lists=lists).find().by_domain()


def test_the_public_pacs_lists(public_data):
    root, splits = public_data("pacs") / "PACS", public_data("pacs") / "splits"
    domains = listed(root, splits / "*_test_kfold.txt")
    sizes = {"art_painting": 2048, "cartoon": 2344, "photo": 1670, "sketch": 3929}
    assert {name: len(images) for name, images in domains.items()} == sizes
    # A test list holds its domain's train and crossval lists again.
    some = tuple(path for path in splits.iterdir() if path.name.startswith(("art", "photo")))
    photos = listed(root, some)["photo"]
    assert Counter(image.split for image in photos) == {"train": 1499, "validation": 171}
    damaged = public_data("damaged") / "art_painting_crossval_kfold.txt"
    with pytest.raises(SettingError, match=r"kfold\.txt:1 gives the class dog the label 0"):
        listed(root, (damaged, splits / "photo_test_kfold.txt"))


def test_the_public_office_home_lists(public_data, tmp_path):
    lists = public_data("office_home_lists")
    for line in (line for path in lists.iterdir() for line in path.read_text().splitlines()):
        image = tmp_path.joinpath(*line.rpartition(" ")[0].split("/")[-3:])
        image.parent.mkdir(parents=True, exist_ok=True)
        image.touch()
    images = [image for domain in listed(tmp_path, lists).values() for image in domain]
    assert (len(images), len({image.label for image in images})) == (15_588, 65)


def test_an_interrupted_or_concurrent_extraction_computes_each_image_once():
    digests, computed = [str(i) for i in range(100)], []

    def compute(positions, limit=100):
        if len(computed) >= limit:
            raise KeyboardInterrupt
        computed.extend(positions)
        return [digests[i].encode() for i in positions]

    with pytest.raises(KeyboardInterrupt):
        list(cached("recipe", "", digests, lambda positions: compute(positions, limit=1)))
    assert computed
    with ThreadPoolExecutor(3) as threads:
        results = list(
            threads.map(lambda _: list(cached("recipe", "", digests, compute)), range(3))
        )
    assert results == [[digest.encode() for digest in digests]] * 3
    assert sorted(computed) == list(range(100))


def test_frozen_features_are_the_backbones_and_are_cached_by_transform(root):
    settings = kind(root, scale="none")
    files = settings.gather(settings.read(), use_gpu=False)
    image = pixels((root / files["noisy"].rows[0]).read_bytes(), 32)
    expected = load_backbone(BACKBONE, settings.weights, 32)(torch.tensor(image)[None])[0]
    np.testing.assert_allclose(files["noisy"].x[0], expected.detach(), atol=1e-5)
    assert build(settings).shape == settings.shape(settings.read(), 0)
    assert not np.allclose(build(kind(root, scale="none", size=48)).test.x, files["noisy"].x)


@pytest.mark.parametrize(
    ("name", "features"), [("timm/resnet18.a1_in1k", 512), ("facebook/dinov2-small", 384)]
)
@pytest.mark.slow
def test_published_backbones_tell_dogs_from_houses(public_data, name, features):
    photos = public_data("pacs") / "PACS" / "photo"
    paths = [path for label in ("dog", "house") for path in sorted((photos / label).iterdir())[:2]]
    images = torch.tensor(np.stack([pixels(path.read_bytes(), 224) for path in paths]))
    with torch.no_grad():
        values = load_backbone(name, None, 224)(images)
    assert values.shape == (4, features)
    similarity = values.corrcoef()
    assert (similarity[0, 1] + similarity[2, 3]) / 2 > similarity[:2, 2:].mean() + 0.1


def test_torchvision_weights_from_a_file(tmp_path):
    network = torchvision.models.resnet18().eval()
    torch.save(network.state_dict(), tmp_path / "r.pth")
    backbone = load_backbone("torchvision/resnet18", tmp_path / "r.pth", 32)
    assert backbone.features == 512
    assert torch.equal(backbone.network.conv1.weight, network.conv1.weight)
    for name, message in [("torchvision/resnet34", "it lacks"), ("resnet81", "Unknown model")]:
        with pytest.raises(SettingError, match=message):
            load_backbone(name, tmp_path / "r.pth", 32)


@pytest.mark.slow
def test_fine_tuning_trains_the_backbone_and_resumes_exactly(root, device):
    data = build(kind(root, finetune=True, mixed_precision=False))
    uninterrupted = job("imsda", data, steps=30, batch_size=8, checkpoints=2, width=16)
    (outcome,) = train("imsda", [uninterrupted], device)
    weights = last_weights(outcome)
    assert outcome.selected["last"]["cross_entropy"] < 0.9 * outcome.curve[0]["cross_entropy"]
    first = "network.conv1.0.weight"
    assert not torch.equal(
        weights[f"front.backbone.{first}"], data.images.backbone.state_dict()[first]
    )
    means = [weights[f"front.backbone.network.bn1.{domain}.running_mean"] for domain in (0, 2)]
    assert not torch.equal(*means)

    events = train_stack(Imsda, [uninterrupted], device, limits=Limits(step=1))
    (snapshot,) = [event.content for event in events if isinstance(event, Snapshot)]
    (resumed,) = train("imsda", [replace(uninterrupted, snapshot=snapshot)], device)
    torch.testing.assert_close(
        last_weights(resumed), weights, atol=1e-3 * (device.type == "cuda"), rtol=0
    )
