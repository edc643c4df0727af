"""Measures how far the training of a study has got."""

from collections import Counter
from dataclasses import dataclass

from study.core.records import Status
from study.planning.configurations import PlannedRun


@dataclass(frozen=True)
class StudyProgress:
    """Progress of a study: the fraction of work done, and a count of runs by final status.

    Attributes:
        runs: The number of runs to train since the start. It grows when seeds are added.
    """

    fraction: float
    ended: dict[Status, int]
    runs: int = 0


class ProgressMeter:
    """Adds up the work done on each run, in the units of `Cost.work`."""

    def __init__(self) -> None:
        self._runs = 0
        self._total_work = 0.0
        self._work_done = 0.0
        self._work_by_run: dict[str, float] = {}
        self._ended: Counter[Status] = Counter()

    def expect(self, runs: int, work: float) -> None:
        """Adds to what is to be trained."""
        self._runs += runs
        self._total_work += work

    def advance(self, planned: PlannedRun, fraction: float) -> None:
        """Notes that this fraction of the run's steps is done."""
        work = fraction * planned.configuration.cost.work
        self._work_done += work - self._work_by_run.get(planned.run.id, 0)
        self._work_by_run[planned.run.id] = work

    def end(self, planned: PlannedRun, status: Status) -> None:
        self.advance(planned, 1)
        self._ended[status] += 1

    def progress(self) -> StudyProgress:
        fraction = min(1.0, self._work_done / max(self._total_work, 1))
        return StudyProgress(fraction, dict(self._ended), self._runs)
