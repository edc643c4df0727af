"""The networks that the methods share, so that a baseline gets the same encoder and budget."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field
from torch import Tensor, nn

from study.core.data import DataShape, Family
from study.core.errors import SettingError
from study.core.settings import TrainingSettings
from study.methods.base import Stack
from study.methods.parts.own_networks import NetworkCode, OwnNetwork
from study.nn.domains import Domains
from study.nn.layers import MLP, Norm, join

Width = Annotated[int, Field(ge=1, le=16_384)]


class NetworkSettings(TrainingSettings):
    """Settings of the encoder, decoder and classifier. The defaults depend on the kind of data.

    Attributes:
        width: The number of units in each hidden layer of the encoder, and of a decoder.
        depth: The number of hidden layers in the encoder, and in a decoder.
        slope: The negative slope of the leaky ReLU. With 0 it is a plain ReLU.
        dropout: The dropout probability after each hidden layer of the encoder.
        batch_norm: The encoder's batch normalisation: `none`, `pooled` over all domains, or
            `per_domain`, in which each domain has its own statistics.
        classifier_width: The number of units in the classifier's hidden layer. With 0 the
            classifier is linear.
        init: The scale of the initial weights: `torch` for that of PyTorch's linear layer, or
            `kaiming` for He initialisation.
    """

    own_networks: ClassVar[Mapping[str, NetworkCode]] = {}
    """The user's modules by role. Planning sets it in a subclass that has their arguments."""

    width: Width
    depth: Annotated[int, Field(ge=0, le=64)]
    slope: Annotated[float, Field(ge=0, le=1)]
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    batch_norm: Norm = "none"
    classifier_width: Annotated[int, Field(ge=0, le=16_384)] = 0
    init: Literal["torch", "kaiming"] = "torch"

    def idle_network_settings(self, activate_last: bool = False) -> dict[str, str]:
        """Return the settings that the encoder and the classifier ignore, with the reason."""
        own = self.own_networks
        replaced = {"encoder": ("width", "depth", "dropout"), "classifier": ("classifier_width",)}
        taken = {name for code in own.values() for pair in code.arguments.items() for name in pair}
        reasons = {
            name: f"with your own {role}"
            for role in own.keys() & replaced.keys()
            for name in replaced[role]
            if name not in taken
        }
        if self.depth or "encoder" in own:
            return reasons
        idle = ["width", "dropout"] + ["batch_norm"] * (not activate_last)
        if not (activate_last or self.classifier_width or self.init == "kaiming"):
            idle.append("slope")
        return reasons | dict.fromkeys(set(idle) - taken, "while depth is 0")


DEFAULTS_BY_FAMILY: Mapping[Family, dict[str, Any]] = {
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
ADAPTATION_DEFAULTS: Mapping[Family, dict[str, Any]] = {"features": {"batch_norm": "per_domain"}}
"""The defaults that change for every method that adapts to a target."""
_RIDGE_PENALTY, _MOST_DECAY = 30, 0.2


def defaults(shape: DataShape) -> dict[str, Any]:
    """Return the default network and budget for this data.

    A network fits the noise in a few hundred real-valued labels. So for regression on real data,
    the learning rate is lower, and the weight decay is a fixed penalty beside the sum of the rows'
    losses, as in ridge regression.
    """
    shared = DEFAULTS_BY_FAMILY[shape.family]
    if shape.family != "features" or shape.task != "regression" or shape.finetune:
        return dict(shared)
    decay = min(_MOST_DECAY, _RIDGE_PENALTY / sum(shape.train[: shape.sources]))
    return shared | {
        "lr": 0.002,
        "weight_decay": max(shared["weight_decay"], float(f"{decay:.2g}")),
    }


def latents(shape: DataShape) -> int:
    """Return the default number of latents: 64 on real data, and otherwise the size of x."""
    return 64 if shape.family == "features" else shape.features


def encoder(
    settings: NetworkSettings,
    stack: Stack,
    outputs: int,
    *,
    context: int = 0,
    activate_last: bool = False,
) -> Any:
    """Build the user's encoder, or an MLP with the batch norm and dropout of the settings.

    Args:
        outputs: The size of its output.
        context: The number of its inputs in addition to x.
        activate_last: Whether batch norm and the activation also follow the last layer.
    """
    if own := settings.own_networks.get("encoder"):
        if activate_last:
            raise SettingError("activate_latents", "is for the built-in encoder. Remove it.")
        size = settings.width if context else outputs
        network = OwnNetwork(own, stack, stack.shape.row_shape, size, settings.batch_norm)
        if context:
            return _WithContext(network, mlp([size + context, size, outputs], settings, stack))
        return network
    sizes = [stack.shape.features + context, *[settings.width] * settings.depth, outputs]
    groups = {"none": 0, "pooled": 1, "per_domain": stack.shape.domains}[settings.batch_norm]
    extras = {"dropout": settings.dropout, "groups": groups, "activate_last": activate_last}
    return mlp(sizes, settings, stack, **extras)


def decoder(settings: NetworkSettings, stack: Stack, latents: int) -> Any:
    """Build the user's decoder, or an MLP from the latents to x that is like the encoder."""
    if own := settings.own_networks.get("decoder"):
        return OwnNetwork(own, stack, (latents,), stack.shape.features)
    sizes = [latents, *[settings.width] * settings.depth, stack.shape.features]
    return mlp(sizes, settings, stack)


def classifier(settings: NetworkSettings, stack: Stack, latents: int) -> Any:
    """Build the user's head from the latents to the outputs, or one with up to one hidden layer."""
    if own := settings.own_networks.get("classifier"):
        return OwnNetwork(own, stack, (latents,), stack.shape.outputs)
    hidden = [settings.classifier_width] if settings.classifier_width else []
    return mlp([latents, *hidden, stack.shape.outputs], settings, stack)


def mlp(sizes: list[int], settings: NetworkSettings, stack: Stack, **extras: Any) -> MLP:
    """Build an MLP for each run, with these layer sizes. Call it as `network(x, domains)`.

    It has the leaky ReLU and the initial weights of `settings`, and no batch norm or dropout.
    """
    gain = math.sqrt(2 / (1 + settings.slope**2) if settings.init == "kaiming" else 1 / 3)
    return MLP(sizes, stack.weights, stack.noise, slope=settings.slope, gain=gain, **extras)


class _WithContext(nn.Module):
    """A user's encoder knows only x. An MLP joins its outputs with the inputs that follow x."""

    def __init__(self, network: OwnNetwork, joint: MLP) -> None:
        super().__init__()
        self.network, self.joint = network, joint

    def forward(self, x: Tensor, domains: Domains) -> Tensor:
        x, context = x.tensor_split([self.network.inputs], dim=2)
        return self.joint(join(self.network(x, domains), context), domains)
