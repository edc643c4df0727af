"""The scores of predicted labels that a report can show. They equal scikit-learn's.

Each function takes a model's outputs (runs, rows, outputs) and the labels, of which it skips the
missing ones. It returns (runs, scores), with NaN for a score that is not defined.
"""

import math

import torch
from torch import Tensor

from study.core.data import UNKNOWN, UNSEEN, Task
from study.metrics.ranks import mean_ranks
from study.nn.chunks import in_chunks

CLASS_SCORES = ("accuracy", "balanced_accuracy", "macro_f1", "auroc", "log_loss", "ece")
REGRESSION_SCORES = ("r2", "mae", "rmse")
_BINS = 15
_LARGEST_LOSS = -math.log(torch.finfo(torch.float64).eps)
_VALUES_AT_ONCE = 2**22


def label_scores(
    task: Task, outputs: Tensor, y: Tensor, spread: Tensor | None = None
) -> dict[str, Tensor]:
    """Return each of the task's scores (runs,). `spread` (runs, tasks) undoes a standardisation."""
    if task == "regression":
        units = outputs.new_ones(len(outputs), 1) if spread is None else spread
        values = in_chunks(regression_scores, outputs, y, units)
        return dict(zip(REGRESSION_SCORES, values.unbind(1), strict=True))
    values = in_chunks(class_scores if task == "classes" else binary_scores, outputs, y)
    return dict(zip(CLASS_SCORES, values.unbind(1), strict=True))


def class_scores(logits: Tensor, y: Tensor) -> Tensor:
    """Return `CLASS_SCORES`. A class beyond the logits has the probability 0.

    Balanced accuracy and AUROC, which is one against the rest, are means over the classes that the
    rows have. Macro-F1 also counts those that are only predicted. The calibration error compares
    confidence and accuracy in 15 bins of equal width.
    """
    classes, known = logits.shape[2], y != UNKNOWN
    y = torch.where(y == UNSEEN, classes, y).clamp(min=0)
    weight, width = known.double(), max(classes, int(y.max()) + 1)
    rows, (top, predicted) = weight.sum(1), logits.max(2)
    correct = weight * (predicted == y)
    support, hits = _totals(y, weight, width), _totals(y, correct, width)
    guesses = _totals(predicted, weight, width)
    recall, f1 = (hits / support).nanmean(1), (2 * hits / (support + guesses)).nanmean(1)

    blocks = logits.split(max(1, _VALUES_AT_ONCE // classes), dim=1)
    normaliser = torch.cat([block.double().logsumexp(2) for block in blocks], dim=1)
    losses = normaliser - logits.gather(2, y.clamp(max=classes - 1)[..., None])[..., 0]
    losses = torch.where(y < classes, losses.clamp(max=_LARGEST_LOSS), _LARGEST_LOSS)
    confidence = (top - normaliser).exp()
    bins = ((confidence * _BINS).ceil().long() - 1).clamp(0, _BINS - 1)
    gaps = _totals(bins, weight * confidence - correct, _BINS).abs().sum(1)

    auroc = _auroc(logits, normaliser, y, known, support)
    means = [total / rows for total in (correct.sum(1), (weight * losses).sum(1), gaps)]
    return torch.stack([means[0], recall, f1, auroc, *means[1:]], dim=1)


def binary_scores(logits: Tensor, y: Tensor) -> Tensor:
    """Return `CLASS_SCORES` for labels of 0 or 1 (runs, rows, tasks), averaged over the tasks."""
    runs, rows, tasks = logits.shape
    pairs = torch.stack([torch.zeros_like(logits.mT), logits.mT], dim=3).reshape(-1, rows, 2)
    labels = torch.where(y.isnan().any(2, keepdim=True), UNKNOWN, y > 0.5).mT.reshape(-1, rows)
    return class_scores(pairs, labels).view(runs, tasks, -1).nanmean(1)


def regression_scores(predicted: Tensor, y: Tensor, spread: Tensor) -> Tensor:
    """Return `REGRESSION_SCORES`, averaged over the tasks. Errors are multiplied by `spread`."""
    y = torch.where(y.isnan().any(2, keepdim=True), torch.nan, y.double())
    errors = predicted - y
    squares = errors.square().nanmean(1)
    variance = (y - y.nanmean(1, keepdim=True)).square().nanmean(1)
    r2 = 1 - torch.where(variance > 1e-24, squares / variance, squares.sign())
    return torch.stack([r2, spread * errors.abs().nanmean(1), spread * squares.sqrt()], 1).mean(2)


def _totals(index: Tensor, values: Tensor, size: int) -> Tensor:
    """Sum `values` (runs, rows) by `index`, into (runs, size)."""
    return values.new_zeros(len(values), size).scatter_add_(1, index, values)


def _auroc(logits: Tensor, normaliser: Tensor, y: Tensor, known: Tensor, support: Tensor) -> Tensor:
    """The area under each class's curve is the Mann-Whitney statistic of its probability."""
    classes, rows = logits.shape[2], support.sum(1, keepdim=True)
    # A class without a logit has the same probability in all rows, which then share one rank.
    rank_sums = support * (rows - 1) / 2
    size = max(1, _VALUES_AT_ONCE // logits.shape[1])
    for start in range(0, classes, size):
        block = torch.arange(start, min(start + size, classes), device=y.device)
        # Unlike probabilities, their logarithms stay apart near 0 and 1 in single precision.
        scores = (logits[..., start : start + size].mT - normaliser[:, None]).float()
        ranks = mean_ranks(scores.masked_fill_(~known[:, None], torch.inf).contiguous())
        rank_sums[:, block] = (ranks * ((y[:, None] == block[:, None]) & known[:, None])).sum(2)
    pairs = support * (rows - support)
    areas = (rank_sums - support * (support - 1) / 2) / pairs
    return torch.where(pairs > 0, areas, torch.nan).nanmean(1)
