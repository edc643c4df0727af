"""The baseline's scores and linear fits: one run at a time, with NumPy and scikit-learn.

The product's batched versions are tested against these. Making them faster or slower would change
what the benchmark compares with.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from scipy.special import log_softmax

from study.core.data import Array, Latents, Task

_LANDMARKS = 128
_ABSENT = -30.0
"""The logit of a class that no training row has."""


@dataclass(frozen=True)
class Matching:
    """True component `true[i]` goes with estimated component `estimated[i]`."""

    true: Array
    estimated: Array
    mcc: float


def correlations(z: Array, z_hat: Array, *, ranks: bool) -> Array:
    """Returns absolute Spearman (`ranks`) or Pearson correlations, (n, n̂). Constants score 0."""
    return np.abs(_unit_columns(z, ranks).T @ _unit_columns(z_hat, ranks)).clip(max=1)


def match(z: Array, z_hat: Array, *, ranks: bool) -> Matching:
    """Finds the one-to-one matching with the highest MCC. An unmatched true component scores 0."""
    table = correlations(z, z_hat, ranks=ranks)
    true, estimated = linear_sum_assignment(table, maximize=True)
    return Matching(true, estimated, float(table[true, estimated].sum() / z.shape[1]))


def _unit_columns(values: Array, ranks: bool) -> Array:
    # With each column contiguous, the sums below are several times faster.
    values = np.array([_ranks(column) if ranks else column for column in values.T], np.float64).T
    centred = values - values.mean(axis=0)
    varies = np.ptp(values, axis=0) > 0
    return centred / np.where(varies, np.linalg.norm(centred, axis=0), np.inf)


def _ranks(values: Array) -> Array:
    """Ranks the values. Equal values share the mean of their ranks."""
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - (counts - 1) / 2)[which]


def mcc_within(z: Array, z_hat: Array, domain: Array, matching: Matching) -> float:
    """Returns the Spearman MCC within each domain under one matching, averaged over domains.

    Differences between the domains' means explain most of the pooled MCC, but add nothing here.
    """
    tables = [
        correlations(z[domain == u], z_hat[domain == u], ranks=True) for u in np.unique(domain)
    ]
    return float(np.mean(tables, axis=0)[matching.true, matching.estimated].sum() / z.shape[1])


def r2(y: Array, predicted: Array) -> Array:
    """Returns each column's R². A constant column scores 1 if predicted exactly, or else 0."""
    error, spread = np.square(y - predicted).mean(axis=0), y.var(axis=0)
    return 1 - np.divide(error, spread, out=np.sign(error), where=spread > 0)


def kernel_r2(inputs: Array, targets: Array) -> Array:
    """Returns the R² with which `inputs` predict each column of `targets`.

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
    """Picks up to `count` rows, each the farthest from those picked before it."""
    x = np.asfortranarray(x)
    norms = np.square(x).sum(axis=1)
    chosen, distance = [int(norms.argmin())], np.full(len(x), np.inf)
    for _ in range(min(count, len(x)) - 1):
        last = chosen[-1]
        np.minimum(distance, norms + norms[last] - x @ (2 * x[last]), out=distance)
        chosen.append(int(distance.argmax()))
    return x[chosen]


def most_changing(z_hat: Array, domain: Array, count: int) -> Array:
    """Finds the `count` components that depend most on the domain, without the true latents.

    The measure is log(pooled variance) − mean log(variance within a domain), which is twice the
    mutual information with the domain if all are Gaussian.
    """
    z_hat = z_hat.astype(np.float64)
    within = [np.log(z_hat[domain == u].var(axis=0) + 1e-12) for u in np.unique(domain)]
    dependence = np.log(z_hat.var(axis=0) + 1e-12) - np.mean(within, axis=0)
    return np.argsort(-dependence, kind="stable")[:count]


def best_split(truth: Latents, z_hat: Array) -> Array:
    """Finds the components that best match the true z_s. Only an oracle may use this."""
    return match(truth.z[:, -truth.n_s :], z_hat, ranks=True).estimated


def partial_scores(
    truth: Latents, z_hat: Array, changing: Array, domain: Array
) -> dict[str, float]:
    """Scores the components `changing` against z_s one by one, and the rest against z_c.

    `leak` is the R² with which the rest predicts z_s; it is near zero when the parts are separate.
    """
    z_s, z_hat_s = truth.z[:, -truth.n_s :], z_hat[:, changing]
    matching = match(z_s, z_hat_s, ranks=True)
    r2 = kernel_r2(np.delete(z_hat, changing, axis=1), truth.z)
    lead = r2.clip(0) - kernel_r2(z_hat_s, truth.z).clip(0)
    return {
        "separation": float(lead[: -truth.n_s].mean() - lead[-truth.n_s :].mean()) / 2,
        "mcc": matching.mcc,
        "mcc_within": mcc_within(z_s, z_hat_s, domain, matching),
        "r2": float(r2[: -truth.n_s].mean()),
        "leak": float(r2[-truth.n_s :].mean()),
    }


def agreement(estimates: Sequence[Array], *, ranks: bool) -> Array:
    """Returns each estimate's mean MCC with the other estimates of the same latents."""
    total = np.zeros(len(estimates))
    for i, j in combinations(range(len(estimates)), 2):
        total[[i, j]] += match(estimates[i], estimates[j], ranks=ranks).mcc
    return total / (len(estimates) - 1)


def accuracy(logits: Array, y: Array) -> float:
    """Returns the fraction of rows whose class has the highest logit."""
    return float(np.mean(logits.argmax(axis=1) == y))


def label_accuracy(logits: Array, y: Array) -> float:
    """Returns the accuracy of binary tasks, averaged over the tasks."""
    return float(np.mean((logits > 0) == (y > 0.5)))


def label_r2(predicted: Array, y: Array) -> float:
    """Returns the R² of regression tasks, averaged over the tasks."""
    return float(r2(y.astype(np.float64), predicted.astype(np.float64)).mean())


def mean_loss(outputs: Array, y: Array, task: Task) -> float:
    """Returns the mean cross-entropy, logistic loss or squared error, depending on the task."""
    outputs = outputs.astype(np.float64)
    if task == "classes":
        return float(-log_softmax(outputs, axis=1)[np.arange(len(y)), y].mean())
    if task == "binary":
        return float(np.mean(np.logaddexp(0, outputs) - y * outputs))
    return float(np.mean(np.square(outputs - y)))


def fit_ica(
    x: Array, seed: int, iterations: int, sharpness: float = 1.0, dtype: torch.dtype = torch.float64
) -> tuple[Callable[[Array], Array], str | None]:
    """Fits FastICA. Returns the unmixing function, and a warning if it did not converge.

    `sharpness` is a in log cosh(a y). Directions in which x is constant to single precision cannot
    be whitened and are left out. The iterations are in `dtype`; single precision takes a quarter of
    the time.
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
    """Fits a linear or logistic regression of y on x. Returns a function to outputs or logits."""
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
