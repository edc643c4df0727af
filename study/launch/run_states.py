"""The status and metrics of each run while a study trains."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from study.core.events import Metrics, Outcome
from study.core.records import Status
from study.core.selection import RULES, merit, objective
from study.core.trials import Results, RunResult


@dataclass(frozen=True)
class _Result:
    """An outcome without its weights, which would otherwise stay in memory."""

    status: Status
    selected: Mapping[str, Metrics]


class RunStates:
    """What the driver knows about each run, by run id.

    Attributes:
        results: The runs that have ended, now or in an earlier start of the study.
        active: The runs that are training or queued.
    """

    def __init__(
        self, stored: Results, stored_curve: Callable[[str, str], dict[int, float]]
    ) -> None:
        self.results: dict[str, RunResult] = dict(stored)
        self.active: set[str] = set()
        self._scores: dict[str, dict[int, float]] = defaultdict(dict)
        self._stored, self._stored_curve = stored, stored_curve

    def activate(self, run_id: str) -> None:
        """Notes that a run is queued. If it had been pruned, it no longer counts as ended."""
        if self.results.pop(run_id, None):
            self._scores.pop(run_id, None)
        self.active.add(run_id)

    def end(self, run_id: str, outcome: Outcome) -> None:
        self.results[run_id] = _Result(outcome.status, outcome.selected)
        self.active.discard(run_id)

    def add_checkpoint(self, run_id: str, step: int, metrics: Metrics, rule: str) -> None:
        """Notes the search objective at one of a run's checkpoints, for a pruner."""
        self._scores[run_id][step] = merit(rule, metrics)

    def has_reached(self, run_id: str, step: float) -> bool:
        """Whether a run has ended, or has reported this step since the start."""
        return run_id in self.results or step in self._scores.get(run_id, ())

    def is_paused(self, run_id: str) -> bool:
        """Whether a run has reported a checkpoint since the start, and now waits to go on."""
        return run_id in self._scores and run_id not in self.results and run_id not in self.active

    def scores(self, run_id: str, rule: str) -> Mapping[int, float]:
        """A run's search objective by step, from memory or else from the store."""
        if run_id not in self._scores and run_id in self._stored and run_id in self.results:
            self._scores[run_id] = self._stored_scores(run_id, rule)
        return self._scores.get(run_id, {})

    def _stored_scores(self, run_id: str, select: str) -> dict[int, float]:
        """Tries each metric that the objective may use, as a pruned run does not list its own."""
        names = {name: 0.0 for rule in RULES.values() for name in rule.metrics}
        while name := (rule := objective(select, names)).metric(names):
            if curve := self._stored_curve(run_id, name):
                return {step: rule.sign * value for step, value in curve.items()}
            del names[name]
        return {}
