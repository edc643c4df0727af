"""iMSDA's generative model, fitted by its exact likelihood instead of a variational bound."""

import math
from typing import Annotated, Any

from pydantic import Field
from torch import Tensor

from study.core.data import DataShape
from study.core.errors import SettingError
from study.core.settings import TrainingSettings
from study.methods.base import Batch, Stack, needs_domains
from study.methods.generative.decoding import Generative
from study.methods.generative.domain_flow import STACKABLE_FLOWS, DomainFlow, FlowSettings
from study.nn.domains import Domains
from study.nn.invertible import InvertibleMLP


class ImsdaExactSettings(FlowSettings, TrainingSettings):
    """Settings of `imsda_exact`, which fits iMSDA's generative model by exact likelihood.

    Attributes:
        depth: The number of nonlinear layers in the invertible encoder. The default is 4.
    """

    depth: Annotated[int, Field(ge=0, le=64)]


class ImsdaExact(Generative):
    """iMSDA's generative model, fitted by maximum likelihood with an invertible encoder.

    The model is from Kong et al., "Partial Identifiability for Domain Adaptation", ICML 2022. The
    estimator is not: the paper fits a VAE. Here the encoder z = g⁻¹(x) is invertible, as the theory
    assumes g to be, so there is no decoder. For a row of domain u,

        loss = −log N((z_c, z̃_s); 0, I) − log |det ∂z̃_s/∂z_s| − log |det ∂z/∂x|

    which is −log p(x | u). x and z are both (runs, rows, features). Labels are not used.
    """

    Settings = ImsdaExactSettings
    uses_target = True

    def __init__(self, settings: ImsdaExactSettings, stack: Stack) -> None:
        super().__init__(settings, stack)
        if settings.n_s > stack.shape.features:
            raise SettingError("n_s", f"must be at most the {stack.shape.features} features of x.")
        self.changing = settings.n_s
        self.encoder = InvertibleMLP(stack.shape.features, settings.depth, stack.weights)
        self.flow = DomainFlow(settings, stack)

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        """Return the mean negative log-likelihood, (runs,)."""
        return {"loss": -self.elbo(batch.x, batch.domains).mean(1)}

    def encode(self, x: Tensor, domains: Domains) -> Tensor:
        """Return z = g⁻¹(x), before the flow."""
        return self.encoder.forward(x)[0]

    def standardise(self, z: Tensor, domains: Domains) -> tuple[Tensor, Tensor]:
        """Map (z_c, z_s) to (z_c, z̃_s) with each row's flow, and return the log-determinant."""
        return self.flow.forward(z, domains)

    def decoded(self, z: Tensor, domains: Domains) -> Tensor:
        """Return x = g(z)."""
        return self.encoder.inverse(z)

    def elbo(self, x: Tensor, domains: Domains) -> Tensor:
        """Return log p(x | u), (runs, rows). It is exact, and not only a lower bound."""
        z, encoder_log_det = self.encoder.forward(x)
        standard, flow_log_det = self.standardise(z, domains)
        log_prior = -0.5 * (standard.square() + math.log(2 * math.pi)).sum(2)
        return log_prior + flow_log_det + encoder_log_det

    @classmethod
    def defaults(cls, shape: DataShape, given: dict[str, Any]) -> dict[str, Any]:
        """Return the default training budget, encoder depth and flow."""
        budget = {"steps": 4000, "batch_size": 128, "lr": 0.02, "schedule": "cosine", "clip": 5.0}
        return budget | {"depth": 4, "n_s": min(2, shape.features), "flow": "affine"}

    @classmethod
    def declines(cls, settings: ImsdaExactSettings, shape: DataShape) -> str | None:
        """Decline real data whose latents are unknown, and data with only one domain."""
        if shape.family == "features" and not shape.has_latents:
            return "real features may lie on a lower-dimensional manifold, and then have no density"
        return needs_domains(shape)

    @classmethod
    def stackable(cls, settings: ImsdaExactSettings) -> bool:
        """Return True for the built-in flows. An nflows transform has no run dimension."""
        return settings.flow in STACKABLE_FLOWS

    @classmethod
    def idle(cls, settings: ImsdaExactSettings, shape: DataShape) -> dict[str, str]:
        """Return the settings that the chosen flow ignores."""
        return settings.idle_flow_settings()

    @classmethod
    def cautions(cls, settings: ImsdaExactSettings, shape: DataShape) -> list[str]:
        """Warn if there are too few domains to identify z_s."""
        return settings.theory_cautions(shape)
