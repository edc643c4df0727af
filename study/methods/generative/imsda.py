"""iMSDA: identifiable multi-source domain adaptation."""

from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor

from study.core.data import DataShape
from study.core.settings import Weight
from study.methods.base import Batch, Stack, needs_domains
from study.methods.generative.domain_flow import STACKABLE_FLOWS, DomainFlow, FlowSettings
from study.methods.generative.vae import Vae, VaeSettings
from study.methods.parts import networks
from study.methods.target_terms import (
    ALPHA_1,
    ENTROPY_WEIGHT,
    KEYS,
    TargetTerms,
    TargetTermSettings,
)
from study.nn.domains import Domains

_CAPACITY_KEYS = ("capacity", "capacity_steps")


class ImsdaSettings(FlowSettings, VaeSettings, TargetTermSettings):
    """Settings of `imsda`, a VAE whose latents split into an invariant and a changing part.

    The settings that are not in the paper's loss, such as `capacity`, are off by default.

    Attributes:
        n_c: The number of latents that are the same in every domain. By default n_c + n_s is 64 on
            real data, and the size of x on synthetic data.
        alpha_1: The weight of the entropy of the target's predictions, and of the other target
            terms. The default is 0.1, or 0 on `domain_shift` unless another of them is given.
        alpha_2: The weight of the VAE loss beside the cross-entropy. The default is 5e-5 on real
            data, and 3 on `domain_shift` with labels. It has no effect without labels.
        capacity: If it is above 0, the KL term becomes |KL − C|, where C rises from 0 to this
            value, as in the authors' code.
        capacity_steps: The number of steps over which C rises to `capacity`.
    """

    n_c: networks.Width
    alpha_1: Weight
    alpha_2: Weight
    capacity: Weight = 0.0
    capacity_steps: PositiveInt = 10_000


class Imsda(Vae):
    """iMSDA is a VAE whose latents split into an invariant z_c and a changing z_s.

    Kong et al., "Partial Identifiability for Domain Adaptation", ICML 2022, section 5.

    A flow per domain maps z_s to z̃_s. (z_c, z̃_s) is matched to N(0, I) and feeds the classifier.

        loss = cross-entropy on the sources + alpha_1 × entropy on the target
               + alpha_2 × (½ ‖x − x̂‖² + beta × KL)

    For regression the squared error replaces the cross-entropy, and there is no entropy term.
    Without labels the loss is the last bracket alone. x and x̂ are (runs, rows, features), z =
    (z_c, z_s) is (runs, rows, n_c + n_s), and the logits are (runs, rows, classes).

    The default flow is affine, where the paper uses a spline or a sigmoidal flow. On synthetic data
    the default beta is 0.005, or 0.05 with labels, instead of 0.1. On real data each domain has its
    own batch norm statistics, as in the authors' code.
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
        """Map (z_c, z_s) to (z_c, z̃_s) with each row's flow, and return the log-determinant."""
        return self.flow.forward(z, domains)

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        """Return the loss and its terms, each of shape (runs,)."""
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
        terms[self.label_term] = self.label_loss(source, batch)
        terms["loss"] = terms[self.label_term] + self.alpha_2 * terms["loss"]
        if not _has_target_classes(self.stack.shape):
            return terms
        return self.target_terms.add(terms, target, batch)

    def predict(self, x: Tensor, domains: Domains) -> Tensor | None:
        """Return the logits for the posterior mean, or None if the data has no labels."""
        if self.classifier is None:
            return None
        return self.classifier(self.standardise(self.encode(x, domains), domains)[0], domains)

    @classmethod
    def defaults(cls, shape: DataShape, given: dict[str, Any]) -> dict[str, Any]:
        """Return the paper's weights on real data, and tuned ones on synthetic data."""
        defaults: dict[str, Any] = {"flow": "affine", "alpha_1": ALPHA_1, "alpha_2": 1.0}
        defaults["n_s"] = min(2, max(1, shape.features - 1))
        if shape.family == "domain_shift" and shape.task == "classes":
            # The target lies far from every source, so the entropy term fixes its first guesses.
            defaults |= {"alpha_1": ALPHA_1 if given.keys() & KEYS else 0.0}
            defaults |= {"alpha_2": 3.0, "beta": 0.05}
        if shape.task != "none" and not _has_target_classes(shape):
            defaults["alpha_1"] = 0.0
        if shape.family == "features":
            defaults |= {"n_s": 4, "alpha_2": 5e-5} | networks.ADAPTATION_DEFAULTS["features"]
        # Unless n_c is given too, a sweep of n_s moves the split and keeps the total.
        n_s, total = (
            str(given.get("n_s", defaults["n_s"])).removesuffix(".0"),
            networks.latents(shape),
        )
        defaults["n_c"] = max(1, total - int(n_s)) if n_s.isdecimal() else 1
        return super().defaults(shape, given) | defaults

    @classmethod
    def declines(cls, settings: ImsdaSettings, shape: DataShape) -> str | None:
        """Decline data that has only one domain, or on which the target terms cannot work."""
        if settings.alpha_1 and shape.task != "none" and not _has_target_classes(shape):
            return "its alpha_1 needs classes and a target"
        return needs_domains(shape)

    @classmethod
    def stackable(cls, settings: ImsdaSettings) -> bool:
        """Return True for the built-in flows. An nflows transform has no run dimension."""
        return settings.flow in STACKABLE_FLOWS

    @classmethod
    def idle(cls, settings: ImsdaSettings, shape: DataShape) -> dict[str, str]:
        """Return the settings that the flow, a lack of labels or a weight of 0 makes unused."""
        idle = super().idle(settings, shape) | settings.idle_flow_settings()
        if settings.beta == 0:
            idle |= dict.fromkeys(_CAPACITY_KEYS, "while beta is 0")
        elif settings.capacity == 0:
            idle["capacity_steps"] = "while capacity is 0"
        if shape.task == "none":
            return idle | dict.fromkeys(
                ("alpha_2", "classifier_width", ENTROPY_WEIGHT, *KEYS), "without labels"
            )
        unweighted = ("beta", *_CAPACITY_KEYS) if settings.alpha_2 == 0 else ()
        return idle | dict.fromkeys(unweighted, "while alpha_2 is 0")

    @classmethod
    def loss_terms(cls, settings: ImsdaSettings, shape: DataShape) -> list[str]:
        """Return the weights that are on. `capacity` shapes the KL term, and is not a term."""
        return [name for name in super().loss_terms(settings, shape) if name != "capacity"]

    @classmethod
    def cautions(cls, settings: ImsdaSettings, shape: DataShape) -> list[str]:
        """Warn if there are too few domains to identify z_s."""
        return settings.theory_cautions(shape)


def _has_target_classes(shape: DataShape) -> bool:
    return shape.has_target and shape.task == "classes"
