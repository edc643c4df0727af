"""The linear discriminant analysis (LDA) baseline."""

from typing import Any

import numpy as np
from pydantic import PositiveInt

from study.core.data import Array, DataShape, Rows
from study.core.settings import Settings
from study.methods.base import Stack, needs_domains
from study.methods.linear.base import LinearBaseline


class LdaSettings(Settings):
    """Settings of `lda`, which is linear discriminant analysis on the domain index.

    Attributes:
        n_s: The number of directions that are taken as the changing latents z_s.
    """

    n_s: PositiveInt = 2


class Lda(LinearBaseline):
    """Linear discriminant analysis, with the domain index as the class.

    Fisher, "The Use of Multiple Measurements in Taxonomic Problems", Annals of Eugenics, 1936.

    There is no loss to descend. With the covariances S_b between and S_w within the domains, the
    directions w are the generalised eigenvectors that maximise

        wᵀ S_b w / wᵀ S_w w

    Unlike classical LDA, this keeps all directions. The `n_s` that best separate the domains' means
    are z_s, and the rest are z_c. x and z are both (runs, rows, features).
    """

    Settings = LdaSettings

    def __init__(self, settings: LdaSettings, stack: Stack) -> None:
        super().__init__(settings, stack)
        self.changing = settings.n_s

    def finish(self, run: int, representation: Array, rows: Rows) -> None:
        """Fit the directions of one run. The most discriminative ones come last."""
        from scipy.linalg import eigh

        groups = np.split(representation, np.cumsum(rows.sizes)[:-1])
        within = np.cov(np.concatenate([x - x.mean(axis=0) for x in groups]), rowvar=False)
        between = np.cov(representation, rowvar=False) - within
        directions = eigh(between, within)[1]
        self.unmixing.copy(run, lambda x: x @ directions)

    @classmethod
    def declines(cls, settings: Any, shape: DataShape) -> str | None:
        """Decline real data, and data with only one domain."""
        return super().declines(settings, shape) or needs_domains(shape)
