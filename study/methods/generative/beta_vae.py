"""beta-VAE (Higgins et al., 2017): a baseline that ignores the domains."""

from typing import Any

from torch import Tensor

from study.core.data import DataShape
from study.methods.base import Stack
from study.methods.generative.vae import Vae, VaeSettings
from study.methods.parts import networks
from study.nn.domains import Domains


class BetaVaeSettings(VaeSettings):
    latents: networks.Width


class BetaVae(Vae):
    """The prior is N(0, I) in every domain."""

    Settings = BetaVaeSettings

    def __init__(self, settings: BetaVaeSettings, stack: Stack) -> None:
        super().__init__(settings, stack, settings.latents)

    @classmethod
    def defaults(cls, shape: DataShape, given: dict[str, Any]) -> dict[str, Any]:
        return super().defaults(shape, given) | {"latents": networks.latents(shape)}

    def standardise(self, z: Tensor, domains: Domains) -> tuple[Tensor, float]:
        return z, 0.0
