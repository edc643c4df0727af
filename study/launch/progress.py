"""Measures how far the training of a study has got."""

from collections import Counter
from dataclasses import dataclass

from study.core.records import Status
from study.planning.configurations import PlannedRun


@dataclass(frozen=True)
class StudyProgress:
    """Progress of a study: the fraction of work done, and a count of runs by final status."""

    fraction: float
    ended: dict[Status, int]


class ProgressMeter:
    """Adds up the work done on each run, in the units of `Cost.work`."""

    def __init__(self) -> None:
        self.total_work = 0.0
        self._work_done = 0.0
        self._work_by_run: dict[str, float] = {}
        self._ended: Counter[Status] = Counter()

    def advance(self, planned: PlannedRun, fraction: float) -> None:
        """Notes that this fraction of the run's steps is done."""
        work = fraction * planned.configuration.cost.work
        self._work_done += work - self._work_by_run.get(planned.run.id, 0)
        self._work_by_run[planned.run.id] = work

    def end(self, planned: PlannedRun, status: Status) -> None:
        self.advance(planned, 1)
        self._ended[status] += 1

    def progress(self) -> StudyProgress:
        return StudyProgress(min(1.0, self._work_done / max(self.total_work, 1)), dict(self._ended))
