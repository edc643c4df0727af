"""R² by kernel ridge regression: is a block of latents found as a whole?"""

import numpy as np

from study.core.data import Array

_LANDMARKS = 128


def r2(y: Array, predicted: Array) -> Array:
    """Of each column. A constant one scores 1 if it is predicted exactly, and else 0."""
    error, spread = np.square(y - predicted).mean(axis=0), y.var(axis=0)
    return 1 - np.divide(error, spread, out=np.sign(error), where=spread > 0)


def kernel_r2(inputs: Array, targets: Array) -> Array:
    """How well each column of `targets` can be predicted from `inputs`.

    RBF kernel ridge on standardised values (gamma 1 / n, penalty 1), fitted on the even rows and
    scored on the odd ones. The kernel is approximated from landmarks (Nyström's method), which
    makes the cost linear in the rows.
    """
    if inputs.shape[1] == 0:
        return np.zeros(targets.shape[1])
    x, y = _standardised(inputs), _standardised(targets)
    landmarks = _far_apart(x[::2], _LANDMARKS * min(x.shape[1], 4) // 2)
    fit = _kernel(x[::2], landmarks)
    penalty = _kernel(landmarks, landmarks) + 1e-8 * np.eye(len(landmarks))
    weights = np.linalg.solve(fit.T @ fit + penalty, fit.T @ y[::2])
    return r2(y[1::2], _kernel(x[1::2], landmarks) @ weights)


def _standardised(values: Array) -> Array:
    values = np.asfortranarray(values, np.float64)
    spread = np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), np.inf)
    return (values - values.mean(axis=0)) / spread


def _kernel(x: Array, landmarks: Array) -> Array:
    """exp(−‖x − l‖² / n), with the exponent as one matrix product."""
    left = np.column_stack([2 * x, -np.square(x).sum(axis=1), -np.ones(len(x))])
    right = np.column_stack([landmarks, np.ones(len(landmarks)), np.square(landmarks).sum(axis=1)])
    exponent = left @ (right.T / x.shape[1])
    return np.exp(exponent, out=exponent)


def _far_apart(x: Array, count: int) -> Array:
    """Up to `count` rows, each the farthest from those before it."""
    x = np.asfortranarray(x)
    norms = np.square(x).sum(axis=1)
    chosen, distance = [int(norms.argmin())], np.full(len(x), np.inf)
    for _ in range(min(count, len(x)) - 1):
        last = chosen[-1]
        np.minimum(distance, norms + norms[last] - x @ (2 * x[last]), out=distance)
        chosen.append(int(distance.argmax()))
    return x[chosen]
