"""Label-free scores of how sure and how varied the predictions on a target are.

Each takes probabilities p (runs, rows, classes), and returns (runs,).
"""

import math

import torch
from torch import Tensor


def information(p: Tensor) -> Tensor:
    """H(mean p) − mean H(p), over log classes: high when confident and varied."""
    return (entropy(p.mean(1)) - entropy(p).mean(1)) / math.log(p.shape[2])


def nuclear_norm(p: Tensor) -> Tensor:
    """The sum of p's singular values, as a share of the most it can be (Cui et al., 2020)."""
    rows, classes = p.shape[1:]
    gram = p.mT @ p if classes <= rows else p @ p.mT
    # eigvalsh raises on NaN. Such a run gets its NaN back from the trace.
    squares = torch.linalg.eigvalsh(gram.nan_to_num()) + 0 * gram.diagonal(dim1=1, dim2=2)
    return squares.clamp(min=0).sqrt().sum(1) / math.sqrt(rows * min(rows, classes))


def variety(p: Tensor, source_counts: Tensor) -> Tensor:
    """The entropy of the predicted classes over that of the sources' labels. Collapse gives 0.

    `source_counts` (runs, classes) counts the source rows of each class.
    """
    predicted = class_counts(p.argmax(2), p.shape[2])
    return entropy(predicted) / entropy(source_counts).clamp(min=1e-9)


def class_counts(labels: Tensor, classes: int) -> Tensor:
    """How often each class occurs in `labels` (runs, rows): (runs, classes)."""
    return labels.new_zeros(len(labels), classes).scatter_add_(1, labels, torch.ones_like(labels))


def entropy(weights: Tensor) -> Tensor:
    """The entropy in nats of the distribution that is proportional to `weights` (..., classes)."""
    p = weights.double() / weights.sum(-1, keepdim=True)
    return -p.clamp(min=torch.finfo(p.dtype).tiny).log_().mul_(p).sum(-1)
