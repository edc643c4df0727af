"""The networks that the methods share, so that a baseline gets the same encoder and budget."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field

from study.core.data import DataShape, Family
from study.core.settings import TrainingSettings
from study.methods.base import Stack
from study.nn.layers import MLP, Norm

Width = Annotated[int, Field(ge=1, le=16_384)]


class NetworkSettings(TrainingSettings):
    """`depth` counts hidden layers. A `classifier_width` of 0 makes the classifier linear."""

    width: Width
    depth: Annotated[int, Field(ge=0, le=64)]
    slope: Annotated[float, Field(ge=0, le=1)]
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    batch_norm: Norm = "none"
    classifier_width: Annotated[int, Field(ge=0, le=16_384)] = 0
    init: Literal["torch", "kaiming"] = "torch"


RECIPES: Mapping[Family, dict[str, Any]] = {
    "domain_shift": {
        "steps": 10_000,
        "batch_size": 128,
        "lr": 0.005,
        "weight_decay": 1e-4,
        "schedule": "cosine",
        "width": 32,
        "depth": 5,
        "slope": 0.2,
        "classifier_width": 32,
        "init": "kaiming",
    },
    "multitask": {
        "steps": 3000,
        "batch_size": 512,
        "lr": 0.01,
        "weight_decay": 5e-4,
        "optimizer": "sgd",
        "schedule": "halving",
        "width": 100,
        "depth": 1,
        "slope": 0.5,
        "batch_norm": "pooled",
    },
    "features": {
        "steps": 1000,
        "batch_size": 96,
        "lr": 0.01,
        "weight_decay": 5e-4,
        "optimizer": "sgd",
        "schedule": "cosine",
        "width": 256,
        "depth": 1,
        "slope": 0.0,
        "dropout": 0.5,
        "batch_norm": "pooled",
        "classifier_width": 256,
    },
}
ADAPTING: Mapping[Family, dict[str, Any]] = {"features": {"batch_norm": "per_domain"}}
"""What every method that adapts to a target adds to the recipe."""


def latents(shape: DataShape) -> int:
    """The default size of a representation: that of x on synthetic data, and 64 on real data."""
    return 64 if shape.family == "features" else shape.features


def encoder(
    settings: NetworkSettings,
    stack: Stack,
    outputs: int,
    *,
    context: int = 0,
    activate_last: bool = False,
) -> MLP:
    sizes = [stack.shape.features + context, *[settings.width] * settings.depth, outputs]
    groups = {"none": 0, "pooled": 1, "per_domain": stack.shape.domains}[settings.batch_norm]
    extras = {"dropout": settings.dropout, "groups": groups, "activate_last": activate_last}
    return mlp(sizes, settings, stack, **extras)


def decoder(settings: NetworkSettings, stack: Stack, latents: int) -> MLP:
    sizes = [latents, *[settings.width] * settings.depth, stack.shape.features]
    return mlp(sizes, settings, stack)


def classifier(settings: NetworkSettings, stack: Stack, latents: int) -> MLP:
    hidden = [settings.classifier_width] if settings.classifier_width else []
    return mlp([latents, *hidden, stack.shape.outputs], settings, stack)


def mlp(sizes: list[int], settings: NetworkSettings, stack: Stack, **extras: Any) -> MLP:
    """A stacked network through `sizes`, called as `network(x, domains)`.

    It has the leaky ReLU and the initial weights of `settings`, and no batch norm or dropout.
    """
    gain = math.sqrt(2 / (1 + settings.slope**2) if settings.init == "kaiming" else 1 / 3)
    return MLP(sizes, stack.weights, stack.noise, slope=settings.slope, gain=gain, **extras)
