"""Empirical risk minimisation on the labelled rows: the source-only baseline."""

from typing import Any, ClassVar, Literal

from torch import Tensor, nn

from study.core.data import DataShape
from study.methods import networks
from study.methods.base import Batch, Method, Stack
from study.nn.domains import Domains
from study.nn.losses import prediction_loss


class ErmSettings(networks.NetworkSettings):
    """`activate_latents` puts batch norm and the leaky ReLU on the representation too."""

    latents: networks.Width
    activate_latents: bool = False
    batch_norm: Literal["none", "pooled"] = "none"


class Erm(Method):
    """Minimises R(Θ ∘ Φ), the risk of a head Θ on a representation Φ. It never sees the target."""

    Settings: ClassVar[type[ErmSettings]] = ErmSettings

    def __init__(self, settings: ErmSettings, stack: Stack) -> None:
        super().__init__(settings, stack)
        self.encoder = networks.encoder(
            settings, stack, settings.latents, activate_last=settings.activate_latents
        )
        self.head: nn.Module = networks.classifier(settings, stack, settings.latents)

    @classmethod
    def defaults(cls, shape: DataShape, given: dict[str, Any]) -> dict[str, Any]:
        recipe = networks.RECIPES[shape.family] | {
            "latents": networks.latents(shape),
            "activate_latents": shape.family == "multitask",
        }
        return recipe | ({"lr": 0.05, "steps": 2000} if shape.task == "binary" else {})

    @classmethod
    def declines(cls, settings: Any, shape: DataShape) -> str | None:
        return "it needs labels" if shape.task == "none" else None

    @classmethod
    def stackable(cls, settings: ErmSettings) -> bool:
        return True

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        return {"loss": self.risk(self.encoder(batch.x, batch.domains), batch)}

    def risk(self, representation: Tensor, batch: Batch) -> Tensor:
        assert batch.y is not None
        outputs = self.head(representation, batch.domains)
        return prediction_loss(outputs, batch.y, self.stack.shape.task).mean(1)

    def encode(self, x: Tensor, domains: Domains) -> Tensor:
        return self.encoder(x, domains)

    def predict(self, x: Tensor, domains: Domains) -> Tensor:
        return self.head(self.encoder(x, domains), domains)


def too_few_tasks(shape: DataShape) -> list[str]:
    """The caution for data on which independence cannot identify the latents."""
    if shape.family == "multitask" and shape.outputs < shape.features:
        return ["the theory needs as many tasks as latents, and some cells have fewer."]
    return []
