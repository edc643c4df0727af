"""Decides how the runs of a failed stack are tried again."""

from collections import Counter

from study.core.events import Failure
from study.planning.configurations import PlannedRun


class RetryPolicy:
    """Halves a stack that fails, which finds the run at fault, or the size that fits in memory.

    A worker that is lost once was probably pre-empted, so its stack stays whole. A single run is
    tried again only after a lost worker, and at most `retries` times.
    """

    def __init__(self, retries: int) -> None:
        self._retries = retries
        self._lost_workers: Counter[str] = Counter()

    def retry(self, runs: list[PlannedRun], failure: Failure) -> list[list[PlannedRun]]:
        """The stacks in which to train the runs again. If there are none, the runs have failed."""
        if failure.lost:
            self._lost_workers.update(planned.run.id for planned in runs)
        losses = self._lost_workers[runs[0].run.id]
        if len(runs) > 1 and not (failure.lost and losses == 1):
            for planned in runs:
                self._lost_workers[planned.run.id] = min(losses, 1)
            return [runs[: len(runs) // 2], runs[len(runs) // 2 :]]
        return [runs] if failure.lost and losses <= self._retries else []
