"""Follows one run through its checkpoints: which restart leads, and what each rule picks."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from safetensors.torch import save
from torch import Tensor

from study.core.data import Dataset
from study.core.events import Metrics, Outcome
from study.core.predictions import Predicted, Predictions
from study.core.records import Status
from study.core.samples import Sample
from study.core.selection import LAST, RULES, Rule
from study.core.settings import Settings, TrainingSettings, restarts_of
from study.training.checkpoints.input_metadata import stored_inputs
from study.training.evaluation.evaluator import Evaluation

Weights = dict[str, Tensor]
_RESTART_RULES = {**RULES, "agreement": Rule(("agreement",), "the restart most like the others")}


@dataclass(frozen=True)
class _Pick:
    merit: float
    metrics: Metrics
    warning: str | None
    weights: Weights | None


class Ledger:
    """The record of the run at position `run`, whose restarts are the stack's `members`."""

    def __init__(self, run: int, settings: Settings, first_member: int, data: Dataset) -> None:
        self.run = run
        self.members = range(first_member, first_member + restarts_of(settings))
        restart_by = settings.restart_by if isinstance(settings, TrainingSettings) else LAST
        self._restart_rule = _RESTART_RULES[restart_by]
        self._data = data
        self._predicted: list[Predicted] = []
        self._picks: dict[str, _Pick] = {}
        self._lost = 0
        self._sample: Callable[[], Sample] | None = None
        self.curve: list[Metrics] = []

    def record(
        self,
        step: int,
        evaluations: Mapping[int, Evaluation],
        terms: Mapping[int, Metrics],
        weights_of: Callable[[int], Weights],
    ) -> Metrics | None:
        """The leading restart's metrics at this checkpoint, or None if every restart diverged."""
        alive = {member: evaluations[member] for member in self.members if member in evaluations}
        if not alive:
            return None
        self._lost = len(self.members) - len(alive)
        known = {m: terms[m] | each.held_out | {"step": float(step)} for m, each in alive.items()}
        if len(self.members) > 1:
            for member in alive:
                known[member]["restart"] = member - self.members.start

        # Label-free choices are made on `known`, which holds no score that reads the truth.
        leader = max(alive, key=lambda member: self._restart_rule.merit(known[member]) or 0.0)
        metrics, weights = known[leader] | alive[leader].truth, weights_of(leader)
        if (predicted := alive[leader].predicted) is not None:
            self._predicted.append(Predicted(metrics=metrics, classes=predicted.tolist()))
        for name, rule in RULES.items():
            if not rule.reads_truth:
                self._offer(name, rule.merit(known[leader]), metrics, alive[leader], weights)
                continue
            for member, each in alive.items():
                for truth in (each.truth, each.oracle_truth):
                    self._offer(name, rule.merit(truth), known[member] | truth, each, None)
        self.curve.append(metrics)
        self._sample = alive[leader].sample
        return metrics

    def state(self) -> tuple[dict[str, Any], dict[str, Weights]]:
        """What has been recorded, as JSON values, and the picked weights by step."""
        values = {
            "picks": {
                name: vars(pick) | {"weights": bool(pick.weights)}
                for name, pick in self._picks.items()
            },
            "predicted": [each.model_dump() for each in self._predicted],
            "curve": self.curve,
        }
        return values, {str(step): each for step, each in self._stored().items()}

    def restore(self, values: dict[str, Any], weights: Mapping[str, Weights]) -> None:
        self.curve = values["curve"]
        self._predicted = [Predicted(**each) for each in values["predicted"]]
        for name, pick in values["picks"].items():
            stored = weights[str(int(pick["metrics"]["step"]))] if pick["weights"] else None
            self._picks[name] = _Pick(**pick | {"weights": stored})

    def _stored(self) -> dict[int, Weights]:
        picks = self._picks.values()
        return {int(pick.metrics["step"]): pick.weights for pick in picks if pick.weights}

    def outcome(self) -> Outcome:
        stored = self._stored()
        notes = [pick.warning for pick in self._picks.values() if pick.weights and pick.warning]
        if self._lost:
            notes.append(f"{self._lost} of {len(self.members)} restarts diverged.")
        tensors, about = stored_inputs(self._data)
        return Outcome(
            self.run,
            Status.FINISHED,
            selected={name: pick.metrics for name, pick in self._picks.items()},
            weights={step: save(each | tensors, about) for step, each in stored.items()},
            note=" ".join(dict.fromkeys(notes)),
            predictions=self._predictions() if self._predicted else None,
            sample=self._sample() if self._sample else None,
            curve=self.curve,
        )

    def _predictions(self) -> Predictions:
        return Predictions(
            names=list(self._data.classes),
            rows=list(map(str, self._data.target_rows)),
            target=hashlib.sha256(self._data.test.x.tobytes()).hexdigest()[:16],
            checkpoints=self._predicted,
        )

    def _offer(
        self,
        rule: str,
        merit: float | None,
        metrics: Metrics,
        evaluation: Evaluation,
        weights: Weights | None,
    ) -> None:
        """Of equally good checkpoints, the later one is kept."""
        if merit is not None and (rule not in self._picks or merit >= self._picks[rule].merit):
            self._picks[rule] = _Pick(merit, metrics, evaluation.warning, weights)
