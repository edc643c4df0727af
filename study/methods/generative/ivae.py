"""iVAE (Khemakhem et al., 2020): a baseline in which every latent may change with the domain."""

from typing import Any

from torch import Tensor

from study.core.data import DataShape
from study.methods.base import Stack, needs_domains
from study.methods.generative.vae import Vae, VaeSettings
from study.methods.parts import networks
from study.nn.domains import Domains
from study.nn.flows import Affine
from study.nn.layers import join


class IvaeSettings(VaeSettings):
    latents: networks.Width


class Ivae(Vae):
    """The prior is a diagonal Gaussian for each domain u, and the encoder sees u beside x."""

    Settings = IvaeSettings

    def __init__(self, settings: IvaeSettings, stack: Stack) -> None:
        super().__init__(settings, stack, settings.latents, context=stack.shape.domains)
        self.prior = Affine(stack.size, settings.latents, stack.shape.domains)

    @classmethod
    def defaults(cls, shape: DataShape, given: dict[str, Any]) -> dict[str, Any]:
        return super().defaults(shape, given) | {"latents": networks.latents(shape)}

    @classmethod
    def declines(cls, settings: IvaeSettings, shape: DataShape) -> str | None:
        return needs_domains(shape)

    def posterior(self, x: Tensor, domains: Domains) -> tuple[Tensor, ...]:
        return super().posterior(join(x, domains.one_hot.T.expand(len(x), -1, -1)), domains)

    def standardise(self, z: Tensor, domains: Domains) -> tuple[Tensor, Tensor]:
        return self.prior.forward(z, domains)
