"""ERM-ICA and its control ERM-PCA (Ahuja et al., 2022)."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor
from torch.nn import functional as F

from study.core.data import Array, DataShape, Rows
from study.methods.base import Stack
from study.methods.erm import Erm, ErmSettings, too_few_tasks
from study.methods.parts.heads import fit_head
from study.methods.parts.linear import Affine, FittedMap
from study.methods.parts.unmixing import fit_ica, fit_pca
from study.nn.chunks import run_slices
from study.nn.domains import Domains


class _Unmixed(Erm):
    """Trains by ERM, fits a linear map Ω to the training representations, and refits the head.

    All the runs of a stack are fitted together. In a subclass that overrides `finish` or `unmix`,
    they are fitted one by one through those.
    """

    def __init__(self, settings: ErmSettings, stack: Stack) -> None:
        super().__init__(settings, stack)
        self.unmixing = FittedMap(stack.size, settings.latents, settings.latents)
        self.refitted = FittedMap(stack.size, settings.latents, stack.shape.outputs)

    @abstractmethod
    def unmix_stack(self, runs: Sequence[int], phi: Tensor) -> tuple[Affine, list[str | None]]:
        """Ω for the representations `phi` (len(runs), rows, n), and each run's warning."""

    def unmix(self, run: int, representation: Array) -> tuple[Callable[[Array], Array], str | None]:
        """Ω for one run, and a warning if there is one."""
        omega, (warning,) = self.unmix_stack([run], torch.tensor(representation)[None])
        return lambda x: omega(torch.tensor(x)[None])[0].numpy(), warning

    def represent(self, x: Tensor, domains: Domains) -> Tensor:
        return self.phi(x, domains)

    def finish_stack(
        self, runs: Sequence[int], representations: Tensor, rows: Sequence[Rows]
    ) -> list[str | None]:
        if type(self).finish is not _Unmixed.finish or type(self).unmix is not _Unmixed.unmix:
            return super().finish_stack(runs, representations, rows)
        warnings = []
        _, count, n = representations.shape
        values_per_run = count * max(n, self.stack.shape.outputs)
        for chunk in run_slices(len(runs), values_per_run, representations.device):
            phi = representations[chunk].contiguous().double()
            omega, found = self.unmix_stack(runs[chunk], phi)
            self.unmixing.assign(runs[chunk], omega)
            self._refit_head(runs[chunk], omega(phi), rows[chunk])
            warnings += found
        return warnings

    def finish(self, run: int, representation: Array, rows: Rows) -> str | None:
        omega, warning = self.unmix(run, representation)
        self.unmixing.copy(run, omega)
        components = torch.from_numpy(omega(representation).copy())
        missing = self.settings.latents - components.shape[1]
        self._refit_head([run], F.pad(components, (0, missing))[None], [rows])
        return warning

    def _refit_head(self, runs: Sequence[int], components: Tensor, rows: Sequence[Rows]) -> None:
        labels = np.stack([split.y for split in rows if split.y is not None])
        y, shape = torch.from_numpy(labels).to(components.device), self.stack.shape
        head = fit_head(components, y, shape.task, shape.outputs, self.stack.dtype)
        self.refitted.assign(runs, head)

    def encode(self, x: Tensor, domains: Domains) -> Tensor:
        return self.unmixing(self.phi(x, domains))

    def predict(self, x: Tensor, domains: Domains) -> Tensor:
        return self.refitted(self.encode(x, domains))


class ErmPca(_Unmixed):
    """Ω is PCA: it decorrelates the components, which does not identify them."""

    def unmix_stack(self, runs: Sequence[int], phi: Tensor) -> tuple[Affine, list[str | None]]:
        return fit_pca(phi), [None] * len(runs)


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

    def unmix_stack(self, runs: Sequence[int], phi: Tensor) -> tuple[Affine, list[str | None]]:
        seeds = [self.stack.members[run].seed_for("ica") for run in runs]
        iterations, sharpness = self.settings.ica_iterations, self.settings.ica_sharpness
        return fit_ica(phi, seeds, iterations, sharpness, self.stack.dtype)
