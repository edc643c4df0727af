"""Scores of predicted labels."""

import numpy as np
from scipy.special import log_softmax

from study.core.data import Array, Task
from study.metrics.regression import r2


def accuracy(logits: Array, y: Array) -> float:
    """The share of rows whose class has the highest logit."""
    return float(np.mean(logits.argmax(axis=1) == y))


def label_accuracy(logits: Array, y: Array) -> float:
    """The accuracy of binary tasks, averaged over the tasks."""
    return float(np.mean((logits > 0) == (y > 0.5)))


def label_r2(predicted: Array, y: Array) -> float:
    """R² of regression tasks, averaged over the tasks."""
    return float(r2(y.astype(np.float64), predicted.astype(np.float64)).mean())


def mean_loss(outputs: Array, y: Array, task: Task) -> float:
    """Cross-entropy, logistic loss or squared error, as the task has it."""
    outputs = outputs.astype(np.float64)
    if task == "classes":
        return float(-log_softmax(outputs, axis=1)[np.arange(len(y)), y].mean())
    if task == "binary":
        return float(np.mean(np.logaddexp(0, outputs) - y * outputs))
    return float(np.mean(np.square(outputs - y)))
