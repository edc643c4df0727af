"""Loss terms. Each returns one value per run and row, (runs, rows), unless it says otherwise."""

import torch
from torch import Tensor
from torch.nn import functional as F

from study.core.data import Task
from study.nn.kernels.losses import fused_posterior, fused_row_loss

_NEIGHBOURS = 2
_MOST_LOG_VARIANCE = 10.0


def prediction_loss(outputs: Tensor, y: Tensor, task: Task) -> Tensor:
    """Cross-entropy over classes, or the mean over tasks of the squared or the logistic loss."""
    if task == "classes":
        return F.cross_entropy(outputs.mT, y, reduction="none")
    plain = _logistic if task == "binary" else _squared_error
    scale = (1 if task == "binary" else 2) / outputs.shape[2]
    return (fused_row_loss((outputs, y), task == "binary", scale, plain) or plain(outputs, y))[0]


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


def half_square(x: Tensor, about: Tensor | None = None) -> Tensor:
    """½ ‖x − about‖², or ½ ‖x‖²."""
    inputs = (x,) if about is None else (x, about)
    return (fused_row_loss(inputs, False, 1.0, _half_square) or _half_square(*inputs))[0]


def posterior_draw(mean: Tensor, log_var: Tensor, noise: Tensor) -> tuple[Tensor, ...]:
    """z = mean + σ × noise, (runs, rows, n), and each row's E log q(z), less its constant."""
    inputs = (mean, log_var, noise)
    return fused_posterior(inputs, _MOST_LOG_VARIANCE, _posterior_draw) or _posterior_draw(*inputs)


def _logistic(outputs: Tensor, y: Tensor) -> tuple[Tensor]:
    return (F.binary_cross_entropy_with_logits(outputs, y, reduction="none").mean(2),)


def _squared_error(outputs: Tensor, y: Tensor) -> tuple[Tensor]:
    return ((outputs - y).square().mean(2),)


def _half_square(x: Tensor, about: Tensor | None = None) -> tuple[Tensor]:
    return (0.5 * (x if about is None else x - about).square().sum(2),)


def _posterior_draw(mean: Tensor, log_var: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    log_var = log_var.clamp(max=_MOST_LOG_VARIANCE)
    return mean + (0.5 * log_var).exp() * noise, -0.5 * (log_var + 1).sum(2)
