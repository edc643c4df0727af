"""Builds a backbone with a user's function."""

from pathlib import Path

from torch import nn

from study.core.errors import SettingError
from study.core.user_code.loader import LoadedCode
from study.nn.backbones.backbone import Backbone, reason_of
from study.nn.backbones.weights import HEADS, load_weights

_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


def from_function(code: LoadedCode, weights: Path | None, size: int) -> Backbone:
    """Calls the function, whose module maps normalised images (n, 3, size, size) to features.

    The module's attributes `mean` and `std`, if it has them, replace ImageNet's normalisation.
    """
    name = code.code.title
    try:
        code.forget()
        with code.running():
            network = code.get()()
            if not isinstance(network, nn.Module):
                raise TypeError(f"it returns {type(network).__name__}, and not a torch.nn.Module")
            mean, std = (getattr(network, key, usual) for key, usual in _IMAGENET.items())
            if not all(isinstance(part, tuple | list) and len(part) == 3 for part in (mean, std)):
                raise TypeError("its mean and std must be lists of three numbers")
            backbone = Backbone(network, (mean, std), size)
    except Exception as error:  # The user's code can raise anything.
        problem = f"is {name}, which fails at {size} pixels: {reason_of(error)}"
        raise SettingError("backbone", problem) from error
    if weights:
        load_weights(network, weights, HEADS)
    # What a large file gives to the network is in the hash of its weights.
    backbone.code_hash = code.code.content_hash(unstored=False)
    return backbone
