"""What a generative model can do with its latents: decode them, and give them another style."""

from abc import abstractmethod
from typing import ClassVar

import torch
from torch import Tensor

from study.methods.base import Method
from study.nn.domains import Domains

_REACH, _HALVINGS = 100.0, 32


class Generative(Method):
    """A method that can map its latents back to x.

    Attributes:
        has_styles: Whether the prior of its latents differs between the domains.
    """

    identifies_latents = True
    has_styles: ClassVar[bool] = True

    @abstractmethod
    def standardise(self, z: Tensor, domains: Domains) -> tuple[Tensor, Tensor | float]:
        """Transform z so that its prior becomes N(0, I), and return the log-determinant too."""

    @abstractmethod
    def decoded(self, z: Tensor, domains: Domains) -> Tensor:
        """Return the x (runs, rows, features) of latents as `encode` gives them."""

    def restyled(self, z: Tensor, origin: Domains, destination: Domains) -> Tensor:
        """Return the latents that mean in `destination` what z means in `origin`.

        They have the same z_c and z̃_s. A flow is monotonic in each latent, but need not have an
        inverse in closed form, so it is inverted by bisection.
        """
        wanted = self.standardise(z, origin)[0]
        low, high = z - _REACH, z + _REACH
        rises = self.standardise(high, destination)[0] > self.standardise(low, destination)[0]
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            is_past = (self.standardise(middle, destination)[0] > wanted) == rises
            low, high = torch.where(is_past, low, middle), torch.where(is_past, middle, high)
        return (low + high) / 2
