"""Hands out the next stack to train, and handles what the stacks report. It does not use Ray."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from study.core.events import Checkpoint, Event, Failure, Notice, Outcome, Progress, Snapshot
from study.core.notices import warn_once
from study.core.outdated import usable_results
from study.core.records import Manifest, Status
from study.core.remaining import remaining
from study.core.snapshots import Snapshots
from study.core.trials import status_of
from study.launch.budget import TimeBudget
from study.launch.progress import ProgressMeter, StudyProgress
from study.launch.retries import RetryPolicy
from study.launch.run_states import RunStates
from study.launch.search.searches import Searches
from study.launch.stack_queue import ScheduledStack, StackQueue, TrainingRequest
from study.planning.configurations import PlannedRun
from study.planning.missing import missing_runs
from study.planning.outline import outline
from study.planning.plan import Plan
from study.planning.stacks import Allocation, work
from study.store.recorder import Recorder


class Scheduler:
    """Connects the queue, the searches, the retry policy, the time budget and the recorder.

    A back end calls `next_stack`, passes on the stack's events to `handle_events`, and then calls
    `close_stack`, until the scheduler is `finished`.

    Attributes:
        outline: What the study holds, and what was left to train at the start.
    """

    def __init__(
        self,
        plan: Plan,
        allocation: Allocation,
        recorder: Recorder,
        snapshots: Snapshots,
        on_progress: Callable[[StudyProgress], None] | None = None,
        retrain: bool = False,
    ) -> None:
        self.plan, self.allocation, self.snapshots = plan, allocation, snapshots
        self._recorder, self._on_progress = recorder, on_progress
        self.budget = TimeBudget(plan.spec.max_minutes)
        self.queue = StackQueue(snapshots)
        self._retries = RetryPolicy(plan.spec.retries)
        self._meter = ProgressMeter()
        self._states = RunStates(
            usable_results(recorder.writer.done, retrain), recorder.writer.curve
        )
        self._stacks_running = 0
        self._recorded_manifest: Manifest | None = None

        earlier = recorder.writer.manifest()
        manifest = plan.manifest.continuing(earlier)
        self._check_snapshots(retrain)
        self.searches = Searches(manifest, plan.spaces, self._states)
        unsuggested = remaining(manifest, self._states.results).unsuggested
        self._update(self._missing_runs())
        stacks = [stack.runs for stack in self.queue.stacks]
        self.outline = outline(plan, allocation, stacks, earlier, recorder.writer.done, retrain)
        self._meter.expect(
            self.outline.runs - self.outline.done,
            sum(map(work, stacks))
            + sum(unsuggested.get(space.id, 0) * space.first.cost.work for space in plan.spaces),
        )

    @property
    def finished(self) -> bool:
        """Whether no stack is training and none will start."""
        has_work = self.queue.stacks or self.searches.can_suggest
        return not self._stacks_running and (not has_work or self.budget.seconds_left <= 0)

    def resize(self, slots: int) -> None:
        """Sets the number of slots. If it has grown, the waiting runs are packed again."""
        has_grown = slots > self.allocation.slots
        self.allocation = replace(self.allocation, slots=slots)
        if has_grown:
            self._enqueue([])

    def next_stack(self, spare: int = 0) -> ScheduledStack | None:
        """The next stack, if a slot is free for it. `spare` stacks may wait beyond the slots."""
        if self._stacks_running >= self.allocation.slots + spare or self.budget.seconds_left <= 0:
            return None
        while not self.queue.stacks and self.searches.can_suggest:
            self.searches.suggest(self.allocation)
            self._update()
            self._start_next_round()
        if not self.queue.stacks:
            return None
        self._stacks_running += 1
        return self.queue.pop()

    def handle_events(
        self, stack: ScheduledStack, events: Sequence[Event], device: str = ""
    ) -> None:
        """Records what a stack reports, and updates the state of its runs."""
        runs = [planned.run for planned in stack.runs]
        self._recorder.start([runs[i] for i in sorted(stack.training)], device)
        self._recorder.record(runs, events)
        for event in events:
            if isinstance(event, Progress):
                for i in stack.training:
                    self._meter.advance(stack.runs[i], event.fraction)
            elif isinstance(event, Checkpoint) and self.plan.spec.search.pruner != "none":
                self._states.curves[runs[event.run].id][event.step] = event.metrics
            elif isinstance(event, Snapshot):
                self.snapshots.save(runs[event.run].id, event.content)
                if event.paused:
                    stack.training.remove(event.run)
                    self._states.active.remove(runs[event.run].id)
            elif isinstance(event, Outcome):
                stack.training.remove(event.run)
                self._end_run(stack.runs[event.run], event)
            elif isinstance(event, Failure) and stack.training:
                self._handle_failure(stack, event)
            elif isinstance(event, Notice):
                warn_once(event.text)
        if self._on_progress:
            self._on_progress(self._meter.progress())

    def close_stack(self, stack: ScheduledStack, error: str = "") -> None:
        """Frees the stack's slot. If runs were still training, its worker was lost with `error`."""
        if stack.training:
            self.handle_events(stack, [Failure(f"The worker was lost: {error}", lost=True)])
        self._stacks_running -= 1
        self._update()
        self._start_next_round()

    def _start_next_round(self) -> None:
        """Once a round of seeds has ended, queues more for the comparisons that are still open."""
        if not self.plan.manifest.max_seeds or self._states.active:
            return
        requests = self._missing_runs()
        self._meter.expect(len(requests), sum(work([request.planned]) for request in requests))
        self._update(requests)

    def _missing_runs(self) -> list[TrainingRequest]:
        """Leaves out runs that have failed since this start. The next start tries them again."""
        results = self._states.results
        return [
            TrainingRequest(planned)
            for planned in missing_runs(self.plan, self.searches.manifest, results)
            if status_of(results, planned.run.id) != Status.FAILED
        ]

    def _check_snapshots(self, retrain: bool) -> None:
        """Discards the snapshots of outdated code if `retrain` is set, and otherwise notes them."""
        writer = self._recorder.writer
        for run_id, record in writer.unfinished.items():
            if record.is_outdated and self.snapshots.step(run_id):
                if retrain:
                    self.snapshots.discard(run_id)
                else:
                    self._recorder.mixed_code.add(run_id)

    def _handle_failure(self, stack: ScheduledStack, failure: Failure) -> None:
        runs = [stack.runs[i] for i in sorted(stack.training)]
        stack.training.clear()
        retries = self._retries.retry(runs, failure)
        for retry in retries:
            self.queue.add_retry(retry, stack.until)
        if not retries:
            self._stop_runs(runs, Status.FAILED, failure.note)

    def _update(self, requests: Sequence[TrainingRequest] = ()) -> None:
        """Queues the requests and whatever the searches now need, and records the manifest."""
        for request in requests:
            self._states.activate(request.planned.run.id)
        requests = [*requests, *self.searches.review(self._prune_runs)]
        if (manifest := self.searches.manifest) is not self._recorded_manifest:
            self._recorder.set_manifest(manifest)
            self._recorded_manifest = manifest
        if requests:
            self._enqueue(requests)

    def _enqueue(self, requests: Sequence[TrainingRequest]) -> None:
        free_slots = max(1, self.allocation.slots - self._stacks_running)
        self.queue.add(requests, replace(self.allocation, slots=free_slots))

    def _prune_runs(self, runs: Sequence[PlannedRun]) -> None:
        self._stop_runs(runs, Status.PRUNED)

    def _stop_runs(self, runs: Sequence[PlannedRun], status: Status, note: str = "") -> None:
        outcomes = [Outcome(i, status, note=note) for i in range(len(runs))]
        self._recorder.record([planned.run for planned in runs], outcomes)
        for planned, outcome in zip(runs, outcomes, strict=True):
            self._end_run(planned, outcome)

    def _end_run(self, planned: PlannedRun, outcome: Outcome) -> None:
        self._states.end(planned.run.id, outcome)
        self._meter.end(planned, outcome.status)
        if outcome.status != Status.FAILED:
            self.snapshots.discard(planned.run.id)
