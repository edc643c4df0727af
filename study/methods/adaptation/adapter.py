"""The base class of the domain adaptation baselines."""

from typing import Any, ClassVar

from torch import Tensor

from study.core.data import DataShape
from study.core.settings import Weight
from study.methods.base import Batch, Method, Stack
from study.methods.parts import networks
from study.methods.target_terms import OptionalTargetTerms
from study.nn.domains import Domains


class AdapterSettings(networks.NetworkSettings, OptionalTargetTerms):
    """Settings of the domain adaptation baselines, such as `dann`, `dan` and `mcd`.

    Attributes:
        latents: The size of the encoder's output. The default is 64 on real data, and the size of x
            on synthetic data.
        alignment: The weight of the method's alignment term. In the adversarial methods and
            `dan`, the weight rises from 0 to this value early in training.
    """

    latents: networks.Width
    alignment: Weight


class Adapter(Method):
    """An encoder and a classifier, trained on labelled sources and an unlabelled target.

    A subclass defines `loss`. The networks, batch norm and training budget are those of iMSDA, so
    that comparisons are fair. A batch has equally many source and target rows.

    Attributes:
        encoder: Maps x (runs, rows, features) to z (runs, rows, latents).
        classifier: Maps z to logits (runs, rows, classes).
        own_defaults: The default values of the settings that are specific to the subclass.
        needs_classes: Whether the method declines regression and several binary tasks.
        has_side_network: Whether the method has another network with a hidden layer of `width`,
            such as a discriminator.
    """

    Settings: ClassVar[type[AdapterSettings]] = AdapterSettings
    uses_target = True
    needs_classes: ClassVar[bool] = True
    has_side_network: ClassVar[bool] = False
    own_defaults: ClassVar[dict[str, Any]] = {"alignment": 0.1}

    def __init__(self, settings: AdapterSettings, stack: Stack) -> None:
        super().__init__(settings, stack)
        self.encoder = networks.encoder(settings, stack, settings.latents)
        self.classifier = networks.classifier(settings, stack, settings.latents)
        self.alignment = stack.per_run("alignment")

    def weight(self, batch: Batch) -> Tensor:
        """Return the alignment weight (runs,) at this step: alignment × tanh(5 × progress).

        It rises from 0 as in Ganin et al. (2016), because the features are noise at the start.
        """
        progress = batch.counter.to(self.alignment.dtype) / self.settings.steps
        return self.alignment * (5 * progress).tanh()

    def cross_entropy(self, logits: Tensor, batch: Batch) -> Tensor:
        """Return the mean cross-entropy (runs,) on the labelled rows, which is `label_loss`."""
        return self.label_loss(logits, batch)

    def encode(self, x: Tensor, domains: Domains) -> Tensor:
        """Return the encoder's features, (runs, rows, latents)."""
        return self.encoder(x, domains)

    def predict(self, x: Tensor, domains: Domains) -> Tensor:
        """Return the classifier's logits, (runs, rows, classes)."""
        return self.classifier(self.encoder(x, domains), domains)

    @classmethod
    def defaults(cls, shape: DataShape, given: dict[str, Any]) -> dict[str, Any]:
        """Return the shared network defaults for this data, updated with `own_defaults`."""
        shared = {"latents": networks.latents(shape)} | networks.ADAPTATION_DEFAULTS.get(
            shape.family, {}
        )
        return networks.defaults(shape) | shared | cls.own_defaults

    @classmethod
    def declines(cls, settings: Any, shape: DataShape) -> str | None:
        """Decline data that has no target domain, or lacks the classes that the method needs."""
        if not shape.has_target:
            return "it needs labelled sources and a target"
        if shape.task != "classes" and cls.needs_classes:
            return "it needs classes"
        reason: str | None = settings.declines_target_terms(shape)
        return reason

    @classmethod
    def idle(cls, settings: Any, shape: DataShape) -> dict[str, str]:
        """Return the settings that the networks ignore."""
        idle: dict[str, str] = settings.idle_network_settings()
        used = ("width", "slope") if cls.has_side_network else ()
        return {name: reason for name, reason in idle.items() if name not in used}

    @classmethod
    def stackable(cls, settings: Any) -> bool:
        """Return True: all layers have a run dimension."""
        return True


def features_and_logits(model: Adapter, batch: Batch) -> tuple[Tensor, Tensor]:
    """Return z and the logits of the whole batch, and offer the logits to the target terms."""
    z = model.encoder(batch.x, batch.domains)
    logits = model.classifier(z, batch.domains)
    model.offer_logits(logits, batch)
    return z, logits
