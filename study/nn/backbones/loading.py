"""Chooses the library that loads a backbone, and turns its errors into messages."""

from functools import lru_cache
from pathlib import Path

import torch

from study.core.errors import SettingError
from study.core.user_code.loader import LoadedCode
from study.nn.backbones.backbone import Backbone, reason_of
from study.nn.backbones.from_function import from_function
from study.nn.backbones.from_timm import from_timm
from study.nn.backbones.from_torchvision import from_torchvision
from study.nn.backbones.from_transformers import from_transformers


def load_backbone(name: str | LoadedCode, weights: Path | None, size: int) -> Backbone:
    """Loads a backbone: `torchvision/MODEL`, `timm/MODEL`, a Hugging Face model or a function.

    `weights` is a local file to use in place of the download. The result is cached and shared, so
    copy it before you change it.
    """
    if weights is not None and not weights.exists():
        raise SettingError("weights", f"is {weights}, which does not exist.")
    return _load(name, weights, size, weights and weights.stat().st_mtime_ns)


@lru_cache(maxsize=4)
def _load(name: str | LoadedCode, weights: Path | None, size: int, version: object) -> Backbone:
    try:
        with torch.random.fork_rng([]):
            # A layer that is never used may have no stored weights, but is in the fingerprint.
            torch.manual_seed(0)
            if isinstance(name, LoadedCode):
                return from_function(name, weights, size)
            library, _, model = name.rpartition("/")
            if library in ("", "torchvision"):
                return from_torchvision(model, weights, size)
            if library == "timm":
                return from_timm(model, weights, size)
            return from_transformers(weights or name, size)
    except SettingError:
        raise
    except Exception as error:  # Each library has its own errors for names, files and networks.
        if weights:
            remedy = "Give the weights of that model, or name theirs as backbone."
            problem = f"is {weights}, which does not load into {name}: {reason_of(error)} {remedy}"
            raise SettingError("weights", problem) from error
        remedy = "Check the name and the network, or give a local file as weights."
        raise SettingError(
            "backbone", f"is {name}, which cannot be loaded: {reason_of(error)} {remedy}"
        ) from error
