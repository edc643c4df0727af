"""Computes the scores that use target labels or true latents."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from study.core.data import Array, Dataset
from study.core.events import Metrics
from study.metrics import prediction
from study.metrics.identifiability import TrueLatents
from study.metrics.label_scores import label_scores
from study.nn.chunks import in_chunks
from study.training.evaluation.label_free_scores import (
    metrics_by_run,
    stacked_labels,
    stacked_spreads,
)
from study.training.evaluation.outputs import Outputs, take_members

_SCORES_OF_ALL_ROWS = {
    "classes": ("label_accuracy", prediction.accuracy),
    "binary": ("label_accuracy", prediction.label_accuracy),
    "regression": ("label_r2", prediction.label_r2),
}


class TruthScorer:
    """Scores runs on the test rows of data sets whose true latents have the same sizes.

    In each method, `data_index` (runs,) gives the position of each run's data set.
    """

    def __init__(self, datasets: Sequence[Dataset], device: torch.device) -> None:
        self._shape = datasets[0].shape
        self._y = stacked_labels([data.test for data in datasets], device)
        self._spread = stacked_spreads(datasets, device)
        self._latents = None
        if latents := [data.latents for data in datasets if data.latents is not None]:
            z = torch.from_numpy(np.stack([truth.z for truth in latents])).to(device)
            *sizes, last = filter(None, self._shape.test)
            sizes.append(min(last, z.shape[1] - sum(sizes)))
            self._latents = TrueLatents(z, latents[0].n_s, sizes)
        self._levels: dict[tuple[int, int], dict[str, Array]] = {}

    def scores(self, test: Outputs, data_index: Tensor, changing: Tensor | None) -> list[Metrics]:
        """Returns each run's scores. `changing` (runs, k) lists the components treated as z_s."""
        scores = metrics_by_run(self._label_scores(test, data_index), len(data_index))
        truth = self._latents
        if truth is None:
            return scores
        if changing is None or not truth.n_s:
            return _merge_scores(scores, {"mcc": truth.mcc(test.latents, data_index)})
        return _merge_scores(scores, truth.partial_scores(test.latents, data_index, changing))

    def reference_levels(self, data: int, n: int, changing: int) -> Metrics:
        """Returns the ceiling and chance level of each score, for `n` estimated latents."""
        if self._latents is None:
            return {}
        if (key := (n, changing if self._latents.n_s else 0)) not in self._levels:
            self._levels[key] = self._latents.reference_levels(*key)
        return {name: float(values[data]) for name, values in self._levels[key].items()}

    def with_best_split(
        self, scores: Sequence[Metrics], test: Outputs, data_index: Tensor, changing: Tensor
    ) -> list[Metrics]:
        """Recomputes `scores` with the components that best match the true z_s as `changing`."""
        assert self._latents is not None
        best = self._latents.best_split(test.latents, data_index)
        same = np.sort(best) == np.sort(changing.cpu().numpy())
        oracle = list(scores)
        if runs := np.flatnonzero(~same.all(axis=1)).tolist():
            tensors = (test.latents, data_index, torch.from_numpy(best).to(changing.device))
            rescored = self._latents.partial_scores(*(take_members(part, runs) for part in tensors))
            for run, metrics in zip(
                runs, _merge_scores([scores[i] for i in runs], rescored), strict=True
            ):
                oracle[run] = metrics
        return oracle

    def _label_scores(self, test: Outputs, data_index: Tensor) -> dict[str, Tensor]:
        labels, shape, outputs = self._y, self._shape, test.predictions
        if outputs is None or labels is None:
            return {}
        scores = {}
        if shape.has_target:
            rows, spread = slice(sum(shape.test[:-1]), None), self._spread[data_index]
            values = label_scores(shape.task, outputs[:, rows], labels[:, rows][data_index], spread)
            scores = {f"target_{name}": value for name, value in values.items()}
        if shape.has_target and (shape.task == "classes" or shape.scaled_labels):
            return scores
        name, score = _SCORES_OF_ALL_ROWS[shape.task]
        return scores | {
            name: in_chunks(lambda part, index: score(part, labels[index]), outputs, data_index)
        }


def _merge_scores(scores: Sequence[Metrics], new_scores: Mapping[str, Array]) -> list[Metrics]:
    """Adds to each run's scores its entry of every array in `new_scores`."""
    return [
        metrics | {name: float(values[run]) for name, values in new_scores.items()}
        for run, metrics in enumerate(scores)
    ]
