"""The base class of the linear baselines."""

from torch import Tensor

from study.core.data import DataShape
from study.core.settings import Settings
from study.methods.base import Method, Stack
from study.methods.parts.linear import FittedMap
from study.nn.domains import Domains


class LinearBaseline(Method):
    """A linear map of x that is fitted without a training loop.

    The score of a nonlinear method means little until it beats these baselines. A subclass fits
    `unmixing` in `finish` or `finish_stack`.
    """

    uses_target = True
    identifies_latents = True

    def __init__(self, settings: Settings, stack: Stack) -> None:
        super().__init__(settings, stack)
        self.unmixing = FittedMap(stack.size, stack.shape.features, stack.shape.features)

    def represent(self, x: Tensor, domains: Domains) -> Tensor:
        """Return x itself, because the map is fitted to the inputs."""
        return x

    def encode(self, x: Tensor, domains: Domains) -> Tensor:
        """Apply the fitted map to x: (runs, rows, features) in and out."""
        return self.unmixing.forward(x)

    @classmethod
    def stackable(cls, settings: Settings) -> bool:
        """Return True: every run has its own map in one tensor."""
        return True

    @classmethod
    def declines(cls, settings: Settings, shape: DataShape) -> str | None:
        """Decline real data that has no true latents to compare with."""
        lacks_latents = shape.family == "features" and not shape.has_latents
        return "it is scored on true latents alone" if lacks_latents else None
