"""iMSDA's generative model, fitted by its exact likelihood instead of a variational bound."""

import math
from typing import Annotated, Any

from pydantic import Field
from torch import Tensor

from study.core.data import DataShape
from study.core.errors import SettingError
from study.core.settings import TrainingSettings
from study.methods.base import Batch, Method, Stack, needs_domains
from study.methods.generative.domain_flow import STACKED, DomainFlow, FlowSettings
from study.nn.domains import Domains
from study.nn.invertible import InvertibleMLP


class ImsdaExactSettings(FlowSettings, TrainingSettings):
    depth: Annotated[int, Field(ge=0, le=64)]


class ImsdaExact(Method):
    """The encoder z = g⁻¹(x) is invertible, as the theory assumes g to be, so there is no decoder.

        log p(x | u) = log N((z_c, z̃_s); 0, I) + log |det ∂z̃_s/∂z_s| + log |det ∂z/∂x|

    z has as many components as x, and labels are not used.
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
        return {"loss": -self.elbo(batch.x, batch.domains).mean(1)}

    def encode(self, x: Tensor, domains: Domains) -> Tensor:
        return self.encoder.forward(x)[0]

    def elbo(self, x: Tensor, domains: Domains) -> Tensor:
        """The bound is tight: this is log p(x | u)."""
        z, encoder_log_det = self.encoder.forward(x)
        standard, flow_log_det = self.flow.forward(z, domains)
        log_prior = -0.5 * (standard.square() + math.log(2 * math.pi)).sum(2)
        return log_prior + flow_log_det + encoder_log_det

    @classmethod
    def defaults(cls, shape: DataShape, given: dict[str, Any]) -> dict[str, Any]:
        budget = {"steps": 4000, "batch_size": 128, "lr": 0.02, "schedule": "cosine", "clip": 5.0}
        return budget | {"depth": 4, "n_s": min(2, shape.features), "flow": "affine"}

    @classmethod
    def declines(cls, settings: ImsdaExactSettings, shape: DataShape) -> str | None:
        if shape.family == "features":
            return "real features need not fill their space, and then have no likelihood"
        return needs_domains(shape)

    @classmethod
    def stackable(cls, settings: ImsdaExactSettings) -> bool:
        return settings.flow in STACKED

    @classmethod
    def idle(cls, settings: ImsdaExactSettings, shape: DataShape) -> dict[str, str]:
        return settings.idle_flow_settings()

    @classmethod
    def cautions(cls, settings: ImsdaExactSettings, shape: DataShape) -> list[str]:
        return settings.theory_cautions(shape)
