"""What is known of each run while a study goes on."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from study.core.events import Metrics
from study.core.records import Status


@dataclass(frozen=True)
class StudyProgress:
    """Of the runs being trained: the estimated share of the work done, and how many have ended."""

    fraction: float
    ended: dict[Status, int]


class Board:
    """By run id.

    Attributes:
        ended: The status, and the metrics by selection rule.
        active: The runs that are training or waiting to.
        curves: The metrics by step, of the runs that a pruner may judge.
    """

    def __init__(
        self,
        ended: Mapping[str, tuple[Status, Mapping[str, Metrics]]],
        stored_curve: Callable[[str, str], dict[int, float]],
    ) -> None:
        self.ended = dict(ended)
        self.active: set[str] = set()
        self.curves: dict[str, dict[int, Metrics]] = defaultdict(dict)
        self._stored_curve = stored_curve
        self._counts: Counter[Status] = Counter()
        self._done: dict[str, float] = {}
        self._work = 0.0

    def status(self, run_id: str) -> Status:
        return self.ended[run_id][0] if run_id in self.ended else Status.MISSING

    def end(self, run_id: str, status: Status, selected: Mapping[str, Metrics]) -> None:
        self.ended[run_id] = (status, selected)
        self.active.discard(run_id)
        self._counts[status] += 1

    def curve(self, run_id: str, metric: str) -> dict[int, float]:
        if run_id not in self.curves:
            return self._stored_curve(run_id, metric)
        return {step: each[metric] for step, each in self.curves[run_id].items() if metric in each}

    def advance(self, run_id: str, work: float) -> None:
        """Notes that `work` of the run has been done."""
        self._work += work - self._done.get(run_id, 0)
        self._done[run_id] = work

    def progress(self, total: float) -> StudyProgress:
        return StudyProgress(min(1.0, self._work / max(total, 1)), dict(self._counts))
