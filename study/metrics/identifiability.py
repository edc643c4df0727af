"""The scores of estimated latents against the true ones."""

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
    """The true latents of several data sets. What depends on them alone is computed once.

    Each score takes the estimates `z_hat` (runs, rows, n̂), and `data_index` (runs,), which says
    which data set each run has.

    Args:
        z: (data sets, rows, n). The last `n_s` components change with the domain.
        sizes: The number of rows of each domain.
    """

    def __init__(self, z: Tensor, n_s: int, sizes: Sequence[int]) -> None:
        self.n_s = n_s
        self._sizes = sizes
        self._z_s = z[..., z.shape[2] - n_s :].clone()
        self._standardised = in_chunks(lambda z: standardised(z).mT, z).mT

    def mcc(self, z_hat: Tensor, data_index: Tensor) -> Array:
        """Pearson's MCC of all the latents, (runs,)."""

        def table(z_hat: Tensor, data_index: Tensor) -> Tensor:
            true = self._standardised.mT[data_index].mul_(z_hat.shape[1] ** -0.5)
            return correlations(true, unit_series(z_hat, ranks=False))

        tables = in_chunks(table, z_hat, data_index).cpu().numpy()
        return np.array([best_matching(table).mcc for table in tables])

    def best_split(self, z_hat: Tensor, data_index: Tensor) -> Array:
        """The components that match z_s best, (runs, n_s). Only an oracle may use them."""
        tables = in_chunks(self._pooled_table, z_hat, data_index).cpu().numpy()
        return np.stack([best_matching(table).estimated for table in tables])

    def partial_scores(
        self, z_hat: Tensor, data_index: Tensor, changing: Tensor
    ) -> dict[str, Array]:
        """Scores the components `changing` (runs, k) against z_s, and the rest against z_c.

        Each score is (runs,). `mcc` is Spearman's, and `mcc_within` is that inside each domain,
        under the same matching. `r2` is how well the rest predicts z_c. `leak` is how well it
        predicts z_s, and is near zero when the parts are separate.
        """
        rows, n = z_hat.shape[1:]
        tables = in_chunks(
            self._tables, z_hat, data_index, changing, values_per_run=rows * changing.shape[1]
        )
        rest = other_components(changing, n)
        # The search for landmarks takes many small steps, which pay only on several runs at once.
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

    def _pooled_table(self, z_hat: Tensor, data_index: Tensor) -> Tensor:
        return correlations(self._pooled_ranks[data_index], unit_series(z_hat, ranks=True))

    def _tables(self, z_hat: Tensor, data_index: Tensor, changing: Tensor) -> Tensor:
        """The correlations with z_s over all rows and within the domains, (runs, 2, n_s, k)."""
        z_hat_s = take_components(z_hat, changing)
        ranks = unit_ranks_within(z_hat_s, self._sizes)
        within = correlations_within(self._ranks_within[data_index], ranks, self._sizes)
        return torch.stack([self._pooled_table(z_hat_s, data_index), within], dim=1)

    def _r2(self, z_hat: Tensor, data_index: Tensor, rest: Tensor) -> Tensor:
        return kernel_r2(take_components(z_hat, rest), self._standardised.mT[data_index].mT)
