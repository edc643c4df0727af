"""Identifiability scores, which compare estimated latents with the true ones."""

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from study.core.data import Array
from study.metrics.components import other_components, take_components
from study.metrics.correlation import (
    best_matching,
    correlations,
    correlations_within,
    unit_ranks_within,
    unit_series,
)
from study.metrics.regression import kernel_r2, standardised
from study.nn.chunks import in_chunks


class TrueLatents:
    """Scores estimates against the true latents of several data sets.

    Whatever depends only on the true latents is computed once. Each score takes the estimates
    `z_hat` (runs, rows, n̂), and `data_index` (runs,), which gives each run's data set.

    Args:
        z: The true latents, (data sets, rows, n).
        n_s: How many of the last components change with the domain.
        sizes: The number of rows in each domain.
    """

    def __init__(self, z: Tensor, n_s: int, sizes: Sequence[int]) -> None:
        self.n_s = n_s
        self._sizes = sizes
        self._z_s = z[..., z.shape[2] - n_s :].clone()
        self._standardised = in_chunks(lambda z: standardised(z).mT, z).mT

    def mcc(self, z_hat: Tensor, data_index: Tensor) -> Array:
        """Return the MCC of all latents under Pearson correlation, (runs,)."""

        def correlate(z_hat: Tensor, data_index: Tensor) -> Tensor:
            true = self._standardised.mT[data_index].mul_(z_hat.shape[1] ** -0.5)
            return correlations(true, unit_series(z_hat, ranks=False))

        tables = in_chunks(correlate, z_hat, data_index).cpu().numpy()
        return np.array([best_matching(table).mcc for table in tables])

    def best_split(self, z_hat: Tensor, data_index: Tensor) -> Array:
        """Return the indices (runs, n_s) of the estimated components that match z_s best.

        This reads the true latents, so only an oracle may use the result.
        """
        tables = in_chunks(self._pooled_correlations, z_hat, data_index).cpu().numpy()
        return np.stack([best_matching(table).estimated for table in tables])

    def partial_scores(
        self, z_hat: Tensor, data_index: Tensor, changing: Tensor
    ) -> dict[str, Array]:
        """Score the components `changing` (runs, k) against z_s, and the others against z_c.

        Each score has the shape (runs,). `mcc` uses Spearman correlation over all domains, and
        `mcc_within` uses it within each domain, under the same matching. `r2` is how well the other
        components predict z_c. `leak` is how well they predict z_s, and is near zero when the two
        parts are separated.
        """
        rows, n = z_hat.shape[1:]
        tables = in_chunks(
            self._pooled_and_within_correlations,
            z_hat,
            data_index,
            changing,
            values_per_run=rows * changing.shape[1],
        )
        rest = other_components(changing, n)
        # The search for landmarks takes many small steps, so it is efficient only in large chunks.
        r2 = in_chunks(self._r2, z_hat, data_index, rest, values_per_run=rows * n // 4)
        mcc, mcc_within = [], []
        for pooled, within in tables.cpu().numpy():
            matching = best_matching(pooled)
            mcc.append(matching.mcc)
            mcc_within.append(within[matching.true, matching.estimated].sum() / self.n_s)
        r2_parts = torch.stack([r2[:, : -self.n_s].mean(1), r2[:, -self.n_s :].mean(1)])
        r2_c, r2_s = r2_parts.cpu().numpy()
        return {"mcc": np.array(mcc), "mcc_within": np.array(mcc_within), "r2": r2_c, "leak": r2_s}

    @cached_property
    def _pooled_ranks(self) -> Tensor:
        return in_chunks(partial(unit_series, ranks=True), self._z_s)

    @cached_property
    def _ranks_within(self) -> Tensor:
        return in_chunks(partial(unit_ranks_within, sizes=self._sizes), self._z_s)

    def _pooled_correlations(self, z_hat: Tensor, data_index: Tensor) -> Tensor:
        return correlations(self._pooled_ranks[data_index], unit_series(z_hat, ranks=True))

    def _pooled_and_within_correlations(
        self, z_hat: Tensor, data_index: Tensor, changing: Tensor
    ) -> Tensor:
        """Return the correlations with z_s, pooled and within domains, as (runs, 2, n_s, k)."""
        z_hat_s = take_components(z_hat, changing)
        ranks = unit_ranks_within(z_hat_s, self._sizes)
        within = correlations_within(self._ranks_within[data_index], ranks, self._sizes)
        return torch.stack([self._pooled_correlations(z_hat_s, data_index), within], dim=1)

    def _r2(self, z_hat: Tensor, data_index: Tensor, rest: Tensor) -> Tensor:
        return kernel_r2(take_components(z_hat, rest), self._standardised.mT[data_index].mT)
