"""Follows one run through its checkpoints: which restart leads, and what each rule picks."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from safetensors.torch import save
from torch import Tensor

from study.core.events import Metrics, Outcome
from study.core.records import FORMAT, Status
from study.core.selection import LAST, RULES, Rule
from study.core.settings import Settings, TrainingSettings, restarts_of
from study.metrics.identifiability import agreement
from study.training.evaluation import Evaluation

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

    def __init__(self, run: int, settings: Settings, first_member: int, ranks: bool) -> None:
        self.run = run
        self.members = range(first_member, first_member + restarts_of(settings))
        restart_by = settings.restart_by if isinstance(settings, TrainingSettings) else LAST
        self._restart_rule = _RESTART_RULES[restart_by]
        self._ranks = ranks
        self._picks: dict[str, _Pick] = {}
        self._lost = 0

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
        if len(alive) > 1:
            scores = agreement([each.identified for each in alive.values()], ranks=self._ranks)
            for member, score in zip(alive, scores, strict=True):
                known[member]["agreement"] = float(score)

        # Label-free choices are made on `known`, which holds no score that reads the truth.
        leader = max(alive, key=lambda member: self._restart_rule.merit(known[member]) or 0.0)
        metrics, weights = known[leader] | alive[leader].truth, weights_of(leader)
        for name, rule in RULES.items():
            if not rule.reads_truth:
                self._offer(name, rule.merit(known[leader]), metrics, alive[leader], weights)
                continue
            for member, each in alive.items():
                for truth in (each.truth, each.oracle_truth):
                    self._offer(name, rule.merit(truth), known[member] | truth, each, None)
        return metrics

    def outcome(self) -> Outcome:
        stored = {
            int(pick.metrics["step"]): pick.weights
            for pick in self._picks.values()
            if pick.weights is not None
        }
        notes = [pick.warning for pick in self._picks.values() if pick.weights and pick.warning]
        if self._lost:
            notes.append(f"{self._lost} of {len(self.members)} restarts diverged.")
        return Outcome(
            self.run,
            Status.FINISHED,
            selected={name: pick.metrics for name, pick in self._picks.items()},
            weights={step: save(each, {"format": str(FORMAT)}) for step, each in stored.items()},
            note=" ".join(dict.fromkeys(notes)),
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
