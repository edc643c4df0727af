"""Backbones from timm, whose models return their pooled features when they have no classes."""

from pathlib import Path

from study.nn.backbones.backbone import Backbone, trying_size
from study.nn.backbones.weights import HEADS, load_weights


def from_timm(model: str, weights: Path | None, size: int) -> Backbone:
    """Loads a model with its published weights, or with those of a file."""
    import timm

    network = timm.create_model(model, pretrained=weights is None, num_classes=0)
    if weights:
        load_weights(network, weights, (*HEADS, "head_dist", "last_linear", "classif"))
    config = timm.data.resolve_model_data_config(network)
    with trying_size(size, config["input_size"][-1]):
        return Backbone(network, (config["mean"], config["std"]), size)
