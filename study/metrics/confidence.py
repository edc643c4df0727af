"""Scores of how confident and how diverse the target's predictions are. They need no labels.

Each score takes probabilities p (runs, rows, classes), and returns (runs,).
"""

import math
from collections.abc import Iterable

import torch
from torch import Tensor


def information(p: Tensor) -> Tensor:
    """Return (H(mean p) − mean H(p)) / log(classes), high for confident, diverse predictions."""
    return (entropy(p.mean(1)) - entropy(p).mean(1)) / math.log(p.shape[2])


def nuclear_norm(p: Tensor) -> Tensor:
    """Return the sum of p's singular values, divided by its maximum (Cui et al., 2020)."""
    rows, classes = p.shape[1:]
    return _nuclear_norm(p.mT @ p if classes <= rows else p @ p.mT, rows, classes)


def _nuclear_norm(gram: Tensor, rows: int, classes: int) -> Tensor:
    # eigvalsh raises on NaN. Such a run gets its NaN back from the trace.
    squares = torch.linalg.eigvalsh(gram.nan_to_num()) + 0 * gram.diagonal(dim1=1, dim2=2)
    return squares.clamp(min=0).sqrt().sum(1) / math.sqrt(rows * min(rows, classes))


def variety(p: Tensor, source_counts: Tensor) -> Tensor:
    """Return the entropy of the predicted classes, divided by that of the sources' labels.

    It is 0 if all rows get the same class.

    `source_counts` (runs, classes) counts the source rows of each class.
    """
    return _variety(class_counts(p.argmax(2), p.shape[2]), source_counts)


def _variety(predicted: Tensor, source_counts: Tensor) -> Tensor:
    return entropy(predicted) / entropy(source_counts).clamp(min=1e-9)


def scores_in_blocks(
    blocks: Iterable[Tensor], source_counts: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the three scores above of a p that is too large to hold, from blocks of its rows."""
    totals: list[Tensor] = []
    for p in blocks:
        sums = [p.sum(1), entropy(p).sum(1), p.mT @ p, class_counts(p.argmax(2), p.shape[2])]
        totals = (
            [total + part for total, part in zip(totals, sums, strict=True)] if totals else sums
        )
    mass, entropies, gram, predicted = totals
    rows, classes = int(predicted[0].sum()), mass.shape[1]
    return (
        (entropy(mass) - entropies / rows) / math.log(classes),
        _nuclear_norm(gram, rows, classes),
        _variety(predicted, source_counts),
    )


def class_counts(labels: Tensor, classes: int) -> Tensor:
    """Count how often each class occurs in `labels` (runs, rows), as (runs, classes)."""
    return labels.new_zeros(len(labels), classes).scatter_add_(1, labels, torch.ones_like(labels))


def entropy(weights: Tensor) -> Tensor:
    """Return the entropy in nats of `weights` (..., classes), after normalising them to sum 1."""
    p = weights.double() / weights.sum(-1, keepdim=True)
    return -p.clamp(min=torch.finfo(p.dtype).tiny).log_().mul_(p).sum(-1)
