"""Linear methods with no training loop. A score means little until it beats theirs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from pydantic import PositiveInt
from scipy.linalg import eigh
from torch import Tensor

from study.core.data import Array, DataShape, Rows
from study.core.settings import Settings
from study.methods.base import Method, Stack, needs_domains
from study.methods.parts.linear import FittedMap
from study.methods.parts.unmixing import fit_ica
from study.nn.chunks import run_slices
from study.nn.domains import Domains


class _Floor(Method):
    uses_target = True

    def __init__(self, settings: Settings, stack: Stack) -> None:
        super().__init__(settings, stack)
        self.unmixing = FittedMap(stack.size, stack.shape.features, stack.shape.features)

    def represent(self, x: Tensor, domains: Domains) -> Tensor:
        return x

    def encode(self, x: Tensor, domains: Domains) -> Tensor:
        return self.unmixing.forward(x)

    @classmethod
    def stackable(cls, settings: Settings) -> bool:
        return True

    @classmethod
    def declines(cls, settings: Settings, shape: DataShape) -> str | None:
        return "it is scored on true latents alone" if shape.family == "features" else None


class LdaSettings(Settings):
    n_s: PositiveInt = 2


class Lda(_Floor):
    """Linear discriminant analysis on the domain index.

    The `n_s` directions that best separate the domains' means are taken as z_s, the rest as z_c.
    """

    Settings = LdaSettings

    def __init__(self, settings: LdaSettings, stack: Stack) -> None:
        super().__init__(settings, stack)
        self.changing = settings.n_s

    def finish(self, run: int, representation: Array, rows: Rows) -> None:
        groups = np.split(representation, np.cumsum(rows.sizes)[:-1])
        within = np.cov(np.concatenate([x - x.mean(axis=0) for x in groups]), rowvar=False)
        between = np.cov(representation, rowvar=False) - within
        directions = eigh(between, within)[1]
        self.unmixing.copy(run, lambda x: x @ directions)

    @classmethod
    def declines(cls, settings: Any, shape: DataShape) -> str | None:
        return super().declines(settings, shape) or needs_domains(shape)


class FastIcaSettings(Settings):
    ica_iterations: PositiveInt = 200


class FastIca(_Floor):
    """FastICA on x itself."""

    Settings = FastIcaSettings

    def finish_stack(
        self, runs: Sequence[int], representations: Tensor, rows: Sequence[Rows]
    ) -> list[str | None]:
        if type(self).finish is not FastIca.finish:
            return super().finish_stack(runs, representations, rows)
        warnings = []
        for chunk in run_slices(len(runs), representations[0].numel(), representations.device):
            warnings += self._fit(runs[chunk], representations[chunk])
        return warnings

    def finish(self, run: int, representation: Array, rows: Rows) -> str | None:
        return self._fit([run], torch.tensor(representation)[None])[0]

    def _fit(self, runs: Sequence[int], x: Tensor) -> list[str | None]:
        seeds = [self.stack.members[run].seed_for("ica") for run in runs]
        unmixing, warnings = fit_ica(x, seeds, self.settings.ica_iterations)
        self.unmixing.assign(runs, unmixing)
        return warnings
