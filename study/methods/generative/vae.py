"""The variational autoencoder under iMSDA, beta-VAE and iVAE."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from study.core.data import DataShape
from study.core.settings import Weight
from study.methods.base import Batch, Method, Stack
from study.methods.parts import networks
from study.nn.domains import Domains
from study.nn.losses import half_square, posterior_draw


class VaeSettings(networks.NetworkSettings):
    beta: Weight


@dataclass(frozen=True)
class Sample:
    """One draw from the posterior, mapped to where the prior is N(0, I), and each row's terms."""

    standard: Tensor
    reconstruction: Tensor
    kl: Tensor


class Vae(Method):
    """loss = ½ ‖x − x̂‖² + beta × KL. A subclass says what the prior is."""

    uses_target = True

    def __init__(self, settings: VaeSettings, stack: Stack, latents: int, context: int = 0) -> None:
        """`context` counts the inputs that `posterior` gives the encoder beside x."""
        super().__init__(settings, stack)
        self.encoder = networks.encoder(settings, stack, 2 * latents, context=context)
        self.decoder = networks.decoder(settings, stack, latents)
        self.beta = stack.per_run("beta")

    @classmethod
    def defaults(cls, shape: DataShape, given: dict[str, Any]) -> dict[str, Any]:
        return networks.RECIPES[shape.family] | {
            "beta": 1.0 if shape.family == "features" else 5e-3
        }

    @classmethod
    def stackable(cls, settings: Any) -> bool:
        return True

    @abstractmethod
    def standardise(self, z: Tensor, domains: Domains) -> tuple[Tensor, Tensor | float]:
        """The map that takes the prior to N(0, I), and its log-determinant."""

    def posterior(self, x: Tensor, domains: Domains) -> tuple[Tensor, ...]:
        """The mean and the log variance of q(z | x)."""
        return tuple(self.encoder(x, domains).chunk(2, dim=2))

    def sample(self, x: Tensor, domains: Domains) -> Sample:
        mean, log_var = self.posterior(x, domains)
        z, log_q = posterior_draw(mean, log_var, self.stack.noise.normal(*mean.mT.shape[1:]).mT)
        standard, log_det = self.standardise(z, domains)
        # E log q(z | x) − log N(standard; 0, I) − log |det|
        kl = log_q + half_square(standard) - log_det
        return Sample(standard, half_square(self.decoder(z, domains), x), kl)

    def vae_terms(self, sample: Sample) -> dict[str, Tensor]:
        terms = {"reconstruction": sample.reconstruction.mean(1), "kl": sample.kl.mean(1)}
        return terms | {"loss": terms["reconstruction"] + self.beta * terms["kl"]}

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        return self.vae_terms(self.sample(batch.x, batch.domains))

    def encode(self, x: Tensor, domains: Domains) -> Tensor:
        return self.posterior(x, domains)[0]

    def elbo(self, x: Tensor, domains: Domains) -> Tensor:
        sample = self.sample(x, domains)
        return -(sample.reconstruction + self.beta[:, None] * sample.kl)
