"""Packs the runs that wait for training into stacks."""

import math
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from study.core.snapshots import Snapshots
from study.planning.configurations import PlannedRun
from study.planning.stacks import Allocation, pack


class TrainingRequest(NamedTuple):
    """A run to be trained, and the step at which it pauses for a pruner."""

    planned: PlannedRun
    until: float = math.inf


@dataclass
class ScheduledStack:
    """Runs that train together, up to the step `until`.

    Attributes:
        is_retry: Whether the runs come from a stack that failed. They are then not packed again.
        training: The positions of the runs that have neither ended nor paused.
    """

    runs: list[PlannedRun]
    until: float = math.inf
    is_retry: bool = False
    training: set[int] = field(default_factory=set)


class StackQueue:
    """The stacks that wait for a slot. The runs of a stack start and stop at the same steps."""

    def __init__(self, snapshots: Snapshots) -> None:
        self._snapshots = snapshots
        self.stacks: deque[ScheduledStack] = deque()

    def add(self, requests: Sequence[TrainingRequest], free: Allocation) -> None:
        """Packs the requests, and the runs that wait already, for the slots that are `free`."""
        waiting = [
            TrainingRequest(planned, stack.until)
            for stack in self.stacks
            if not stack.is_retry
            for planned in stack.runs
        ]
        by_steps = defaultdict(list)
        for planned, until in [*waiting, *requests]:
            by_steps[self._snapshots.start(planned.run.id), until].append(planned)
        packed = [
            ScheduledStack(stack, until)
            for (_, until), runs in by_steps.items()
            for stack in pack(runs, free)
        ]
        self.stacks = deque([*(stack for stack in self.stacks if stack.is_retry), *packed])

    def add_retry(self, runs: Sequence[PlannedRun], until: float) -> None:
        """Puts runs of a failed stack at the front, split by the step that they resume from."""
        by_start = defaultdict(list)
        for planned in runs:
            by_start[self._snapshots.start(planned.run.id)].append(planned)
        self.stacks.extendleft(ScheduledStack(stack, until, True) for stack in by_start.values())

    def pop(self) -> ScheduledStack:
        """Removes the first stack, and marks all its runs as training."""
        stack = self.stacks.popleft()
        return replace(stack, training=set(range(len(stack.runs))))
