"""Decides how the runs of a failed stack are tried again."""

from collections import Counter
from collections.abc import Callable

from study.core.events import Failure
from study.planning.configurations import PlannedRun

_PARTS_AFTER_STALL = 8
"""Each stall costs minutes, so the run at fault is found in fewer rounds than by halving."""


class RetryPolicy:
    """Splits a stack that fails, which finds the run at fault, or the size that fits in memory.

    A worker that is lost once was probably pre-empted, so its stack stays whole. A single run is
    tried again at most `retries` times after a lost worker, and once after a stall. These are
    counted from the run's last snapshot, so a long run may be pre-empted any number of times.
    """

    def __init__(self, retries: int, saved_step: Callable[[str], int]) -> None:
        self._retries = retries
        self._saved_step = saved_step
        self._losses: Counter[tuple[str, int]] = Counter()
        self._stalls: Counter[tuple[str, int]] = Counter()

    def retry(self, runs: list[PlannedRun], failure: Failure) -> list[list[PlannedRun]]:
        """The stacks in which to train the runs again. If there are none, the runs have failed."""
        places = [(planned.run.id, self._saved_step(planned.run.id)) for planned in runs]
        if failure.stalled:
            self._stalls.update(places)
            if len(runs) > 1:
                return _split(runs, _PARTS_AFTER_STALL)
            return [runs] if self._stalls[places[0]] <= min(1, self._retries) else []
        if failure.lost:
            self._losses.update(places)
        losses = self._losses[places[0]]
        if len(runs) > 1 and not (failure.lost and losses == 1):
            for place in places:
                self._losses[place] = min(losses, 1)
            return _split(runs, 2)
        return [runs] if failure.lost and losses <= self._retries else []


def _split(runs: list[PlannedRun], parts: int) -> list[list[PlannedRun]]:
    parts = min(parts, len(runs))
    return [runs[len(runs) * i // parts : len(runs) * (i + 1) // parts] for i in range(parts)]
