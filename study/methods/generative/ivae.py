"""The identifiable VAE (iVAE), a baseline in which every latent may change with the domain."""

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
    """Settings of `ivae`, a VAE with a learned Gaussian prior for each domain.

    Attributes:
        latents: The number of latents. The default is 64 on real data, and the size of x on
            synthetic data.
    """

    latents: networks.Width


class Ivae(Vae):
    """iVAE has a diagonal Gaussian prior for each domain u, and its encoder sees u as well as x.

    Khemakhem, Kingma, Monti and Hyvärinen, "Variational Autoencoders and Nonlinear ICA: A Unifying
    Framework", AISTATS 2020.

        loss = ½ ‖x − x̂‖² + beta × KL(q(z | x, u) ‖ p(z | u))

    x and x̂ are (runs, rows, features), and z is (runs, rows, latents).

    Unlike the paper, this weighs the KL term by beta, and learns each domain's prior mean and scale
    directly instead of computing them with a network.
    """

    Settings = IvaeSettings

    def __init__(self, settings: IvaeSettings, stack: Stack) -> None:
        super().__init__(settings, stack, settings.latents, context=stack.shape.domains)
        self.prior = Affine(stack.size, settings.latents, stack.shape.domains)

    @classmethod
    def defaults(cls, shape: DataShape, given: dict[str, Any]) -> dict[str, Any]:
        """Return the VAE's defaults, with a number of latents that suits the data."""
        return super().defaults(shape, given) | {"latents": networks.latents(shape)}

    @classmethod
    def declines(cls, settings: IvaeSettings, shape: DataShape) -> str | None:
        """Decline data that has only one domain."""
        return needs_domains(shape)

    def posterior(self, x: Tensor, domains: Domains) -> tuple[Tensor, ...]:
        """Return the mean and log variance of q(z | x, u), with u encoded as one-hot."""
        return super().posterior(join(x, domains.one_hot.T.expand(len(x), -1, -1)), domains)

    def standardise(self, z: Tensor, domains: Domains) -> tuple[Tensor, Tensor]:
        """Standardise z by its domain's prior, and return the log-determinant too."""
        return self.prior.forward(z, domains)
