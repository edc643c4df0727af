"""Identifiability scores, which compare estimated latents with the true ones."""

import zlib
from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from study.core.data import Array
from study.core.scores import LEVELS, level_of
from study.core.seeds import generator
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

_MIXTURES = 4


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
        parts are separated. `separation` is how much better each true block is predicted by its own
        components than by the others, as the mean of the two differences in R².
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
        from_rest, from_changing = (
            in_chunks(self._r2, z_hat, data_index, block, values_per_run=rows * n // 4)
            for block in (rest, changing)
        )
        mcc, mcc_within = [], []
        for pooled, within in tables.cpu().numpy():
            matching = best_matching(pooled)
            mcc.append(matching.mcc)
            mcc_within.append(within[matching.true, matching.estimated].sum() / self.n_s)
        z_c, z_s = slice(-self.n_s), slice(-self.n_s, None)
        lead = from_rest.clamp(min=0) - from_changing.clamp(min=0)
        separation = (lead[:, z_c].mean(1) - lead[:, z_s].mean(1)) / 2
        means = [from_rest[:, z_c].mean(1), from_rest[:, z_s].mean(1), separation]
        r2_c, leak, separated = torch.stack(means).cpu().numpy()
        return {
            "mcc": np.array(mcc),
            "mcc_within": np.array(mcc_within),
            "r2": r2_c,
            "leak": leak,
            "separation": separated,
        }

    def reference_levels(self, n: int, k: int) -> dict[str, Array]:
        """Return each score's ceiling and chance level for `n` components, of which `k` are z_s.

        The ceiling is the score of the true latents themselves, as far as each block has room for
        them. Chance is the mean score of some random orthogonal mixtures of them, which keep
        everything and separate nothing. Each has the shape (data sets,).
        """
        z = self._standardised
        sets, n_c = len(z), z.shape[2] - self.n_s
        maps = np.zeros((1 + _MIXTURES, sets, z.shape[2], n))
        for true, estimated, room in ((0, 0, min(n_c, n - k)), (n_c, n - k, min(self.n_s, k))):
            maps[0, :, true : true + room, estimated : estimated + room] = np.eye(room)
        # Each data set has its own mixtures, so that their luck averages out over the seeds.
        for data, signs in enumerate((z[:, :32, 0] > 0).cpu().numpy()):
            drawn = generator(zlib.crc32(signs.tobytes()), "chance").normal(size=maps[1:, 0].shape)
            left, _, right = np.linalg.svd(drawn, full_matrices=False)
            maps[1:, data] = left @ right
        index = torch.arange(sets, device=z.device)
        changing = torch.arange(n - k, n, device=z.device).expand(sets, -1)
        perfect, *mixed = (
            self.partial_scores(z_hat, index, changing) if k else {"mcc": self.mcc(z_hat, index)}
            for z_hat in (z @ matrices for matrices in torch.from_numpy(maps).to(z.device))
        )
        chance = {name: np.mean([scores[name] for scores in mixed], axis=0) for name in perfect}
        return {
            level_of(name, level): values
            for level, scores in zip(LEVELS, (perfect, chance), strict=True)
            for name, values in scores.items()
        }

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
