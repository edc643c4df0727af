"""The FastICA baseline, which unmixes the raw inputs."""

from collections.abc import Sequence

import torch
from torch import Tensor

from study.core.data import Array, Rows
from study.methods.linear.base import LinearBaseline
from study.methods.parts.unmixing import IcaSettings, fit_ica
from study.nn.chunks import run_slices


class FastIcaSettings(IcaSettings):
    """Settings of `fastica`, which is linear ICA on the raw inputs."""


class FastIca(LinearBaseline):
    """Linear independent component analysis of x itself.

    Hyvärinen, "Fast and Robust Fixed-Point Algorithms for Independent Component Analysis", IEEE
    Transactions on Neural Networks, 1999.

    It whitens x, and then finds the rotation whose outputs z maximise, for ν ~ N(0, 1),

        Σᵢ (E log cosh zᵢ − E log cosh ν)²

    This is the paper's symmetric algorithm. x and z are both (runs, rows, features).
    """

    Settings = FastIcaSettings

    def finish_stack(
        self, runs: Sequence[int], representations: Tensor, rows: Sequence[Rows]
    ) -> list[str | None]:
        """Fit all runs together, or one by one if a subclass overrides `finish`."""
        if type(self).finish is not FastIca.finish:
            return super().finish_stack(runs, representations, rows)
        warnings = []
        for chunk in run_slices(len(runs), representations[0].numel(), representations.device):
            warnings += self._fit(runs[chunk], representations[chunk])
        return warnings

    def finish(self, run: int, representation: Array, rows: Rows) -> str | None:
        """Fit one run, and return a warning if FastICA did not converge."""
        return self._fit([run], torch.tensor(representation)[None])[0]

    def _fit(self, runs: Sequence[int], x: Tensor) -> list[str | None]:
        seeds = [self.stack.members[run].seed_for("ica") for run in runs]
        unmixing, warnings = fit_ica(x, seeds, self.settings.ica_iterations)
        self.unmixing.assign(runs, unmixing)
        return warnings
