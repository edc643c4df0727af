"""iMSDA: Kong et al., Partial Identifiability for Domain Adaptation (ICML 2022), section 5."""

from typing import Annotated, Any

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

from study.core.data import DataShape
from study.core.settings import Weight
from study.methods import networks
from study.methods.base import Batch, Stack, needs_domains
from study.methods.domain_flow import STACKED, DomainFlow, FlowSettings
from study.methods.vae import Vae, VaeSettings
from study.nn.domains import Domains
from study.nn.losses import disagreement, entropy, prediction_loss


class ImsdaSettings(FlowSettings, VaeSettings):
    """The settings with defaults are additions to the paper's loss, and are off by default.

    Attributes:
        entropy_threshold: Entropy is minimised only on the rows that are under it.
        class_balance: Rewards the entropy of the mean prediction, within alpha_1's term.
        neighbours: Penalises near target rows that get different classes, within alpha_1's term.
        entropy_ramp: The share of the steps over which alpha_1 rises from 0.
        capacity: KL becomes |KL − C|, where C rises from 0 to this over `capacity_steps`.
    """

    n_c: networks.Width
    alpha_1: Weight
    alpha_2: Weight
    entropy_threshold: PositiveFloat | None = None
    class_balance: Weight = 0.0
    neighbours: Weight = 0.0
    entropy_ramp: Annotated[float, Field(ge=0, le=1)] = 0.0
    capacity: Weight = 0.0
    capacity_steps: PositiveInt = 10_000


class Imsda(Vae):
    """A VAE whose latents split into an invariant z_c and a changing z_s.

    A flow per domain maps z_s to z̃_s. (z_c, z̃_s) is matched to N(0, I) and feeds the classifier.

        loss = cross-entropy on the sources + alpha_1 × entropy on the target
               + alpha_2 × (½ ‖x − x̂‖² + beta × KL)

    Without labels the loss is the last bracket alone.
    """

    Settings = ImsdaSettings

    def __init__(self, settings: ImsdaSettings, stack: Stack) -> None:
        latents = settings.n_c + settings.n_s
        super().__init__(settings, stack, latents)
        self.changing = settings.n_s
        self.flow = DomainFlow(settings, stack)
        labelled = stack.shape.task != "none"
        self.classifier = networks.classifier(settings, stack, latents) if labelled else None
        self.alpha_1, self.alpha_2 = stack.per_run("alpha_1"), stack.per_run("alpha_2")
        self.class_balance = stack.per_run("class_balance")
        self.neighbours = stack.per_run("neighbours")
        self.uses_neighbours = bool(self.neighbours.any())
        self.capacity = stack.per_run("capacity")

    def standardise(self, z: Tensor, domains: Domains) -> tuple[Tensor, Tensor]:
        return self.flow.forward(z, domains)

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        sample = self.sample(batch.x, batch.domains)
        terms = self.vae_terms(sample)
        vae = terms["reconstruction"] + self.beta * self._over_capacity(terms["kl"], batch)
        if self.classifier is None or batch.y is None:
            return terms | {"loss": vae}
        logits = self.classifier(sample.standard, batch.domains)
        source, target = logits[:, : batch.labelled], logits[:, batch.labelled :]
        cross_entropy = prediction_loss(source, batch.y, "classes").mean(1)
        target_entropy = self._entropy(target, batch)
        alpha_1 = self.alpha_1 * batch.ramp(self.settings.entropy_ramp * self.settings.steps)
        loss = cross_entropy + alpha_1 * target_entropy + self.alpha_2 * vae
        return terms | {"cross_entropy": cross_entropy, "entropy": target_entropy, "loss": loss}

    def predict(self, x: Tensor, domains: Domains) -> Tensor | None:
        if self.classifier is None:
            return None
        return self.classifier(self.standardise(self.encode(x, domains), domains)[0], domains)

    def _over_capacity(self, kl: Tensor, batch: Batch) -> Tensor:
        allowed = self.capacity * batch.ramp(self.settings.capacity_steps)
        return torch.where(self.capacity > 0, (kl - allowed).abs(), kl)

    def _entropy(self, logits: Tensor, batch: Batch) -> Tensor:
        each = entropy(logits)
        counted = each < (self.settings.entropy_threshold or torch.inf)
        overall = entropy(logits.log_softmax(2).logsumexp(1, keepdim=True))[:, 0]
        term = (each * counted).sum(1) / counted.sum(1).clamp(min=1) - self.class_balance * overall
        if self.uses_neighbours:
            term = term + self.neighbours * disagreement(logits, batch.x[:, batch.labelled :])
        return term

    @classmethod
    def defaults(cls, shape: DataShape, given: dict[str, Any]) -> dict[str, Any]:
        own: dict[str, Any] = {"flow": "affine", "alpha_1": 0.1, "alpha_2": 1.0}
        own["n_s"] = min(2, max(1, shape.features - 1))
        if shape.family == "features":
            own |= {"n_s": 4, "alpha_2": 5e-5} | networks.ADAPTING["features"]
        # Unless n_c is given too, a sweep of n_s moves the split and keeps the total.
        n_s, total = str(given.get("n_s", own["n_s"])).removesuffix(".0"), networks.latents(shape)
        own["n_c"] = max(1, total - int(n_s)) if n_s.isdecimal() else 1
        return super().defaults(shape, given) | own

    @classmethod
    def declines(cls, settings: ImsdaSettings, shape: DataShape) -> str | None:
        return needs_domains(shape)

    @classmethod
    def stackable(cls, settings: ImsdaSettings) -> bool:
        return settings.flow in STACKED

    @classmethod
    def idle(cls, settings: ImsdaSettings, shape: DataShape) -> dict[str, str]:
        idle = settings.idle_flow_settings()
        entropy_settings = ("class_balance", "entropy_threshold", "neighbours", "entropy_ramp")
        if shape.task == "none":
            unused = ("alpha_1", "alpha_2", "classifier_width", *entropy_settings)
            return idle | dict.fromkeys(unused, "without labels")
        if settings.alpha_1 == 0:
            idle |= dict.fromkeys(entropy_settings, "while alpha_1 is 0")
        return idle | ({"beta": "while alpha_2 is 0"} if settings.alpha_2 == 0 else {})

    @classmethod
    def cautions(cls, settings: ImsdaSettings, shape: DataShape) -> list[str]:
        return settings.theory_cautions(shape)
