"""How much the predictions of two runs agree."""

import numpy as np
from scipy.special import entr

from study.core.data import Array


def shared_information(first: Array, second: Array) -> float:
    """The mutual information of two labellings beyond chance, in nats."""
    from sklearn.metrics import adjusted_mutual_info_score

    shares = np.bincount(first) / len(first)
    return float(adjusted_mutual_info_score(first, second) * entr(shares).sum())
