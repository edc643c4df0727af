"""Loss terms. Each returns one value per run and row: (runs, rows)."""

from torch import Tensor
from torch.nn import functional as F

from study.core.data import Task


def prediction_loss(outputs: Tensor, y: Tensor, task: Task) -> Tensor:
    """Cross-entropy over classes, or the mean over tasks of the squared or the logistic loss."""
    if task == "classes":
        return F.cross_entropy(outputs.mT, y, reduction="none")
    if task == "binary":
        return F.binary_cross_entropy_with_logits(outputs, y, reduction="none").mean(2)
    return (outputs - y).square().mean(2)


def entropy(logits: Tensor) -> Tensor:
    """−Σ p log p, in nats."""
    log_p = logits.mT.log_softmax(1)
    return -(log_p.exp() * log_p).sum(1)


def reconstruction(x: Tensor, x_hat: Tensor) -> Tensor:
    """½ ‖x − x̂‖²."""
    return 0.5 * (x_hat - x).square().sum(2)
