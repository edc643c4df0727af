"""Selects the sample of latents that a run stores for figures."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from study.core.data import Array, Dataset
from study.core.samples import Sample
from study.metrics.correlation import match

_ROWS = 360


class LatentSamples:
    """Holds a few hundred rows of several runs' latents, on the device until they are needed.

    If the true latents are known, these are test rows. Otherwise they are held-out source rows and
    target rows.

    Args:
        validation: (runs, rows, n), the latents of the held-out rows.
        test: (runs, rows, n), the latents of the test rows.
    """

    def __init__(self, validation: Tensor, test: Tensor, has_truth: bool) -> None:
        splits = [test] if has_truth else [validation, test]
        parts = []
        for latents in splits:
            rows = _evenly_spaced(latents.shape[1], _ROWS // len(splits))
            parts.append(latents[:, torch.from_numpy(rows).to(latents.device)])
        self._on_device = torch.cat(parts, dim=1)

    def sample(self, run: int, data: Dataset) -> Sample:
        """Returns the sample of the run at position `run`, whose data set is `data`."""
        estimated = self._on_host[run]
        if data.latents is None:
            splits = (data.validation, data.test)
            domain = np.concatenate([_subsample(rows.domain, _ROWS // 2) for rows in splits])
            return Sample(estimated.astype(np.float32), domain, domain == data.shape.sources)
        true, domain = _subsample(data.latents.z, _ROWS), _subsample(data.test.domain, _ROWS)
        matching = match(true, estimated, ranks=True)
        n_c = true.shape[1] - data.latents.n_s
        names = [
            f"z_s {i - n_c + 1}" if i >= n_c else f"z{'_c' * bool(data.latents.n_s)} {i + 1}"
            for i in matching.true
        ]
        order = [*np.setdiff1d(range(estimated.shape[1]), matching.estimated), *matching.estimated]
        estimated, true = (
            estimated[:, order].astype(np.float32),
            true[:, matching.true].astype(np.float32),
        )
        return Sample(estimated, domain, domain == data.shape.sources, true, tuple(names))

    @cached_property
    def _on_host(self) -> Array:
        return self._on_device.cpu().numpy()


def _evenly_spaced(rows: int, count: int) -> Array:
    return np.unique(np.linspace(0, rows - 1, count).astype(int))


def _subsample(values: Array, count: int) -> Array:
    return values[_evenly_spaced(len(values), count)]
