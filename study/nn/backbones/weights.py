"""Loads a file of weights, and refuses one that would leave part of a network random."""

import re
from collections import OrderedDict
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import nn

HEADS = ("fc", "classifier", "heads", "head")
"""The names that libraries give to a network's classifier."""
_OLD_DENSENET_NAME = re.compile(r"(denselayer\d+\.(?:norm|conv))\.(?=[12]\.)")
"""torchvision's published DenseNet files have `norm.1` for the layer `norm1`."""


def load_weights(network: nn.Module, path: Path, heads: Collection[str]) -> None:
    """Loads a file that has all of the network's tensors, and possibly those of `heads` too."""
    is_safetensors = path.suffix.lower() == ".safetensors"
    stored: Any = load_file(path) if is_safetensors else torch.load(path, "cpu", weights_only=True)
    renamed: Any = OrderedDict(
        (_OLD_DENSENET_NAME.sub(r"\1", key.removeprefix("module.")), values)
        for key, values in stored.get("state_dict", stored).items()
    )
    # MNASNet refuses weights that do not give its version.
    renamed._metadata = {"": {"version": network._version}}
    missing, unused = network.load_state_dict(renamed, strict=False)
    refuse_missing(missing)
    if extra := [key for key in unused if key.partition(".")[0] not in heads]:
        raise ValueError(f"it has {len(extra)} unexpected tensors, such as {extra[0]}.")


def refuse_missing(names: Collection[str]) -> None:
    """Raises an error if there are any `names` of tensors for which no weights were found."""
    if names:
        raise ValueError(
            f"it lacks {len(names)} of the tensors, such as {min(names)}, which would stay random."
        )
