"""Scores of predicted labels.

Each takes a model's outputs (runs, rows, outputs) and the labels, and returns (runs,).
"""

import torch
from torch import Tensor

from study.core.data import UNKNOWN, Task
from study.metrics.regression import r2


def accuracy(logits: Tensor, y: Tensor) -> Tensor:
    """Return the fraction of labelled rows whose class y (runs, rows) has the highest logit."""
    return (logits.argmax(2) == y).sum(1).double() / (y != UNKNOWN).sum(1)


def label_accuracy(logits: Tensor, y: Tensor) -> Tensor:
    """Return the accuracy on binary tasks, averaged over the tasks."""
    return torch.where(y.isnan(), torch.nan, ((logits > 0) == (y > 0.5)).double()).nanmean((1, 2))


def label_r2(predicted: Tensor, y: Tensor) -> Tensor:
    """Return R² on regression tasks, averaged over the tasks."""
    return r2(y, predicted).mean(1)


def mean_loss(outputs: Tensor, y: Tensor, task: Task) -> Tensor:
    """Return the mean cross-entropy, logistic loss or squared error, depending on the task."""
    outputs = outputs.double()
    if task == "classes":
        return -outputs.mT.log_softmax(1).gather(1, y[:, None]).mean((1, 2))
    if task == "binary":
        softplus = outputs.clamp(min=0) - outputs.abs().sigmoid_().log_()
        return torch.addcmul(softplus, y, outputs, value=-1).mean((1, 2))
    return (outputs - y).square_().mean((1, 2))
