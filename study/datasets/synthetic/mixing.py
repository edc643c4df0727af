"""What the synthetic mixing functions share."""

import numpy as np

from study.core.data import Array


def leaky_relu(x: Array) -> Array:
    """The nonlinearity of both papers' mixing functions."""
    return np.where(x > 0, x, 0.2 * x)
