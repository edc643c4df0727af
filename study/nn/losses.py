"""Loss terms. Each returns one value per run and row, (runs, rows), unless it says otherwise."""

import torch
from torch import Tensor
from torch.nn import functional as F

from study.core.data import Task

_NEIGHBOURS = 2


def prediction_loss(outputs: Tensor, y: Tensor, task: Task) -> Tensor:
    """Cross-entropy over classes, or the mean over tasks of the squared or the logistic loss."""
    if task == "classes":
        return F.cross_entropy(outputs.mT, y, reduction="none")
    if task == "binary":
        # PyTorch's own form goes through log1p, and takes three times as long on a CPU.
        size = outputs.abs()
        return (outputs * (0.5 - y) + 0.5 * size - size.sigmoid().log()).mean(2)
    return (outputs - y).square().mean(2)


def entropy(logits: Tensor) -> Tensor:
    """−Σ p log p, in nats."""
    log_p = logits.mT.log_softmax(1)
    return -(log_p.exp() * log_p).sum(1)


def disagreement(logits: Tensor, x: Tensor) -> Tensor:
    """The chance that a row and its nearest neighbours in the batch get different classes, less
    that chance for any two rows: (runs,). Neighbours are by the cosine of x."""
    p = logits.softmax(2)
    with torch.no_grad():
        unit = F.normalize(x - x.mean(1, keepdim=True), dim=2)
        nearest = (unit @ unit.mT).topk(min(_NEIGHBOURS + 1, x.shape[1]), dim=2).indices[..., 1:]
    same = p @ p.mT
    return same.mean((1, 2)) - same.gather(2, nearest).mean((1, 2))


def reconstruction(x: Tensor, x_hat: Tensor) -> Tensor:
    """½ ‖x − x̂‖²."""
    return 0.5 * (x_hat - x).square().sum(2)
