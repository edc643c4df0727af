"""Linear maps that scikit-learn fits, kept as tensors so that they are stored with the weights."""

import warnings
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from study.core.data import Array, Task

_ABSENT = -30.0
"""The logit of a class that no training row has."""


class FittedMap(nn.Module):
    """x ↦ x Wᵀ + b for each run, set from outside and not by gradients."""

    weight: Tensor
    bias: Tensor

    def __init__(self, runs: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros(runs, outputs, inputs))
        self.register_buffer("bias", torch.zeros(runs, 1, outputs))

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, x, self.weight.mT)

    def copy(self, run: int, transform: Callable[[Array], Array]) -> None:
        """Makes one run's map equal to an affine function. Outputs that it lacks are zero."""
        inputs = self.weight.shape[2]
        values = torch.from_numpy(transform(np.eye(inputs + 1, inputs)))
        values = nn.functional.pad(values, (0, self.weight.shape[1] - values.shape[1]))
        self.bias[run] = values[-1]
        self.weight[run] = (values[:-1] - values[-1]).T


class Whitening(nn.Module):
    """Centres and decorrelates values, to a mean variance of one. `undo` is the inverse.

    `ridge` is added to the variances as a share of their mean, so that noise is not blown up.
    """

    def __init__(self, runs: int, features: int, ridge: float) -> None:
        super().__init__()
        self.ridge = ridge
        self.do = FittedMap(runs, features, features)
        self.undo = FittedMap(runs, features, features)

    def fit(self, run: int, values: Array) -> None:
        if not np.isfinite(values).all() or not np.ptp(values, axis=0).any():
            return  # The run then diverges or learns nothing, and its stack-mates go on.
        mean = values.mean(axis=0, dtype=np.float64)
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(values, rowvar=False)))
        padded = variances + self.ridge * variances.mean()
        scales = np.sqrt(padded * np.mean(variances / padded))
        self.do.copy(run, lambda x: (x - mean) @ axes / scales)
        self.undo.copy(run, lambda x: (x * scales) @ axes.T + mean)


def fit_ica(
    x: Array, seed: int, iterations: int, sharpness: float = 1.0, dtype: torch.dtype = torch.float64
) -> tuple[Callable[[Array], Array], str | None]:
    """FastICA's unmixing, and a warning if it did not converge. `sharpness` is a in log cosh(a y).

    Directions in which x is constant to single precision cannot be whitened and are left out.
    The iterations are in `dtype`; single precision takes a quarter of the time.
    """
    from sklearn.decomposition import PCA, FastICA
    from sklearn.exceptions import ConvergenceWarning

    pca = PCA(svd_solver="full").fit(x)
    rank = int(np.sum(pca.singular_values_ > 1e-6 * pca.singular_values_[0]))
    if rank == 0:
        return np.zeros_like, "FastICA was given a constant representation."

    def whiten(values: Array) -> Array:
        return pca.transform(values)[:, :rank] / np.sqrt(pca.explained_variance_[:rank])

    def contrast(y: Array) -> tuple[Array, Array]:
        """scikit-learn's `logcosh`, without its loop over the components."""
        slope = np.tanh(np.multiply(y, sharpness, out=y), out=y)
        return slope, sharpness * (1 - np.einsum("ij,ij->i", slope, slope) / y.shape[1])

    ica = FastICA(whiten=False, fun=contrast, max_iter=iterations, random_state=seed)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConvergenceWarning)
        ica.fit(torch.from_numpy(whiten(x)).to(dtype).numpy())
    failed = any(issubclass(warning.category, ConvergenceWarning) for warning in caught)
    note = f"FastICA did not converge in {iterations} iterations." if failed else None
    return lambda values: ica.transform(whiten(values)), note


def fit_head(x: Array, y: Array, task: Task, outputs: int) -> Callable[[Array], Array]:
    """Linear or logistic regression of y on x, as a function to outputs or logits."""
    from sklearn.linear_model import LinearRegression

    if task == "regression":
        return LinearRegression().fit(x, y).predict
    if task == "classes":
        return _fit_logits(x, y, outputs)
    heads = [_fit_logits(x, column.astype(int), 2) for column in y.T]
    return lambda values: np.hstack([np.diff(head(values)) for head in heads])


def _fit_logits(x: Array, y: Array, classes: int) -> Callable[[Array], Array]:
    from sklearn.linear_model import LogisticRegression

    present = np.unique(y)
    weight, bias = np.zeros((classes, x.shape[1])), np.full(classes, _ABSENT)
    bias[present] = 0
    if len(present) > 1:
        model = LogisticRegression(max_iter=1000).fit(x, y)
        # With two classes scikit-learn fits the second one's logit alone.
        fitted = present[-len(model.coef_) :]
        weight[fitted], bias[fitted] = model.coef_, model.intercept_
    return lambda values: values @ weight.T + bias
