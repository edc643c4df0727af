"""ERM-ICA and its control ERM-PCA (Ahuja et al., 2022)."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import Field, PositiveInt
from torch import Tensor

from study.core.data import Array, DataShape, Rows
from study.methods.base import Stack
from study.methods.erm import Erm, ErmSettings, too_few_tasks
from study.methods.linear import FittedMap, fit_head, fit_ica
from study.nn.domains import Domains


class _Unmixed(Erm):
    """Trains by ERM, fits a linear map Ω to the training representations, and refits the head."""

    def __init__(self, settings: ErmSettings, stack: Stack) -> None:
        super().__init__(settings, stack)
        self.unmixing = FittedMap(stack.size, settings.latents, settings.latents)
        self.refitted = FittedMap(stack.size, settings.latents, stack.shape.outputs)

    @abstractmethod
    def unmix(self, run: int, representation: Array) -> tuple[Callable[[Array], Array], str | None]:
        """Ω for one run, and a warning if there is one."""

    def represent(self, x: Tensor, domains: Domains) -> Tensor:
        return self.phi(x, domains)

    def finish(self, run: int, representation: Array, rows: Rows) -> str | None:
        assert rows.y is not None
        shape = self.stack.shape
        omega, warning = self.unmix(run, representation)
        self.unmixing.copy(run, omega)
        components = omega(representation)
        head = fit_head(components, rows.y, shape.task, shape.outputs)
        self.refitted.copy(run, lambda z: head(z[:, : components.shape[1]]))
        return warning

    def encode(self, x: Tensor, domains: Domains) -> Tensor:
        return self.unmixing(self.phi(x, domains))

    def predict(self, x: Tensor, domains: Domains) -> Tensor:
        return self.refitted(self.encode(x, domains))


class ErmPca(_Unmixed):
    """Ω is PCA: it decorrelates the components, which does not identify them."""

    def unmix(self, run: int, representation: Array) -> tuple[Callable[[Array], Array], None]:
        from sklearn.decomposition import PCA

        return PCA(svd_solver="full").fit(representation).transform, None


class ErmIcaSettings(ErmSettings):
    ica_iterations: PositiveInt = 200
    ica_sharpness: Annotated[float, Field(ge=1, le=2)] = 1.0


class ErmIca(_Unmixed):
    """Ω is FastICA. With as many tasks as latents, Ω ∘ Φ identifies z (their Theorem 3)."""

    Settings = ErmIcaSettings

    @classmethod
    def defaults(cls, shape: DataShape, given: dict[str, Any]) -> dict[str, Any]:
        # FastICA runs at every checkpoint, and would otherwise cost more than training.
        own = {"checkpoints": 4, "ica_sharpness": 2.0 if shape.task == "regression" else 1.0}
        return super().defaults(shape, given) | own

    @classmethod
    def cautions(cls, settings: ErmIcaSettings, shape: DataShape) -> list[str]:
        return too_few_tasks(shape)

    def unmix(self, run: int, representation: Array) -> tuple[Callable[[Array], Array], str | None]:
        seed = self.stack.members[run].seed_for("ica")
        iterations, sharpness = self.settings.ica_iterations, self.settings.ica_sharpness
        return fit_ica(representation, seed, iterations, sharpness, self.stack.dtype)
