"""Selects the sample of latents that a run stores for figures."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from study.core.data import Array, Dataset
from study.core.samples import Sample
from study.metrics.correlation import match
from study.training.evaluation.latent_probes import evenly_spaced

_ROWS = 360


class LatentSamples:
    """Holds a few hundred rows of several runs' latents, on the device until they are needed.

    If the true latents are known, these are test rows. Otherwise they are held-out source rows and
    target rows.

    Args:
        validation: (runs, rows, n), the latents of the held-out rows.
        test: (runs, rows, n), the latents of the test rows.
        changing: (runs, k), the components that are scored as z_s, if there are any.
    """

    def __init__(
        self, validation: Tensor, test: Tensor, has_truth: bool, changing: Tensor | None
    ) -> None:
        self._changing = changing
        splits = [test] if has_truth else [validation, test]
        parts = []
        for latents in splits:
            rows = evenly_spaced(latents.shape[1], _ROWS // len(splits))
            parts.append(latents[:, torch.from_numpy(rows).to(latents.device)])
        self._on_device = torch.cat(parts, dim=1)

    def sample(self, run: int, data: Dataset) -> Sample:
        """Returns the sample of the run at position `run`, whose data set is `data`."""
        estimated = self._on_host[run]
        if data.latents is None:
            splits = (data.validation, data.test)
            domain = np.concatenate([_subsample(rows.domain, _ROWS // 2) for rows in splits])
            return Sample(estimated.astype(np.float32), domain, domain == data.shape.sources)
        z, n_s = data.latents.z, data.latents.n_s
        true, domain = _subsample(z, _ROWS), _subsample(data.test.domain[: len(z)], _ROWS)
        n, n_c = estimated.shape[1], z.shape[1] - n_s
        blocks = [("z", np.arange(n_c), np.arange(n))]
        if n_s and self._changing_on_host is not None:
            changing = self._changing_on_host[run]
            rest = np.setdiff1d(range(n), changing)
            blocks = [("z_c", np.arange(n_c), rest), ("z_s", n_c + np.arange(n_s), changing)]
        columns: dict[str, Array] = {}
        rows: dict[str, Array] = {}
        for name, own_true, own in blocks:
            # Components are matched within their block, as they are for the scores.
            matching = match(true[:, own_true], estimated[:, own], ranks=True)
            order = _matched_first(own_true, matching.true), _matched_first(own, matching.estimated)
            columns |= {f"{name} {i + 1}": true[:, j] for i, j in enumerate(order[0])}
            rows |= {f"{name} {i + 1}": estimated[:, j] for i, j in enumerate(order[1])}
        estimated, true = (
            np.stack(list(d.values()), 1).astype(np.float32) for d in (rows, columns)
        )
        is_target = domain == data.shape.sources
        return Sample(estimated, domain, is_target, true, tuple(columns), tuple(rows))

    @cached_property
    def _changing_on_host(self) -> Array | None:
        return None if self._changing is None else self._changing.cpu().numpy()

    @cached_property
    def _on_host(self) -> Array:
        return self._on_device.cpu().numpy()


def _matched_first(components: Array, matched: Array) -> Array:
    return np.concatenate([components[matched], np.delete(components, matched)])


def _subsample(values: Array, count: int) -> Array:
    return values[evenly_spaced(len(values), count)]
