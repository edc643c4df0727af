"""R² by kernel ridge regression: is a block of latents found as a whole?"""

import numpy as np
from scipy.linalg import cholesky, solve, solve_triangular
from sklearn.metrics import r2_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import StandardScaler

from study.core.data import Array

_LANDMARKS = 128


def kernel_r2(inputs: Array, targets: Array) -> Array:
    """How well each column of `targets` can be predicted from `inputs`.

    RBF kernel ridge on standardised values (gamma 1 / n, penalty 1), fitted on the even rows and
    scored on the odd ones. The kernel is approximated from landmarks (Nyström's method), which
    makes the cost linear in the rows.
    """
    if inputs.shape[1] == 0:
        return np.zeros(targets.shape[1])
    x, y = (StandardScaler().fit_transform(v.astype(np.float64)) for v in (inputs, targets))
    landmarks = _far_apart(x[::2], _LANDMARKS * min(x.shape[1], 4) // 2)
    identity = np.eye(len(landmarks))
    root = cholesky(rbf_kernel(landmarks) + 1e-8 * identity, lower=True)
    features = rbf_kernel(x, landmarks) @ solve_triangular(root, identity, lower=True).T
    fit, held_out = features[::2], features[1::2]
    weights = solve(fit.T @ fit + identity, fit.T @ y[::2], assume_a="pos")
    return r2_score(y[1::2], held_out @ weights, multioutput="raw_values")


def _far_apart(x: Array, count: int) -> Array:
    """Up to `count` rows, each the farthest from those before it."""
    norms = np.square(x).sum(axis=1)
    chosen, distance = [int(norms.argmin())], np.full(len(x), np.inf)
    for _ in range(min(count, len(x)) - 1):
        last = chosen[-1]
        distance = np.minimum(distance, norms + norms[last] - 2 * (x @ x[last]))
        chosen.append(int(distance.argmax()))
    return x[chosen]
