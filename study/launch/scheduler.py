"""Decides what trains next, and what becomes of a stack that fails. It knows nothing of Ray."""

import math
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from study.core.events import Checkpoint, Event, Failure, Notice, Outcome, Progress, Snapshot
from study.core.notices import warn_once
from study.core.records import Search, Status
from study.core.snapshots import Snapshots
from study.launch.run_states import Board, StudyProgress
from study.planning.configurations import PlannedRun
from study.planning.plan import Plan
from study.planning.stacks import Allocation, capacity, pack, work
from study.store.recorder import Recorder


@dataclass
class Assignment:
    """A stack, to be trained up to the step `until`.

    Attributes:
        open: The positions of the runs that have neither ended nor paused.
        may_merge: False for the half of a stack that failed.
    """

    runs: list[PlannedRun]
    until: float = math.inf
    may_merge: bool = True
    open: set[int] = field(default_factory=set)


class Schedule:
    def __init__(
        self,
        plan: Plan,
        allocation: Allocation,
        recorder: Recorder,
        snapshots: Snapshots,
        on_progress: Callable[[StudyProgress], None] | None = None,
    ) -> None:
        self.plan, self.allocation, self.snapshots = plan, allocation, snapshots
        self._recorder, self._on_progress = recorder, on_progress
        self._deadline = time.monotonic() + 60 * (plan.spec.max_minutes or math.inf)
        writer = recorder.writer
        ended = {run_id: (each.status, each.selected) for run_id, each in writer.ended.items()}
        self._board = Board(ended, writer.curve)
        self.queue: deque[Assignment] = deque()
        self._running = 0
        self._losses: Counter[str] = Counter()
        self.last_manifest = writer.manifest()
        self._earlier = self.last_manifest.searches if self.last_manifest else {}
        self._crowned: set[str] = set()
        self._published: dict[str, Search] | None = None
        self.searches = []
        if plan.spaces:
            from study.launch.search.cell_search import CellSearch

            spec = plan.spec
            for space in plan.spaces:
                earlier = self._earlier.get(space.id, Search())
                self.searches.append(
                    CellSearch(space, spec.search, spec.select, spec.seeds, earlier, self._board)
                )
        self._review(self._missing(plan.runs))
        seeds, final = len(plan.spec.seeds), plan.spec.search.final_seeds
        ahead = [
            (s.left * seeds + final * (s.space.id not in self._crowned), s.space.first.cost.work)
            for s in self.searches
        ]
        self.runs_left = sum(len(each.runs) for each in self.queue) + sum(n for n, _ in ahead)
        self._total = sum(work(each.runs) for each in self.queue) + sum(n * w for n, w in ahead)

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    @property
    def finished(self) -> bool:
        """Whether nothing runs and nothing more will."""
        waiting = self.queue or any(search.left for search in self.searches)
        return not self._running and (not waiting or self.seconds_left <= 0)

    def resize(self, slots: int) -> None:
        """With more slots than before, the waiting runs are packed anew."""
        grown, self.allocation = (
            slots > self.allocation.slots,
            replace(self.allocation, slots=slots),
        )
        if grown:
            self._enqueue([])

    def take(self, spare: int = 0) -> Assignment | None:
        """The next stack, if a slot is free for it. `spare` stacks may wait beyond the slots."""
        if self._running >= self.allocation.slots + spare or self.seconds_left <= 0:
            return None
        while not self.queue and (asking := [each for each in self.searches if each.left]):
            search = min(asking, key=lambda each: (each.in_flight, -each.left))
            most = capacity(search.space.first.cost, self.allocation) // len(self.plan.spec.seeds)
            search.ask(max(1, most), math.ceil(max(1, self.allocation.slots) / len(self.searches)))
            self._review()
        if not self.queue:
            return None
        self._running += 1
        taken = self.queue.popleft()
        return replace(taken, open=set(range(len(taken.runs))))

    def hear(self, stack: Assignment, events: Sequence[Event], device: str = "") -> None:
        runs = [each.run for each in stack.runs]
        self._recorder.start([runs[i] for i in sorted(stack.open)], device)
        self._recorder.record(runs, events)
        weight = stack.runs[0].configuration.cost.work
        for event in events:
            if isinstance(event, Progress):
                for i in stack.open:
                    self._board.advance(runs[i].id, event.fraction * weight)
            elif isinstance(event, Checkpoint) and self.plan.spec.search.pruner != "none":
                self._board.curves[runs[event.run].id][event.step] = event.metrics
            elif isinstance(event, Snapshot):
                self.snapshots.save(runs[event.run].id, event.content)
                if event.paused:
                    stack.open.remove(event.run)
                    self._board.active.remove(runs[event.run].id)
            elif isinstance(event, Outcome):
                stack.open.remove(event.run)
                self._end(stack.runs[event.run], event)
            elif isinstance(event, Failure):
                self._retry(stack, event)
            elif isinstance(event, Notice):
                warn_once(event.text)
        if self._on_progress:
            self._on_progress(self._board.progress(self._total))

    def close(self, stack: Assignment, lost: str = "") -> None:
        """The stack's trial has ended. `lost` says why, if it took runs with it."""
        if stack.open:
            self.hear(stack, [Failure(f"The worker was lost: {lost}", lost=True)])
        self._running -= 1
        self._review()

    def _retry(self, stack: Assignment, failure: Failure) -> None:
        """Halving finds the run at fault, and the size that fits in memory. A worker that is lost
        once was probably pre-empted, so its stack stays whole."""
        runs = [stack.runs[i] for i in sorted(stack.open)]
        stack.open.clear()
        if not runs:
            return
        self._losses.update(each.run.id for each in runs if failure.lost)
        losses = self._losses[runs[0].run.id]
        if len(runs) > 1 and not (failure.lost and losses == 1):
            parts = [runs[: len(runs) // 2], runs[len(runs) // 2 :]]
            for each in runs:
                self._losses[each.run.id] = min(losses, 1)
        elif failure.lost and losses <= self.plan.spec.retries:
            parts = [runs]
        else:
            self._stop(runs, Status.FAILED, failure.note)
            return
        for part in parts:
            by_start = defaultdict(list)
            for each in part:
                by_start[self.snapshots.start(each.run.id)].append(each)
            self.queue.extendleft(
                Assignment(each, stack.until, False) for each in by_start.values()
            )

    def _review(self, extra: Sequence[tuple[PlannedRun, float]] = ()) -> None:
        train = list(extra)
        self._board.active.update(run.run.id for run, _ in train)
        for search in self.searches:
            decisions = search.review()
            self._stop(decisions.prune, Status.PRUNED)
            if search.space.id not in self._crowned and (winner := search.winner()):
                self._crowned.add(search.space.id)
                place = search.space.axes | winner[1]
                runs = winner[0].runs(self.plan.manifest.final_seeds, search.space.label, place)
                decisions.train += self._missing(runs)
            self._board.active.update(run.run.id for run, _ in decisions.train)
            train += decisions.train
        searches = self._earlier | {each.space.id: each.record() for each in self.searches}
        if searches != self._published:
            self._recorder.set_manifest(
                self.plan.manifest.model_copy(update={"searches": searches})
            )
            self._published = searches
        if train:
            self._enqueue(train)

    def _missing(self, runs: Iterable[PlannedRun]) -> list[tuple[PlannedRun, float]]:
        board = self._board
        wanted = [
            r for r in runs if not (board.status(r.run.id).is_result or r.run.id in board.active)
        ]
        for each in wanted:
            board.ended.pop(each.run.id, None)
        return [(each, math.inf) for each in wanted]

    def _enqueue(self, runs: Sequence[tuple[PlannedRun, float]]) -> None:
        """Packs the runs together with those that are waiting, by the steps that they span."""
        waiting = [(run, each.until) for each in self.queue if each.may_merge for run in each.runs]
        spans = defaultdict(list)
        for run, until in [*waiting, *runs]:
            spans[self.snapshots.start(run.run.id), until].append(run)
        free = replace(self.allocation, slots=max(1, self.allocation.slots - self._running))
        stacks = [
            Assignment(each, until)
            for (_, until), span in spans.items()
            for each in pack(span, free)
        ]
        self.queue = deque([*(each for each in self.queue if not each.may_merge), *stacks])

    def _stop(self, runs: Sequence[PlannedRun], status: Status, note: str = "") -> None:
        outcomes = [Outcome(i, status, note=note) for i in range(len(runs))]
        self._recorder.record([each.run for each in runs], outcomes)
        for run, outcome in zip(runs, outcomes, strict=True):
            self._end(run, outcome)

    def _end(self, run: PlannedRun, outcome: Outcome) -> None:
        self._board.end(run.run.id, outcome.status, outcome.selected)
        self._board.advance(run.run.id, run.configuration.cost.work)
        if outcome.status != Status.FAILED:
            self.snapshots.discard(run.run.id)
