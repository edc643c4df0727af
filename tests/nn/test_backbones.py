"""Each family of backbones gives its library's own result. All weights here are random."""

import hashlib
import json
from copy import deepcopy

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
from PIL import Image
from safetensors.torch import load_file, save, save_file
from torch import nn

from engine_support import job, last_weights, train
from image_support import write_images
from study.core.errors import InputError, SettingError
from study.core.runs import Component
from study.core.snapshots import snapshot_metadata
from study.datasets.images.kind import Images
from study.nn.backbones import Backbone, load_backbone, loading
from study.nn.backbones.from_torchvision import from_torchvision
from study.trained.model import TrainedModel

SIZE = 32
IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
_LAYERS = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
_LAYERS |= {"intermediate_size": 8}
_VIT = _LAYERS | {"image_size": SIZE, "patch_size": 8}
_TWO_TOWERS = {"vision_config": _VIT, "text_config": _LAYERS | {"vocab_size": 8}}
_SWIN = {
    "image_size": SIZE,
    "embed_dim": 4,
    "depths": [1, 1],
    "num_heads": [1, 2],
    "window_size": 2,
}
_STAGES = {"hidden_sizes": [4, 8], "depths": [1, 1]}
_MOBILE = {"hidden_sizes": [8, 8, 8], "neck_hidden_sizes": [4] * 7, "num_attention_heads": 1}


def pixels(size):
    return np.random.default_rng(0).integers(256, size=(2, size, size, 3), dtype=np.uint8)


def assert_gives(backbone, expected):
    with torch.no_grad():
        features = backbone(torch.from_numpy(pixels(backbone.size)))
    scale = expected.abs().max()
    assert (expected[0] - expected[1]).abs().max() > 1e-3 * scale
    torch.testing.assert_close(features, expected.flatten(1), rtol=0, atol=1e-4 * scale)


def plain_hash(backbone):
    """The fingerprint that every backbone had in earlier releases."""
    tensors = [backbone.mean, backbone.std, *backbone.network.state_dict().values()]
    return hashlib.sha256(b"".join(values.numpy().tobytes() for values in tensors)).hexdigest()


def input_of(layer, run):
    """What `layer` is given while `run` runs."""
    inputs = []
    layer.register_forward_pre_hook(lambda _, given: inputs.append(given[0].clone()))
    with torch.no_grad():
        run()
    return inputs[0]


def save_model(folder, name, config, processor="ViT", **options):
    """Save a tiny transformers model. Return it, and its processor's result for `pixels`."""
    torch.manual_seed(1)
    model_class = getattr(transformers, name)
    model = model_class(model_class.config_class(**config)).eval()
    for values in model.parameters():
        if values.ndim > 1:
            nn.init.normal_(values, std=(2 / values[0].numel()) ** 0.5)
    model.save_pretrained(folder)
    made = getattr(transformers, f"{processor}ImageProcessor")(**options)
    made.save_pretrained(folder)
    images = list(map(Image.fromarray, pixels(SIZE)))
    inputs = made(images=images, do_resize=False, do_center_crop=False, return_tensors="pt")
    return model, inputs["pixel_values"]


def classified(model, x):
    last = [layer for layer in model.classifier.modules() if isinstance(layer, nn.Linear)][-1]
    return input_of(last, lambda: model(x))


def pooled(model, x):
    return model(x).pooler_output


def image_features(model, x):
    return model.get_image_features(pixel_values=x).pooler_output


def unmasked(model, x):
    model.config.mask_ratio = 0.0
    return model.vit(x).last_hidden_state[:, 0]


@pytest.mark.parametrize(
    ("name", "config", "processor", "own_result", "corrected"),
    [
        ("ViTForImageClassification", _VIT, "ViT", classified, False),
        ("DeiTForImageClassification", _VIT, "DeiT", classified, False),
        ("Dinov2Model", _VIT, "Bit", pooled, False),
        ("ResNetForImageClassification", _STAGES, "ConvNext", classified, False),
        ("ConvNextModel", _STAGES | {"num_stages": 2}, "ConvNext", pooled, False),
        ("SwinForImageClassification", _SWIN, "ViT", classified, True),
        ("BeitForImageClassification", _VIT, "Beit", classified, True),
        ("IJepaForImageClassification", _VIT, "ViT", classified, True),
        ("MobileViTForImageClassification", _MOBILE, "MobileViT", classified, True),
        ("ViTMAEForPreTraining", _VIT | {"decoder_num_hidden_layers": 0}, "ViT", unmasked, True),
        ("CLIPModel", _TWO_TOWERS, "CLIP", image_features, True),
        ("CLIPVisionModel", _VIT, "CLIP", pooled, True),
        ("SiglipModel", _TWO_TOWERS, "Siglip", image_features, True),
        ("SiglipVisionModel", _VIT, "Siglip", pooled, True),
    ],
)
def test_hugging_face_families(tmp_path, name, config, processor, own_result, corrected):
    model, x = save_model(tmp_path, name, config, processor)
    backbone = load_backbone("some/model", tmp_path, SIZE)
    with torch.no_grad():
        assert_gives(backbone, own_result(model, x))
    assert (backbone.fingerprint != plain_hash(backbone)) == corrected
    images = torch.from_numpy(pixels(SIZE))
    assert torch.equal(backbone(images), backbone(images))
    trained = deepcopy(backbone).train()
    trained(images).square().sum().backward()
    assert any(values.grad is not None and values.grad.any() for values in trained.parameters())


def test_a_processor_that_ignores_its_statistics(tmp_path):
    model, x = save_model(tmp_path, "ViTForImageClassification", _VIT, do_normalize=False)
    backbone = load_backbone("some/model", tmp_path, SIZE)
    assert_gives(backbone, classified(model, x))
    assert backbone.corrected


def test_a_folder_with_other_weight_names_or_a_wrong_size_is_refused(tmp_path):
    save_model(tmp_path, "CLIPModel", _TWO_TOWERS, "CLIP")
    with pytest.raises(SettingError, match=r"^size is 64, .* Set size: 32\."):
        load_backbone("some/model", tmp_path, 64)
    stored = load_file(file := tmp_path / "model.safetensors")
    save_file({key.replace("vision_model", "visual"): stored[key] for key in stored}, file)
    with pytest.raises(SettingError, match=r"^weights .* lacks \d+ of the tensors, such as vision"):
        load_backbone("some/model", tmp_path, SIZE)


@pytest.mark.parametrize("name", ["test_resnet", "test_vit"])
def test_timm_families(tmp_path, name):
    model = timm.create_model(name).eval()
    save_file(model.state_dict(), tmp_path / "w.safetensors")
    config = timm.data.resolve_model_data_config(model) | {"crop_pct": 1}
    size, transform = config["input_size"][-1], timm.data.create_transform(**config)
    x = torch.stack([transform(Image.fromarray(image)) for image in pixels(size)])
    backbone = load_backbone(f"timm/{name}", tmp_path / "w.safetensors", size)
    assert_gives(backbone, input_of(model.get_classifier(), lambda: model(x)))
    assert backbone.fingerprint == plain_hash(backbone)


def published_locally(name, path, monkeypatch):
    """Return the model that torchvision builds for its published weights, given those at `path`.

    To be quick, all large tensors are overlapping views of the same few random numbers.
    """
    with torch.device("meta"):
        options = {"init_weights": False} if name in ("googlenet", "inception_v3") else {}
        shapes = torchvision.models.get_model(name, **options).state_dict()
    numbers, state = torch.randn(1_000_000, generator=torch.Generator().manual_seed(0)), {}
    for key, values in shapes.items():
        if values.ndim > 1 and "layer_scale" not in key:
            inputs = values[0].numel()
            scaled = numbers[: len(values) * 7 + inputs] * (2 / inputs) ** 0.5
            state[key] = scaled.as_strided(values.shape, (7, *values.stride()[1:]))
        else:
            is_one = key.endswith(("weight", "running_var", "layer_scale"))
            state[key] = torch.full(values.shape, int(is_one), dtype=values.dtype)
    torch.save(state, path)
    weights = torchvision.models.get_model_weights(name).IMAGENET1K_V1
    monkeypatch.setattr(type(weights), "get_state_dict", lambda *_, **__: state)
    for initialise in ("kaiming_uniform_", "kaiming_normal_", "normal_", "trunc_normal_"):
        monkeypatch.setattr(nn.init, initialise, lambda values, *_, **__: values)
    return torchvision.models.get_model(name, weights=weights).eval(), weights.transforms


@pytest.mark.parametrize(
    ("name", "size", "next_layer", "corrected"),
    [
        ("resnet18", 32, "fc", False),
        ("mobilenet_v3_small", 32, "classifier", False),
        ("alexnet", 64, "classifier.6", True),
        ("vgg11", 32, "classifier.6", True),
        ("convnext_tiny", 32, "classifier.2", True),
        ("squeezenet1_1", 64, "classifier", True),
        ("googlenet", 32, "fc", True),
        ("inception_v3", 75, "fc", True),
    ],
)
def test_torchvision_families(tmp_path, monkeypatch, name, size, next_layer, corrected):
    model, transforms = published_locally(name, tmp_path / "w.pth", monkeypatch)
    x = transforms(crop_size=size, resize_size=size)(torch.tensor(pixels(size)).permute(0, 3, 1, 2))
    expected = input_of(model.get_submodule(next_layer), lambda: model(x))
    expected = expected.mean((2, 3)) if expected.ndim == 4 else expected
    backbone = load_backbone(f"torchvision/{name}", tmp_path / "w.pth", size)
    assert_gives(backbone, expected)
    assert backbone.corrected == corrected
    if name in ("googlenet", "inception_v3"):
        # A download gave the right features in earlier releases, so it keeps its fingerprint.
        downloaded = from_torchvision(name, None, size)
        assert_gives(downloaded, expected)
        model.fc = nn.Identity()
        assert downloaded.fingerprint == Backbone(model, IMAGENET, size).fingerprint
        for trained in (backbone.train(), downloaded.train()):
            assert trained(torch.tensor(pixels(size))).shape == expected.shape
    loading._load.cache_clear()


def test_a_file_for_a_model_that_asks_for_its_version(tmp_path):
    save_file(torchvision.models.mnasnet0_5().state_dict(), tmp_path / "w.safetensors")
    assert load_backbone("torchvision/mnasnet0_5", tmp_path / "w.safetensors", 32).features == 1280


@pytest.mark.parametrize("finetune", [False, True])
def test_a_run_never_predicts_silently_on_other_features(tmp_path, caplog, finetune):
    save_model(folder := tmp_path / "swin", "SwinModel", _SWIN)
    write_images(root := tmp_path / "images", "{x,y}/{a,b}/{1,2,3}.png")
    settings = Images(
        path=root, target="y", backbone="some/swin", weights=folder, size=SIZE, finetune=finetune
    )
    data = settings.build(settings.gather(settings.load(), use_gpu=False), 0)
    run = job("erm", data, steps=1, batch_size=4, checkpoints=1)
    (outcome,) = train("erm", [run])
    config = {"seed": 0, "sources": {"data": "", "method": ""}}
    config["data"] = Component("images", settings).described()
    config["method"] = Component("erm", run.settings).described()
    assert len(TrainedModel(config, outcome.weights[1]).predict(root / "y")) == 6

    # Earlier releases stored no `columns` for images.
    metadata = json.loads(snapshot_metadata(outcome.weights[1])["study"]) | {"columns": None}
    earlier = save(last_weights(outcome), {"study": json.dumps(metadata)})
    with pytest.raises(InputError, match=r"took wrong features.* Run the study again"):
        TrainedModel(config, earlier).predict(root / "y")

    assert "have changed" not in caplog.text
    save_model(other := tmp_path / "other", "SwinModel", _SWIN, do_normalize=False)
    config["data"]["weights"] = str(other)
    TrainedModel(config, outcome.weights[1]).predict(root / "y")
    assert ("have changed since this run was trained" in caplog.text) != finetune
