"""Turns one member's outputs into metrics. Label-free scores are given no truth."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from study.core.data import UNKNOWN, Array, Dataset, Rows, Task
from study.core.events import Metrics
from study.metrics import identifiability, prediction, target
from study.metrics.correlation import match


@dataclass(frozen=True)
class Outputs:
    """One member's outputs on one split."""

    latents: Array
    predictions: Array | None
    elbo: Array | None = None

    @property
    def finite(self) -> bool:
        parts = (self.latents, self.predictions, self.elbo)
        return all(np.isfinite(part).all() for part in parts if part is not None)


def held_out_scores(outputs: Outputs, rows: Rows, task: Task) -> Metrics:
    """What selection may use. Without predictions, `validation_loss` is minus the ELBO."""
    scores = {}
    if outputs.elbo is not None:
        scores["elbo"] = float(outputs.elbo.mean(dtype=np.float64))
        scores["validation_loss"] = -scores["elbo"]
    if outputs.predictions is not None and rows.y is not None:
        scores["validation_loss"] = prediction.mean_loss(outputs.predictions, rows.y, task)
        if task == "classes":
            scores["source_accuracy"] = prediction.accuracy(outputs.predictions, rows.y)
    return scores


def target_scores(logits: Array, source_labels: Array, neighbours: Array | None) -> Metrics:
    """What selection may use of the predictions on the target."""
    p = softmax(logits.astype(np.float64), axis=1)
    scores = {
        "information": target.information(p),
        "nuclear_norm": target.nuclear_norm(p),
        "variety": target.variety(p, source_labels),
    }
    return scores | ({} if neighbours is None else {"smoothness": target.smoothness(p, neighbours)})


def truth_scores(outputs: Outputs, data: Dataset, changing: Array | None) -> Metrics:
    """What reads target labels or true latents. `changing` lists the components taken as z_s."""
    scores = {}
    predictions, y = outputs.predictions, data.test.y
    if predictions is not None and y is not None:
        if data.task == "regression":
            scores["label_r2"] = prediction.label_r2(predictions, y)
        elif data.task == "binary":
            scores["label_accuracy"] = prediction.label_accuracy(predictions, y)
        elif data.has_target:
            scored = (data.test.domain == data.shape.sources) & (y != UNKNOWN)
            scores["target_accuracy"] = prediction.accuracy(predictions[scored], y[scored])
    if data.latents is None:
        return scores
    if changing is None or not data.latents.n_s:
        return scores | {"mcc": match(data.latents.z, outputs.latents, ranks=False).mcc}
    domain = data.test.domain
    return scores | identifiability.partial_scores(data.latents, outputs.latents, changing, domain)
