"""Independence-constrained ERM with an invertible encoder, trained by exact likelihood."""

from typing import Any

from torch import Tensor, nn

from study.core.data import DataShape
from study.core.errors import SettingError
from study.core.settings import Weight
from study.methods.base import Batch, Stack
from study.methods.multitask.erm_ica import ErmIca, ErmIcaSettings
from study.nn.domains import Domains
from study.nn.invertible import InvertibleMLP
from study.nn.losses import half_square

_MAX_FEATURES = 256
_FIRST_BEND, _FIRST_LOG_SMOOTHNESS = -0.5, -1.5


class IcErmExactSettings(ErmIcaSettings):
    """Settings of `ic_erm_exact`, in which `depth` counts the encoder's nonlinear layers.

    Attributes:
        independence: The weight of the negative log-likelihood of x, for each latent.
        supervision: The weight of the risk. With 0 the encoder learns without labels.
    """

    independence: Weight = 1.0
    supervision: Weight = 1.0


class IcErmExact(ErmIca):
    """Fits the labels and the density of x with one invertible encoder, and then runs FastICA.

    The objective is IC-ERM's, from Ahuja et al., "Towards Efficient Representation Identification
    in Supervised Learning", CLeaR 2022. The estimator is this project's.

        loss = supervision × risk + independence × (½ ‖z‖² − log |det ∂z/∂x|) / latents

    x and z = Φ(x) are (runs, rows, features). The second term is lowest if z's components are
    independent and standard normal. It leaves a rotation open, and FastICA finds that rotation,
    because gradient descent does not in many dimensions.
    """

    Settings = IcErmExactSettings

    def __init__(self, settings: IcErmExactSettings, stack: Stack) -> None:
        if settings.latents != (features := stack.shape.features):
            raise SettingError("latents", f"must be {features}, as the encoder is invertible.")
        super().__init__(settings, stack)
        del self.encoder
        self.invertible = InvertibleMLP(features, settings.depth, stack.weights)
        # Units that start straight get almost no gradient towards the mixing's bends.
        nn.init.constant_(self.invertible.bend, _FIRST_BEND)
        nn.init.constant_(self.invertible.log_smoothness, _FIRST_LOG_SMOOTHNESS)
        self.independence = stack.per_run("independence")
        self.supervision = stack.per_run("supervision")

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        """Return the loss, the risk and the negative log-likelihood, each (runs,)."""
        z, log_det = self._invert(batch.x)
        risk, dependence = self.risk(z, batch), (half_square(z) - log_det).mean(1) / z.shape[2]
        loss = self.supervision * risk + self.independence * dependence
        return {"risk": risk, "dependence": dependence, "loss": loss}

    def phi(self, x: Tensor, domains: Domains) -> Tensor:
        """Return the representation Φ(x), (runs, rows, features)."""
        return self._invert(x)[0]

    def _invert(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self.invertible.forward(self.inputs.do(x) if self.inputs else x)

    @classmethod
    def defaults(cls, shape: DataShape, given: dict[str, Any]) -> dict[str, Any]:
        """Return the one recipe, which was tuned on `multitask` data with 50 latents."""
        budget = {"steps": 6000, "batch_size": 256, "lr": 0.02, "checkpoints": 1, "clip": None}
        descent = {"optimizer": "adamw", "weight_decay": 0, "schedule": "cosine", "whiten": True}
        encoder = {"latents": shape.features, "depth": 1, "batch_norm": "none", "ica_sharpness": 2}
        return super().defaults(shape, given) | budget | descent | encoder

    @classmethod
    def declines(cls, settings: Any, shape: DataShape) -> str | None:
        """Decline data with many features or unknown latents, and any that ERM declines."""
        if shape.features > _MAX_FEATURES or not shape.has_latents:
            return f"it needs true latents to compare with, and at most {_MAX_FEATURES} features"
        return super().declines(settings, shape)

    @classmethod
    def idle(cls, settings: Any, shape: DataShape) -> dict[str, str]:
        """Return the settings of the encoder that the invertible one replaces."""
        unused = ["width", "dropout", "batch_norm", "activate_latents"]
        return dict.fromkeys(unused, "with an invertible encoder")

    @classmethod
    def cautions(cls, settings: Any, shape: DataShape) -> list[str]:
        """Return no warning, because the likelihood does not depend on the number of tasks."""
        return []
