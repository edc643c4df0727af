"""Backbones from Hugging Face: a model's pooled output, and its image processor's normalisation."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from study.nn.backbones.backbone import Backbone, Statistics, trying_size
from study.nn.backbones.weights import refuse_missing

_CLASS_TOKEN = frozenset({"deit", "dpt", "pvt", "vit", "vit_mae", "vit_msn", "yolos"})
"""These models use their class token. Their `pooler` layer, if any, is seldom trained."""
_MEAN_TOKEN = frozenset({"ijepa"})
_TEXT_PARTS = ("text_model", "text_projection")


def from_transformers(source: str | Path, size: int) -> Backbone:
    """Loads a model from the hub or from a folder. Of CLIP and its like, only the image half."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model, report = transformers.AutoModel.from_pretrained(
        source, trust_remote_code=False, output_loading_info=True
    )
    processor = transformers.AutoImageProcessor.from_pretrained(source, trust_remote_code=False)
    config = model.config
    unused = {*_TEXT_PARTS, "logit_scale", "logit_bias", "mask_token", "num_batches_tracked"}
    unused |= {"pooler"} if config.model_type in _CLASS_TOKEN else set()
    refuse_missing([key for key in report["missing_keys"] if unused.isdisjoint(key.split("."))])

    statistics, is_bgr = _normalisation(processor)
    corrected = is_bgr or statistics != _stated_statistics(processor)
    if config.model_type == "vit_mae" and config.mask_ratio:
        config.mask_ratio, corrected = 0.0, True
    network = _Pooled(model.float().eval(), is_bgr)
    own_size = getattr(getattr(config, "vision_config", config), "image_size", None)
    with torch.no_grad(), trying_size(size, own_size):
        outputs = network.outputs(torch.randn(1, 3, size, size))
    # An earlier release took the first token of every model that has tokens.
    pooled, tokens = network.pool(outputs), outputs.last_hidden_state
    corrected |= tokens.ndim == 3 and not torch.equal(pooled, tokens[:, 0])
    return Backbone(network, statistics, size, corrected)


class _Pooled(nn.Module):
    """Maps normalised images to the one vector that a transformers model gives for each."""

    def __init__(self, model: Any, is_bgr: bool) -> None:
        super().__init__()
        self.model = model
        self._is_bgr = is_bgr
        self._had_text = hasattr(model, "text_model") and hasattr(model, "get_image_features")
        for part in _TEXT_PARTS:
            if self._had_text and hasattr(model, part):
                delattr(model, part)

    def forward(self, images: Tensor) -> Tensor:
        return self.pool(self.outputs(images))

    def outputs(self, images: Tensor) -> Any:
        """Returns all of the model's outputs."""
        config, images = self.model.config, images.flip(1) if self._is_bgr else images
        if self._had_text:
            return self.model.get_image_features(pixel_values=images)
        if config.model_type == "vit_mae":
            # Even without a mask it shuffles the patches, unless it is given their order.
            patches = self.model.embeddings.patch_embeddings.num_patches
            order = torch.arange(patches, device=images.device).expand(len(images), -1)
            return self.model(pixel_values=images, noise=order)
        return self.model(pixel_values=images)

    def pool(self, outputs: Any) -> Tensor:
        """Returns the features among the model's outputs."""
        family = self.model.config.model_type
        if family in _CLASS_TOKEN:
            return outputs.last_hidden_state[:, 0]
        if family in _MEAN_TOKEN:
            return outputs.last_hidden_state.mean(1)
        if (pooled := getattr(outputs, "pooler_output", None)) is None:
            raise ValueError(f"a {family} model has no pooled output for an image.")
        return pooled


def _normalisation(processor: Any) -> tuple[Statistics, bool]:
    """Returns the statistics that the processor applies, and whether it swaps red and blue.

    They are measured on plain colours, because some processors ignore or add to those they state.
    """
    from PIL import Image

    colours = [Image.new("RGB", (64, 64), colour) for colour in ("black", "white", "red")]
    values = processor(images=colours, return_tensors="pt")["pixel_values"]
    if values.ndim != 4 or values.shape[1] != 3:
        raise ValueError("its image processor does not give whole images with three colours.")
    black, white, red = values[:, :, values.shape[2] // 2, values.shape[3] // 2].double().numpy()
    if is_bgr := bool(np.abs(red - black).argmax() == 2):
        black, white = black[::-1], white[::-1]
    mean, std = -black / (white - black), 1 / (white - black)
    stated = _stated_statistics(processor)
    if stated and np.allclose(np.array(stated).reshape(2, -1), [mean, std], atol=1e-5):
        return stated, is_bgr
    return (mean.round(7).tolist(), std.round(7).tolist()), is_bgr


def _stated_statistics(processor: Any) -> Statistics | None:
    mean, std = (getattr(processor, name, None) for name in ("image_mean", "image_std"))
    return None if mean is None or std is None else (mean, std)
