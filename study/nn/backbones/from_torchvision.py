"""Backbones from torchvision: its ImageNet classifiers, without the layers that classify."""

from pathlib import Path
from typing import Any

from torch import Tensor, nn

from study.nn.backbones.backbone import Backbone, trying_size
from study.nn.backbones.weights import HEADS, load_weights

_PAPERS_WEIGHTS = "IMAGENET1K_V1"
_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_FEATURES_INSIDE_HEAD = ("AlexNet", "VGG", "ConvNeXt", "MaxVit")
"""The head of these models also holds fc6 and fc7, or the last normalisation, or the pooling."""
_INCEPTIONS = ("googlenet", "inception_v3")
_AUXILIARY_HEADS = ("aux1", "aux2", "AuxLogits")


def from_torchvision(model: str, weights: Path | None, size: int) -> Backbone:
    """Loads a model with its first ImageNet weights, which papers use, or with those of a file."""
    from torchvision import models

    published = models.get_model_weights(model)
    if model.lower() not in models.list_models(models):
        raise ValueError("it is not an image classifier.")
    transform = getattr(published, _PAPERS_WEIGHTS, published.DEFAULT).transforms()
    options: dict[str, Any] = {"weights": None if weights else _PAPERS_WEIGHTS}
    if is_inception_file := bool(weights) and model.lower() in _INCEPTIONS:
        # These weights need pixels from -1 to 1. torchvision sees to that only in a download.
        options |= {"transform_input": True, "aux_logits": False, "init_weights": False}
    network = models.get_model(model, **options)
    if getattr(network, "AuxLogits", None):
        network.aux_logits, network.AuxLogits = False, _Skipped(network.AuxLogits)
    name = next(name for name in HEADS if hasattr(network, name))
    kept = _part_before_classes(type(network).__name__, getattr(network, name))
    setattr(network, name, kept or nn.Identity())
    if weights:
        load_weights(network, weights, (*HEADS, *_AUXILIARY_HEADS))
    corrected = bool(kept) or is_inception_file or tuple(transform.mean) != _IMAGENET_MEAN
    with trying_size(size, transform.crop_size[0]):
        return Backbone(network, (transform.mean, transform.std), size, corrected)


def _part_before_classes(family: str, head: nn.Sequential) -> nn.Module | None:
    """Returns the layers of a model's head that its features need, if there are any."""
    if family == "SqueezeNet":
        # It classifies each position and pools last, so only the pooling is kept.
        return head[-1]
    return head[:-1] if family in _FEATURES_INSIDE_HEAD else None


class _Skipped(nn.Module):
    """Holds an auxiliary classifier, whose weights are in the fingerprint, and never runs it."""

    def __init__(self, head: nn.Module) -> None:
        super().__init__()
        self.head = head

    def forward(self, x: Tensor) -> None:
        return None
