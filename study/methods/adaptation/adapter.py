"""What the domain adaptation baselines share: iMSDA's encoder, batch norm and budget."""

from typing import Any, ClassVar

from torch import Tensor

from study.core.data import DataShape
from study.core.settings import Weight
from study.methods.base import Batch, Method, Stack
from study.methods.parts import networks
from study.methods.target_terms import OptionalTargetTerms
from study.nn.domains import Domains
from study.nn.losses import prediction_loss


class AdapterSettings(networks.NetworkSettings, OptionalTargetTerms):
    """`alignment` weighs the method's own term."""

    latents: networks.Width
    alignment: Weight


class Adapter(Method):
    """An encoder and a classifier, trained on labelled sources and an unlabelled target."""

    Settings: ClassVar[type[AdapterSettings]] = AdapterSettings
    uses_target = True
    own_defaults: ClassVar[dict[str, Any]] = {"alignment": 0.1}

    def __init__(self, settings: AdapterSettings, stack: Stack) -> None:
        super().__init__(settings, stack)
        self.encoder = networks.encoder(settings, stack, settings.latents)
        self.classifier = networks.classifier(settings, stack, settings.latents)
        self.alignment = stack.per_run("alignment")

    def weight(self, batch: Batch) -> Tensor:
        """`alignment`, rising from 0 as in Ganin et al. (2016), since early features are noise."""
        progress = batch.counter.to(self.alignment.dtype) / self.settings.steps
        return self.alignment * (5 * progress).tanh()

    def cross_entropy(self, logits: Tensor, batch: Batch) -> Tensor:
        assert batch.y is not None
        return prediction_loss(logits[:, : batch.labelled], batch.y, "classes").mean(1)

    def encode(self, x: Tensor, domains: Domains) -> Tensor:
        return self.encoder(x, domains)

    def predict(self, x: Tensor, domains: Domains) -> Tensor:
        return self.classifier(self.encoder(x, domains), domains)

    @classmethod
    def defaults(cls, shape: DataShape, given: dict[str, Any]) -> dict[str, Any]:
        shared = {"latents": networks.latents(shape)} | networks.ADAPTING.get(shape.family, {})
        return networks.RECIPES[shape.family] | shared | cls.own_defaults

    @classmethod
    def declines(cls, settings: Any, shape: DataShape) -> str | None:
        return None if shape.has_target else "it needs labelled sources and a target"

    @classmethod
    def stackable(cls, settings: Any) -> bool:
        return True
