"""Fits an estimator to a run's rows, and turns its predictions into logits."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from study.core.data import Array, Dataset
from study.core.seeds import generator
from study.methods.estimator import Estimator, type_of
from study.methods.script import OnRows
from study.nn.domains import Domains
from study.training.job import Job

_LEAST_LOGIT = float(np.log(np.finfo(np.float64).eps))
"""That of a class with the probability 0, as in scikit-learn's `log_loss`."""
_LEAD = 1e-3


def fitted(method: type[Estimator], job: Job) -> tuple[OnRows | None, OnRows | None]:
    """Returns the fitted estimator's function to outputs, or else its function to latents."""
    from sklearn import config_context

    data, estimator = job.data, method.make(job.settings, job.data.task, job.seed)
    kind = type_of(estimator)
    routing = config_context(enable_metadata_routing=method.adapts)
    if kind in ("classifier", "regressor") and data.task != "classes" and data.outputs > 1:
        estimator = _for_several_tasks(estimator, kind)
    x, y, domains = _rows(data, job.seed, method.adapts)
    with routing:
        estimator.fit(x, y, **({"sample_domain": domains} if method.adapts else {}))

    def outputs(rows: Tensor, of_rows: Domains) -> Tensor:
        x = rows.double().numpy()
        given: dict[str, Any] = {}
        if method.adapts:
            given = {"sample_domain": _domain_numbers(of_rows.index.numpy(), data)}
            given |= {"allow_source": True} if hasattr(estimator, "steps") else {}
        with config_context(enable_metadata_routing=method.adapts):
            if kind == "classifier":
                return torch.tensor(_class_outputs(estimator, x, given, data))
            values = (estimator.predict if kind == "regressor" else estimator.transform)(x, **given)
        return torch.tensor(np.asarray(values, np.float64).reshape(len(x), -1))

    return (outputs, None) if kind in ("classifier", "regressor") else (None, outputs)


def _rows(data: Dataset, seed: int, with_target: bool) -> tuple[Array, Array | None, Array]:
    """The training rows in random order. The target's labels are skada's marks for none."""
    train = data.train.first(data.shape.domains if with_target else data.shape.sources)
    order, y = generator(seed, "order of rows").permutation(len(train.x)), train.y
    if y is not None:
        y = y.astype(np.float64 if data.task == "regression" else np.int64)
        y = y[:, 0] if y.ndim == 2 and y.shape[1] == 1 else y
        masked = np.full((len(order) - len(y), *y.shape[1:]), -1 if y.dtype == np.int64 else np.nan)
        y = np.concatenate([y, masked.astype(y.dtype)])[order]
    return train.x[order].astype(np.float64), y, _domain_numbers(train.domain, data)[order]


def _domain_numbers(domains: Array, data: Dataset) -> Array:
    """skada counts the sources from 1, and gives a target a negative number."""
    return np.where(domains < data.shape.sources, domains + 1, -domains - 1)


def _for_several_tasks(estimator: Any, kind: str) -> Any:
    from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor
    from sklearn.utils import get_tags

    if kind == "classifier":
        return MultiOutputClassifier(estimator)
    is_able = get_tags(estimator).target_tags.multi_output
    return estimator if is_able else MultiOutputRegressor(estimator)


def _class_outputs(estimator: Any, x: Array, given: dict[str, Any], data: Dataset) -> Array:
    if data.task == "classes":
        known = np.unique(data.train.y if data.train.y is not None else [])
        return _logits(estimator, x, given, known, data.outputs)
    y = np.asarray(data.train.y)
    tasks = estimator.estimators_ if data.outputs > 1 else [estimator]
    logits = (_logits(own, x, given, np.unique(y[:, i]), 2) for i, own in enumerate(tasks))
    return np.hstack([np.diff(pair) for pair in logits])


def _logits(estimator: Any, x: Array, given: dict[str, Any], known: Array, classes: int) -> Array:
    """Logits (rows, classes), of which the largest is always that of the estimator's `predict`.

    `known` has the classes that its training rows have.
    """
    predicted = np.asarray(estimator.predict(x, **given)).astype(int)
    scores = (predicted[:, None] == known).astype(np.float64)
    if hasattr(estimator, "predict_proba"):
        scores = np.log(np.maximum(estimator.predict_proba(x, **given), np.exp(_LEAST_LOGIT)))
    elif hasattr(estimator, "decision_function"):
        scores = np.asarray(estimator.decision_function(x, **given))
        scores = np.c_[-scores, scores] / 2 if scores.ndim == 1 else scores
    logits = np.full((len(x), classes), _LEAST_LOGIT + min(0, scores.min()))
    if scores.shape[1] != len(known):  # It has dropped a class, or scores pairs of classes.
        scores = (predicted[:, None] == known).astype(np.float64)
    logits[:, known.astype(int)] = scores
    chosen = np.arange(len(x)), predicted
    own, logits[chosen] = logits[chosen], -np.inf
    logits[chosen] = np.where(own > logits.max(1), own, logits.max(1) + _LEAD)
    return logits
