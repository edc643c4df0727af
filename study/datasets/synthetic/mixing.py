"""The activation that the synthetic mixing functions share."""

import numpy as np

from study.core.data import Array


def leaky_relu(x: Array) -> Array:
    """Apply a leaky ReLU of slope 0.2, as the mixing functions of iMSDA and ERM-ICA do."""
    return np.where(x > 0, x, 0.2 * x)
