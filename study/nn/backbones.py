"""Loads pretrained image models from torchvision, timm and Hugging Face, with one interface."""

import hashlib
from collections.abc import Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from study.core.errors import SettingError

_IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
_HEADS = ("fc", "classifier", "heads", "head")
Statistics = tuple[Sequence[float], Sequence[float]]


class Backbone(nn.Module):
    """Maps pixels (images, size, size, 3) from 0 to 255 to pooled features (images, features)."""

    mean: Tensor
    std: Tensor

    def __init__(self, network: nn.Module, statistics: Statistics, size: int) -> None:
        super().__init__()
        self.network = network
        self.size = size
        for name, values in zip(("mean", "std"), statistics, strict=True):
            self.register_buffer(name, 255 * torch.tensor(values))
        with torch.no_grad():
            self.features = self.eval().forward(torch.zeros(1, size, size, 3)).shape[1]

    def forward(self, pixels: Tensor) -> Tensor:
        """Normalises the pixels and passes them through the network."""
        return self.network(((pixels - self.mean) / self.std).permute(0, 3, 1, 2)).flatten(1)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the weights and the normalisation."""
        content = hashlib.sha256()
        for values in self.state_dict().values():
            content.update(values.cpu().numpy().tobytes())
        return content.hexdigest()


class _Pooled(nn.Module):
    """Returns a transformers model's class token, or its pooled features if it has no tokens."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        outputs = self.model(pixel_values=images)
        # ViT's published weights do not include its pooler layer, so that layer would be random.
        tokens = outputs.last_hidden_state
        return tokens[:, 0] if tokens.ndim == 3 else outputs.pooler_output


def load_backbone(name: str, weights: Path | None, size: int) -> Backbone:
    """Loads a backbone by name: `torchvision/MODEL`, `timm/MODEL` or a Hugging Face model.

    `weights` is a local file to use in place of the download. The result is cached and shared, so
    copy it before you change it.
    """
    if weights is not None and not weights.exists():
        raise SettingError("weights", f"is {weights}, which does not exist.")
    return _load(name, weights, size, weights and weights.stat().st_mtime_ns)


@lru_cache(maxsize=4)
def _load(name: str, weights: Path | None, size: int, modified_time: int | None) -> Backbone:
    library, _, model = name.rpartition("/")
    try:
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            if library in ("", "torchvision"):
                network, statistics = _torchvision(model, weights)
            elif library == "timm":
                network, statistics = _timm(model, weights)
            else:
                network, statistics = _transformers(weights or name)
    except Exception as error:  # Each library has its own errors for names, files and networks.
        reason = " ".join(str(error).split())[:300]
        if weights:
            problem = f"is {weights}, which does not load into {name}: {reason}"
            raise SettingError("weights", problem) from error
        remedy = "Check the name and the network, or give a local file as weights."
        raise SettingError(
            "backbone", f"is {name}, which cannot be loaded: {reason} {remedy}"
        ) from error
    try:
        return Backbone(network.float(), statistics, size)
    except Exception as error:
        raise SettingError("size", f"is {size}, which {name} does not take: {error}") from error


def _torchvision(model: str, weights: Path | None) -> tuple[nn.Module, Statistics]:
    from torchvision.models import get_model

    # The first ImageNet weights are those that the papers used.
    network = get_model(model, weights=None if weights else "IMAGENET1K_V1")
    head = next(name for name in _HEADS if hasattr(network, name))
    setattr(network, head, nn.Identity())
    if weights:
        _load_weights(network, weights)
    return network, _IMAGENET


def _timm(model: str, weights: Path | None) -> tuple[nn.Module, Statistics]:
    import timm

    network = timm.create_model(model, pretrained=weights is None, num_classes=0)
    if weights:
        _load_weights(network, weights)
    config = timm.data.resolve_model_data_config(network)
    return network, (config["mean"], config["std"])


def _transformers(source: str | Path) -> tuple[nn.Module, Statistics]:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model = transformers.AutoModel.from_pretrained(source, trust_remote_code=False)
    processor = transformers.AutoImageProcessor.from_pretrained(source, trust_remote_code=False)
    return _Pooled(model), (processor.image_mean, processor.image_std)


def _load_weights(network: nn.Module, path: Path) -> None:
    """Loads a file that has all of the network's tensors, and possibly a classifier's too."""
    is_safetensors = path.suffix.lower() == ".safetensors"
    stored: Any = load_file(path) if is_safetensors else torch.load(path, "cpu", weights_only=True)
    stored = stored.get("state_dict", stored)
    renamed = {key.removeprefix("module."): values for key, values in stored.items()}
    missing, unused = network.load_state_dict(renamed, strict=False)
    if missing:
        raise ValueError(f"it lacks {len(missing)} tensors, such as {missing[0]}.")
    if extra := [key for key in unused if key.partition(".")[0] not in _HEADS]:
        raise ValueError(f"it has {len(extra)} unexpected tensors, such as {extra[0]}.")
