"""ERM-ICA and its control ERM-PCA, which unmix a representation that ERM has learned."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from study.core.data import Array, DataShape, Rows
from study.methods.base import Stack
from study.methods.erm import Erm, ErmSettings, too_few_tasks
from study.methods.parts.heads import fit_head
from study.methods.parts.linear import Affine, FittedMap
from study.methods.parts.unmixing import IcaSettings, fit_ica, fit_pca
from study.nn.chunks import run_slices
from study.nn.domains import Domains


class _UnmixedErm(Erm):
    """Trains by ERM, fits a linear map Ω to the training representations, and refits the head.

    All runs of a stack are fitted together. If a subclass overrides `finish` or `unmix`, the runs
    are fitted one by one, so that the override is called.
    """

    identifies_latents = True

    def __init__(self, settings: ErmSettings, stack: Stack) -> None:
        super().__init__(settings, stack)
        self.unmixing = FittedMap(stack.size, settings.latents, settings.latents)
        self.refitted = FittedMap(stack.size, settings.latents, stack.shape.outputs)

    @abstractmethod
    def unmix_stack(self, runs: Sequence[int], phi: Tensor) -> tuple[Affine, list[str | None]]:
        """Fit Ω to `phi` (len(runs), rows, n), and return it with each run's warning."""

    def unmix(self, run: int, representation: Array) -> tuple[Callable[[Array], Array], str | None]:
        """Fit Ω for one run, and return it as a function, with a warning or None."""
        omega, (warning,) = self.unmix_stack([run], torch.tensor(representation)[None])
        return lambda x: omega(torch.tensor(x)[None])[0].numpy(), warning

    def represent(self, x: Tensor, domains: Domains) -> Tensor:
        """Return Φ(x), to which Ω is fitted."""
        return self.phi(x, domains)

    def finish_stack(
        self, runs: Sequence[int], representations: Tensor, rows: Sequence[Rows]
    ) -> list[str | None]:
        """Fit Ω and refit the head for several runs, and return each run's warning."""
        if type(self).finish is not _UnmixedErm.finish or type(self).unmix is not _UnmixedErm.unmix:
            return super().finish_stack(runs, representations, rows)
        warnings = []
        _, row_count, n = representations.shape
        values_per_run = row_count * max(n, self.stack.shape.outputs)
        for chunk in run_slices(len(runs), values_per_run, representations.device):
            phi = representations[chunk].contiguous().double()
            omega, chunk_warnings = self.unmix_stack(runs[chunk], phi)
            self.unmixing.assign(runs[chunk], omega)
            self._refit_head(runs[chunk], omega(phi), rows[chunk])
            warnings += chunk_warnings
        return warnings

    def finish(self, run: int, representation: Array, rows: Rows) -> str | None:
        """Fit Ω and refit the head for one run, and return a warning or None."""
        omega, warning = self.unmix(run, representation)
        self.unmixing.copy(run, omega)
        components = torch.from_numpy(omega(representation).copy())
        missing = self.settings.latents - components.shape[1]
        self._refit_head([run], F.pad(components, (0, missing))[None], [rows])
        return warning

    def _refit_head(self, runs: Sequence[int], components: Tensor, rows: Sequence[Rows]) -> None:
        labels = np.stack([split.y for split in rows if split.y is not None])
        y, shape = torch.from_numpy(labels).to(components.device), self.stack.shape
        balanced = self.class_weights is not None
        head = fit_head(components, y, shape.task, shape.outputs, self.stack.dtype, balanced)
        self.refitted.assign(runs, head)

    def encode(self, x: Tensor, domains: Domains) -> Tensor:
        """Return the unmixed components Ω(Φ(x))."""
        return self.unmixing(self.phi(x, domains))

    def predict(self, x: Tensor, domains: Domains) -> Tensor:
        """Return the outputs of the refitted head."""
        return self.refitted(self.encode(x, domains))


class ErmPca(_UnmixedErm):
    """ERM followed by PCA: a control that decorrelates the latents without identifying them.

    Ahuja, Mahajan, Syrgkanis and Mitliagkas, "Towards Efficient Representation Identification in
    Supervised Learning", CLeaR 2022.

        loss = mean ℓ(Θ(Φ(x)), y),   and then   ẑ = PCA(Φ(x))

    Φ(x) and ẑ are (runs, rows, latents). See `Erm` for the departures from the paper.
    """

    def unmix_stack(self, runs: Sequence[int], phi: Tensor) -> tuple[Affine, list[str | None]]:
        """Fit PCA to each run's representation. There are never any warnings."""
        return fit_pca(phi), [None] * len(runs)


class ErmIcaSettings(IcaSettings, ErmSettings):
    """Settings of `erm_ica`, which trains by ERM and then runs FastICA on the representation.

    Attributes:
        ica_sharpness: The constant a, from 1 to 2, in FastICA's contrast function log cosh(a y). It
            defaults to 2 for regression, and otherwise to 1.
    """

    ica_sharpness: Annotated[float, Field(ge=1, le=2)] = 1.0


class ErmIca(_UnmixedErm):
    """ERM followed by FastICA, which identifies z if there are as many tasks as latents.

    Ahuja, Mahajan, Syrgkanis and Mitliagkas, "Towards Efficient Representation Identification in
    Supervised Learning", CLeaR 2022, Theorem 3.

        loss = mean ℓ(Θ(Φ(x)), y),   and then   ẑ = FastICA(Φ(x))

    Φ(x) and ẑ are (runs, rows, latents). For regression the default contrast function is sharper
    than the authors'. See `Erm` for the other departures from the paper.
    """

    Settings = ErmIcaSettings

    @classmethod
    def defaults(cls, shape: DataShape, given: dict[str, Any]) -> dict[str, Any]:
        """Return ERM's defaults, with fewer checkpoints and a sharpness that suits the task."""
        # FastICA runs at every checkpoint, and would otherwise cost more than training.
        defaults = {"checkpoints": 4, "ica_sharpness": 2.0 if shape.task == "regression" else 1.0}
        return super().defaults(shape, given) | defaults

    @classmethod
    def cautions(cls, settings: ErmIcaSettings, shape: DataShape) -> list[str]:
        """Warn if there are fewer tasks than latents."""
        return too_few_tasks(shape)

    def unmix_stack(self, runs: Sequence[int], phi: Tensor) -> tuple[Affine, list[str | None]]:
        """Fit FastICA to each run's representation, with a warning where it did not converge."""
        seeds = [self.stack.members[run].seed_for("ica") for run in runs]
        iterations, sharpness = self.settings.ica_iterations, self.settings.ica_sharpness
        return fit_ica(phi, seeds, iterations, sharpness, self.stack.dtype)
