"""Picks the latents that a run keeps for figures."""

import numpy as np

from study.core.data import Array, Dataset
from study.core.samples import Sample
from study.metrics.correlation import match

_ROWS = 360


def sample_latents(data: Dataset, validation: Array, test: Array) -> Sample:
    """Test rows where the truth is known, and else held-out source rows and target rows."""
    if data.latents is None:
        parts = ((validation, data.validation.domain), (test, data.test.domain))
        estimated, domain = (
            np.concatenate([_some(part[i], _ROWS // 2) for part in parts]) for i in (0, 1)
        )
        return Sample(estimated.astype(np.float32), domain, domain == data.shape.sources)
    estimated, true, domain = (
        _some(each, _ROWS) for each in (test, data.latents.z, data.test.domain)
    )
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


def _some(values: Array, count: int) -> Array:
    return values[np.unique(np.linspace(0, len(values) - 1, count).astype(int))]
