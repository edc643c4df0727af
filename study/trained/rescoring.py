"""Scores finished runs by a metric that they did not record: a user's, or a built-in one."""

import inspect
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.special import expit, softmax

from study.core.data import UNKNOWN, Array
from study.core.errors import InputError
from study.core.events import Metrics
from study.core.scores import ARROWS
from study.core.user_code.loader import LoadedCode
from study.core.user_code.versions import CodeFinder
from study.metrics.label_scores import label_scores
from study.planning.data_cells import DataCell
from study.planning.kinds import found_code
from study.store.reader import StoredStudy
from study.store.run_record import RunRecord
from study.trained.stored_predictions import StoredPredictions

_FROM_CLASSES = ("accuracy", "balanced_accuracy", "macro_f1")
_PROBABILITY_ARGUMENTS = ("y_score", "y_prob", "y_proba")
_TOLERANCE = 0.005
"""Another device may give a few close rows another class."""


@dataclass(frozen=True)
class Rescorer:
    """Computes the metric `name` for the selected checkpoint of one run at a time.

    Attributes:
        function: The user's function, or None for a built-in score.
    """

    name: str
    trust_code: bool
    function: LoadedCode | None = None
    data_cells: dict[str, DataCell] = field(default_factory=dict)

    def __call__(self, study: StoredStudy, record: RunRecord, metrics: Metrics) -> float | None:
        """Returns the score, or None for a run that has no predictions with labels to score."""
        rows, _, score = ("target", "", "") if self.function else self.name.partition("_")
        basis = next((k for k in ("accuracy", "r2") if f"{rows}_{k}" in metrics), None)
        if basis is None or record.is_foreign:
            return None
        run = StoredPredictions(
            study, record, metrics, self.data_cells, rows == "source", self.trust_code
        )
        scores = _built_in_scores(run, needs_outputs=score not in ("", *_FROM_CLASSES))
        if abs(scores[basis] - metrics[f"{rows}_{basis}"]) > _TOLERANCE * max(
            1, abs(scores[basis])
        ):
            raise InputError(
                f"The run {record.run_id} recorded a {rows}_{basis} of "
                f"{metrics[f'{rows}_{basis}']:.3f}, but its files and data now give "
                f"{scores[basis]:.3f}. Add --retrain to `study run`."
            )
        value = self._users_score(run) if self.function else scores.get(score, math.nan)
        return value if math.isfinite(value) else None

    def _users_score(self, run: StoredPredictions) -> float:
        assert self.function
        takes = list(inspect.signature(function := self.function.get()).parameters)
        wants_scores = len(takes) > 1 and takes[1] in _PROBABILITY_ARGUMENTS
        labels, predicted, known = _labels_and_predictions(run)
        options: dict[str, Any] = {}
        if wants_scores or "probabilities" in takes:
            if run.task == "regression":
                raise InputError(f"--metric {self.name} takes probabilities. Regression has none.")
            logits = run.outputs[known].astype(np.float64)
            p = softmax(logits, axis=1) if run.task == "classes" else expit(logits)
            if "probabilities" in takes:
                options["probabilities"] = p
            if wants_scores:
                predicted = _in_sorted_order(p, run) if run.task == "classes" else p
        if "classes" in takes and run.task == "classes":
            options["classes"] = _as_in_files(run.class_names)[: run.outputs.shape[1]]
        try:
            arguments = [labels] if takes[1:2] == ["probabilities"] else [labels, predicted]
            with self.function.running():
                return float(function(*arguments, **options))
        except Exception as error:  # The user's function can raise anything.
            problem = f"fails on the run {run.record.run_id}, or gives no single number"
            raise InputError(f"--metric {self.name} {problem}: {error!r}.") from error


def rescorer(metric: str, trust_code: bool) -> Rescorer:
    """Returns the scorer of a built-in score, of `file.py:function` or of `module:function`."""
    if ":" not in metric:
        return Rescorer(metric, trust_code)
    code = found_code(CodeFinder(), "--metric", metric, Path.cwd())
    is_higher = getattr(code.get(), "higher_is_better", None)
    arrow = "" if is_higher is None else f" {ARROWS[1 if is_higher else -1]}"
    where, _, name = str(code).rpartition(":")
    return Rescorer(f"{name} ({where}){arrow}", trust_code, code)


def _built_in_scores(run: StoredPredictions, needs_outputs: bool) -> dict[str, float]:
    """Without `needs_outputs`, only the scores of the predicted classes are meaningful."""
    labels = torch.tensor(run.labels)[None]
    if needs_outputs or run.task != "classes":
        outputs = torch.tensor(run.outputs)
    else:
        classes = torch.tensor(run.classes)[:, None]
        outputs = torch.zeros(len(classes), int(classes.max()) + 1).scatter_(1, classes, 1.0)
    return {name: float(x) for name, x in label_scores(run.task, outputs[None], labels).items()}


def _labels_and_predictions(run: StoredPredictions) -> tuple[Array, Array, Array]:
    """Returns both as the data's files have labels, and a mask of the rows that they are for."""
    if run.task == "classes":
        known = run.labels != UNKNOWN
        # The last name is for the class -1, with which a user's data marks an unseen one.
        names = _as_in_files(run.class_names + ["-1"] * bool((run.labels[known] < 0).any()))
        return names[run.labels[known]], names[run.classes[known]], known
    known = np.asarray(~np.isnan(run.labels).any(axis=1))
    labels, outputs = run.labels[known], run.outputs[known]
    if run.task == "binary":
        return labels.astype(int), (outputs > 0).astype(int), known
    return (
        (labels[:, 0], outputs[:, 0], known) if labels.shape[1] == 1 else (labels, outputs, known)
    )


def _as_in_files(names: list[str]) -> Array:
    are_numbers = all(name.removeprefix("-").isdecimal() for name in names)
    return np.array([int(name) for name in names] if are_numbers else names)


def _in_sorted_order(p: Array, run: StoredPredictions) -> Array:
    """Returns probabilities as scikit-learn takes them. Of two, that is the larger class's."""
    p = p[:, np.argsort(_as_in_files(run.class_names)[: p.shape[1]])]
    return p[:, 1] if p.shape[1] == 2 else p
