"""The beta-VAE baseline, which ignores the domains."""

from typing import Any

from torch import Tensor

from study.core.data import DataShape
from study.methods.base import Stack
from study.methods.generative.vae import Vae, VaeSettings
from study.methods.parts import networks
from study.nn.domains import Domains


class BetaVaeSettings(VaeSettings):
    """Settings of `beta_vae`, a VAE with the same N(0, I) prior in every domain.

    Attributes:
        latents: The number of latents. The default is 64 on real data, and the size of x on
            synthetic data.
    """

    latents: networks.Width


class BetaVae(Vae):
    """A VAE with a weighted KL term, and the prior N(0, I) in every domain.

    Higgins et al., "β-VAE: Learning Basic Visual Concepts with a Constrained Variational
    Framework", ICLR 2017.

        loss = ½ ‖x − x̂‖² + beta × KL(q(z | x) ‖ N(0, I))

    x and x̂ are (runs, rows, features), and z is (runs, rows, latents).

    The paper uses beta > 1. Here the default is that of iMSDA, so that the two can be compared, and
    the KL term is estimated from one sample.
    """

    Settings = BetaVaeSettings
    has_styles = False

    def __init__(self, settings: BetaVaeSettings, stack: Stack) -> None:
        super().__init__(settings, stack, settings.latents)

    @classmethod
    def defaults(cls, shape: DataShape, given: dict[str, Any]) -> dict[str, Any]:
        """Return the VAE's defaults, with a number of latents that suits the data."""
        return super().defaults(shape, given) | {"latents": networks.latents(shape)}

    def standardise(self, z: Tensor, domains: Domains) -> tuple[Tensor, float]:
        """Return z unchanged and a log-determinant of 0, because the prior is N(0, I)."""
        return z, 0.0
