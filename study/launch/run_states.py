"""The status and metrics of each run while a study trains."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from study.core.events import Metrics, Outcome
from study.core.records import Status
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
        curves: The metrics by step of the runs trained since this start, if a pruner needs them.
    """

    def __init__(
        self, stored: Results, stored_curve: Callable[[str, str], dict[int, float]]
    ) -> None:
        self.results: dict[str, RunResult] = dict(stored)
        self.active: set[str] = set()
        self.curves: dict[str, dict[int, Metrics]] = defaultdict(dict)
        self._stored_curve = stored_curve

    def activate(self, run_id: str) -> None:
        """Notes that a run is queued. If it had been pruned, it no longer counts as ended."""
        self.results.pop(run_id, None)
        self.active.add(run_id)

    def end(self, run_id: str, outcome: Outcome) -> None:
        self.results[run_id] = _Result(outcome.status, outcome.selected)
        self.active.discard(run_id)

    def curve(self, run_id: str, metric: str) -> dict[int, float]:
        """A run's values of one metric by step, from memory or else from the store."""
        if run_id not in self.curves:
            return self._stored_curve(run_id, metric)
        curve = self.curves[run_id]
        return {step: metrics[metric] for step, metrics in curve.items() if metric in metrics}
