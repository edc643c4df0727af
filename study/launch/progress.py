"""Sums the stacks' events into one picture of the study."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from study.core.events import Event, Outcome, Progress
from study.core.records import Status
from study.planning.plan import PlannedRun
from study.planning.stacks import work


@dataclass(frozen=True)
class StudyProgress:
    """Of the runs being trained: the estimated share of the work done, and how many have ended."""

    fraction: float
    ended: dict[Status, int]


class Tally:
    def __init__(
        self,
        stacks: Sequence[Sequence[PlannedRun]],
        on_progress: Callable[[StudyProgress], None] | None,
    ) -> None:
        total = sum(map(work, stacks))
        self._shares = [work(stack) / total for stack in stacks]
        self._left = [len(stack) for stack in stacks]
        self._done: dict[int, float] = {}
        self._ended: Counter[Status] = Counter()
        self._on_progress = on_progress

    def __call__(self, stack: int, events: Sequence[Event]) -> None:
        for event in events:
            if isinstance(event, Progress):
                self._done[stack] = event.fraction * self._shares[stack]
            elif isinstance(event, Outcome):
                self._ended[event.status] += 1
                self._left[stack] -= 1
        if not self._left[stack]:
            self._done[stack] = self._shares[stack]
        if self._on_progress:
            self._on_progress(StudyProgress(sum(self._done.values()), dict(self._ended)))
