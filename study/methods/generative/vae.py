"""The variational autoencoder (VAE) that iMSDA, beta-VAE and iVAE are built on."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from study.core.data import DataShape
from study.core.settings import Weight
from study.methods.base import Batch, Method, Stack
from study.methods.generative.decoding import Generative
from study.methods.parts import networks
from study.nn.domains import Domains
from study.nn.losses import half_square, posterior_draw


class VaeSettings(networks.NetworkSettings):
    """Settings that all variational autoencoders share.

    Attributes:
        beta: The weight of the KL term beside the reconstruction error. The default is 1 on real
            data, and 0.005 on synthetic data, where `imsda` has 0.05 if there are labels.
    """

    beta: Weight


@dataclass(frozen=True)
class Sample:
    """One sample from the posterior for each row, with the row's loss terms.

    Attributes:
        standard: The sample after `Vae.standardise`, (runs, rows, latents).
        reconstruction: ½ ‖x − x̂‖², (runs, rows).
        kl: A one-sample estimate of the KL divergence from the prior, (runs, rows).
    """

    standard: Tensor
    reconstruction: Tensor
    kl: Tensor


class Vae(Generative):
    """A VAE with a Gaussian posterior. A subclass defines the prior through `standardise`.

    Kingma and Welling, "Auto-Encoding Variational Bayes", ICLR 2014, with a weight on the KL term:

        loss = ½ ‖x − x̂‖² + beta × KL(q(z | x) ‖ p(z))

    x and x̂ are (runs, rows, features), and z is (runs, rows, latents).
    """

    uses_target = True

    def __init__(self, settings: VaeSettings, stack: Stack, latents: int, context: int = 0) -> None:
        """Build the networks. `context` is the number of encoder inputs in addition to x."""
        super().__init__(settings, stack)
        self.encoder = networks.encoder(settings, stack, 2 * latents, context=context)
        self.decoder = networks.decoder(settings, stack, latents)
        self.beta = stack.per_run("beta")

    @classmethod
    def defaults(cls, shape: DataShape, given: dict[str, Any]) -> dict[str, Any]:
        """Return the shared network defaults, and a beta that suits the data."""
        return networks.defaults(shape) | {"beta": 1.0 if shape.family == "features" else 5e-3}

    @classmethod
    def stackable(cls, settings: Any) -> bool:
        """Return True: all layers have a run dimension."""
        return True

    @classmethod
    def idle(cls, settings: Any, shape: DataShape) -> dict[str, str]:
        """Return the settings that the encoder ignores, and that of a classifier."""
        networks_idle: dict[str, str] = settings.idle_network_settings()
        if "encoder" in settings.own_networks and "decoder" not in settings.own_networks:
            networks_idle = {k: v for k, v in networks_idle.items() if k not in ("width", "depth")}
        has_classifier = cls.predict is not Method.predict
        return networks_idle | (
            {} if has_classifier else {"classifier_width": "without a classifier"}
        )

    def decoded(self, z: Tensor, domains: Domains) -> Tensor:
        """Return the decoder's x̂."""
        x: Tensor = self.decoder(z, domains)
        return x

    def posterior(self, x: Tensor, domains: Domains) -> tuple[Tensor, ...]:
        """Return the mean and the log variance of q(z | x), each (runs, rows, latents)."""
        return tuple(self.encoder(x, domains).chunk(2, dim=2))

    def sample(self, x: Tensor, domains: Domains) -> Sample:
        """Draw one z for each row, and compute the row's reconstruction error and KL term."""
        mean, log_var = self.posterior(x, domains)
        z, log_q = posterior_draw(mean, log_var, self.stack.noise.normal(*mean.mT.shape[1:]).mT)
        standard, log_det = self.standardise(z, domains)
        # E log q(z | x) − log N(standard; 0, I) − log |det|
        kl = log_q + half_square(standard) - log_det
        return Sample(standard, half_square(self.decoder(z, domains), x), kl)

    def vae_terms(self, sample: Sample) -> dict[str, Tensor]:
        """Average a sample's terms over the rows, and combine them into the loss."""
        terms = {"reconstruction": sample.reconstruction.mean(1), "kl": sample.kl.mean(1)}
        return terms | {"loss": terms["reconstruction"] + self.beta * terms["kl"]}

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        """Return the loss, the reconstruction error and the KL term, each (runs,)."""
        return self.vae_terms(self.sample(batch.x, batch.domains))

    def encode(self, x: Tensor, domains: Domains) -> Tensor:
        """Return the posterior mean."""
        return self.posterior(x, domains)[0]

    def elbo(self, x: Tensor, domains: Domains) -> Tensor:
        """Return a one-sample estimate of each row's ELBO, with the KL term weighted by beta."""
        sample = self.sample(x, domains)
        return -(sample.reconstruction + self.beta[:, None] * sample.kl)
