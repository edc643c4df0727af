"""iMSDA: Kong et al., Partial Identifiability for Domain Adaptation (ICML 2022), section 5."""

from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor

from study.core.data import DataShape
from study.core.settings import Weight
from study.methods.base import Batch, Stack, needs_domains
from study.methods.generative.domain_flow import STACKED, DomainFlow, FlowSettings
from study.methods.generative.vae import Vae, VaeSettings
from study.methods.parts import networks
from study.methods.target_terms import ALPHA_1, KEYS, TargetTerms, TargetTermSettings
from study.nn.domains import Domains
from study.nn.losses import prediction_loss


class ImsdaSettings(FlowSettings, VaeSettings, TargetTermSettings):
    """The settings with defaults are additions to the paper's loss, and are off by default.

    Attributes:
        capacity: KL becomes |KL − C|, where C rises from 0 to this over `capacity_steps`.
    """

    n_c: networks.Width
    alpha_1: Weight
    alpha_2: Weight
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
        self.target_terms = TargetTerms(settings, stack)
        self.alpha_1, self.alpha_2 = self.target_terms.alpha_1, stack.per_run("alpha_2")
        self.capacity = stack.per_run("capacity") if stack.uses("capacity") else None

    def standardise(self, z: Tensor, domains: Domains) -> tuple[Tensor, Tensor]:
        return self.flow.forward(z, domains)

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        sample = self.sample(batch.x, batch.domains)
        terms = self.vae_terms(sample)
        if self.capacity is not None:
            allowed = self.capacity * batch.warm_up(self.settings.capacity_steps)
            kl = torch.where(self.capacity > 0, (terms["kl"] - allowed).abs(), terms["kl"])
            terms["loss"] = terms["reconstruction"] + self.beta * kl
        if self.classifier is None or batch.y is None:
            return terms
        logits = self.classifier(sample.standard, batch.domains)
        source, target = logits.tensor_split([batch.labelled], dim=1)
        terms["cross_entropy"] = prediction_loss(source, batch.y, "classes").mean(1)
        terms["loss"] = terms["cross_entropy"] + self.alpha_2 * terms["loss"]
        return self.target_terms.add(terms, target, batch)

    def predict(self, x: Tensor, domains: Domains) -> Tensor | None:
        if self.classifier is None:
            return None
        return self.classifier(self.standardise(self.encode(x, domains), domains)[0], domains)

    @classmethod
    def defaults(cls, shape: DataShape, given: dict[str, Any]) -> dict[str, Any]:
        own: dict[str, Any] = {"flow": "affine", "alpha_1": ALPHA_1, "alpha_2": 1.0}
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
        if shape.task == "none":
            return idle | dict.fromkeys(("alpha_2", "classifier_width", *KEYS), "without labels")
        return idle | ({"beta": "while alpha_2 is 0"} if settings.alpha_2 == 0 else {})

    @classmethod
    def cautions(cls, settings: ImsdaSettings, shape: DataShape) -> list[str]:
        return settings.theory_cautions(shape)
