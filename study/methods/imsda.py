"""iMSDA: Kong et al., Partial Identifiability for Domain Adaptation (ICML 2022), section 5."""

from dataclasses import dataclass
from typing import Annotated, Any

import torch
from pydantic import Field, PositiveFloat, field_validator
from torch import Tensor

from study.core.data import DataShape
from study.core.errors import suggest
from study.core.settings import Weight
from study.methods import networks
from study.methods.base import Batch, Method, Stack
from study.nn import flows
from study.nn.domains import Domains
from study.nn.layers import join
from study.nn.losses import entropy, prediction_loss, reconstruction

_FLOWS = ("affine", "rational_quadratic")


class ImsdaSettings(networks.NetworkSettings):
    alpha_1: Weight
    alpha_2: Weight
    beta: Weight
    n_s: networks.Width
    n_c: networks.Width
    flow: str
    flow_bins: Annotated[int, Field(ge=2, le=256)] = 8
    flow_bound: PositiveFloat = 5.0
    flow_args: dict[str, Any] = Field(default={})
    entropy_threshold: PositiveFloat | None = None
    class_balance: Weight = 0.0

    @field_validator("flow")
    @classmethod
    def _known_flow(cls, flow: str) -> str:
        if flow not in _FLOWS and ":" not in flow:
            raise ValueError(f"is no flow, nor a package.module:Class. {suggest(flow, _FLOWS)}")
        return flow


@dataclass(frozen=True)
class _Pass:
    """One sample from the posterior: (z_c, z̃_s), and each row's two VAE terms."""

    invariant: Tensor
    reconstruction: Tensor
    kl: Tensor


class Imsda(Method):
    """A VAE whose latents split into an invariant z_c and a changing z_s.

    A flow per domain maps z_s to z̃_s. (z_c, z̃_s) is matched to N(0, I) and feeds the classifier.

        loss = cross-entropy on the sources + alpha_1 × entropy on the target
               + alpha_2 × (½ ‖x − x̂‖² + beta × KL)

    Without labels the loss is the last bracket alone.
    """

    Settings = ImsdaSettings
    uses_target = True

    def __init__(self, settings: ImsdaSettings, stack: Stack) -> None:
        super().__init__(settings, stack)
        n = settings.n_c + settings.n_s
        self.changing = settings.n_s
        self.encoder = networks.encoder(settings, stack, 2 * n)
        self.decoder = networks.decoder(settings, stack, n)
        self.flow = _flow(settings, stack)
        labelled = stack.shape.task != "none"
        self.classifier = networks.classifier(settings, stack, n) if labelled else None
        self.alpha_1, self.alpha_2, self.beta, self.class_balance = map(
            stack.per_run, ("alpha_1", "alpha_2", "beta", "class_balance")
        )

    @classmethod
    def defaults(cls, shape: DataShape, given: dict[str, Any]) -> dict[str, Any]:
        if shape.family == "features":
            latents = networks.FEATURE_LATENTS
            own = {"n_s": 4, "alpha_2": 5e-5, "beta": 1.0, "batch_norm": "per_domain"}
        else:
            latents = shape.features
            own = {"n_s": min(2, latents - 1), "alpha_2": 1.0, "beta": 0.005}
        # Unless n_c is given too, a sweep of n_s moves the split and keeps the total.
        n_s = given.get("n_s", own["n_s"])
        n_c = max(1, latents - int(n_s)) if isinstance(n_s, int | float) and n_s < latents else 1
        return networks.RECIPES[shape.family] | own | {"n_c": n_c, "alpha_1": 0.1, "flow": "affine"}

    @classmethod
    def declines(cls, settings: ImsdaSettings, shape: DataShape) -> str | None:
        return "it needs two or more domains" if shape.domains < 2 else None

    @classmethod
    def stackable(cls, settings: ImsdaSettings) -> bool:
        return settings.flow in _FLOWS

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        sample = self._sample(batch.x, batch.domains)
        terms = {"reconstruction": sample.reconstruction.mean(1), "kl": sample.kl.mean(1)}
        vae = terms["reconstruction"] + self.beta * terms["kl"]
        if self.classifier is None or batch.y is None:
            return terms | {"loss": vae}

        logits = self.classifier(sample.invariant, batch.domains)
        source, target = logits[:, : batch.labelled], logits[:, batch.labelled :]
        terms["cross_entropy"] = prediction_loss(source, batch.y, "classes").mean(1)
        terms["entropy"] = self._entropy(target)
        loss = terms["cross_entropy"] + self.alpha_1 * terms["entropy"] + self.alpha_2 * vae
        return terms | {"loss": loss}

    def encode(self, x: Tensor, domains: Domains) -> Tensor:
        return self.encoder(x, domains).chunk(2, dim=2)[0]

    def predict(self, x: Tensor, domains: Domains) -> Tensor | None:
        if self.classifier is None:
            return None
        return self.classifier(self._invariant(self.encode(x, domains), domains)[0], domains)

    def elbo(self, x: Tensor, domains: Domains) -> Tensor:
        sample = self._sample(x, domains)
        return -(sample.reconstruction + self.beta[:, None] * sample.kl)

    def _sample(self, x: Tensor, domains: Domains) -> _Pass:
        mean, log_var = self.encoder(x, domains).chunk(2, dim=2)
        log_var = log_var.clamp(max=10)
        epsilon = self.stack.noise.normal(mean.shape[2], mean.shape[1]).mT
        z = mean + (0.5 * log_var).exp() * epsilon
        invariant, log_det = self._invariant(z, domains)
        # E log q(z | x) − log N((z_c, z̃_s); 0, I) − log |det ∂z̃_s/∂z_s|
        kl = 0.5 * (invariant.square() - log_var - 1).sum(2) - log_det
        return _Pass(invariant, reconstruction(x, self.decoder(z, domains)), kl)

    def _invariant(self, z: Tensor, domains: Domains) -> tuple[Tensor, Tensor]:
        z_c, z_s = z.split([self.settings.n_c, self.settings.n_s], dim=2)
        z_tilde, log_det = self.flow(z_s, domains)
        return join(z_c, z_tilde), log_det

    def _entropy(self, logits: Tensor) -> Tensor:
        """The mean entropy of the rows under the threshold, less a reward for using every class."""
        each = entropy(logits)
        counted = each < (self.settings.entropy_threshold or torch.inf)
        overall = entropy(logits.log_softmax(2).logsumexp(1, keepdim=True))[:, 0]
        return (each * counted).sum(1) / counted.sum(1).clamp(min=1) - self.class_balance * overall


def _flow(settings: ImsdaSettings, stack: Stack) -> flows.Flow:
    size = (stack.size, settings.n_s, stack.shape.domains)
    match settings.flow:
        case "affine":
            return flows.Affine(*size)
        case "rational_quadratic":
            return flows.RationalQuadratic(*size, settings.flow_bins, settings.flow_bound)
    return flows.NflowsFlow(settings.flow, settings.flow_args, *size[1:])
