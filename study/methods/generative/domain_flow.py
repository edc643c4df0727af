"""The flow per domain that both forms of iMSDA put on z_s, and what the theory asks of it."""

from typing import Annotated, Any

from pydantic import Field, PositiveFloat, field_validator
from torch import Tensor, nn

from study.core.data import DataShape
from study.core.errors import suggest
from study.core.settings import Settings
from study.methods.base import Stack
from study.methods.parts.networks import Width
from study.nn import flows
from study.nn.domains import Domains
from study.nn.layers import join

_SPLINES = {"rational_quadratic": flows.RationalQuadratic, "linear_rational": flows.LinearRational}
STACKED = ("affine", *_SPLINES, "sigmoidal")


class FlowSettings(Settings):
    """`flow` is a stacked flow's name, or an nflows transform that is given `flow_args`."""

    n_s: Width
    flow: str
    flow_bins: Annotated[int, Field(ge=2, le=256)] = 8
    flow_bound: PositiveFloat = 5.0
    flow_embedding: Annotated[int, Field(ge=0, le=4096)] = 0
    flow_args: dict[str, Any] = Field(default={})

    @field_validator("flow")
    @classmethod
    def _known_flow(cls, flow: str) -> str:
        if flow not in STACKED and ":" not in flow:
            raise ValueError(f"is no flow, nor a package.module:Class. {suggest(flow, STACKED)}")
        return flow

    def idle_flow_settings(self) -> dict[str, str]:
        idle = [] if self.flow in _SPLINES else ["flow_bins", "flow_bound"]
        idle += ["flow_embedding"] * (self.flow != "sigmoidal")
        return dict.fromkeys(idle + ["flow_args"] * (self.flow in STACKED), "with this flow")

    def theory_cautions(self, shape: DataShape) -> list[str]:
        """Theorem 4.1, for the n_s that the model assumes."""
        if shape.domains > 2 * self.n_s:
            return []
        return [
            f"with n_s {self.n_s}, the theory identifies z_s from {2 * self.n_s + 1} domains "
            "(2 n_s + 1), and some cells have fewer."
        ]


class DomainFlow(nn.Module):
    """(z_c, z_s) ↦ (z_c, z̃_s), and the log-determinant of each row."""

    def __init__(self, settings: FlowSettings, stack: Stack) -> None:
        super().__init__()
        self.n_s = settings.n_s
        size = (settings.n_s, stack.shape.domains)
        self.flow: flows.Flow
        if settings.flow in _SPLINES:
            spline = _SPLINES[settings.flow]
            self.flow = spline(stack.size, *size, settings.flow_bins, settings.flow_bound)
        elif settings.flow == "affine":
            self.flow = flows.Affine(stack.size, *size)
        elif settings.flow == "sigmoidal":
            self.flow = flows.Sigmoidal(*size, stack.weights, settings.flow_embedding)
        else:
            self.flow = flows.NflowsFlow(settings.flow, settings.flow_args, *size)

    def forward(self, z: Tensor, domains: Domains) -> tuple[Tensor, Tensor]:
        z_c, z_s = z.split([z.shape[2] - self.n_s, self.n_s], dim=2)
        z_tilde, log_det = self.flow(z_s, domains)
        return join(z_c, z_tilde), log_det
