"""Fills a real MLflow store without Ray: with made-up outcomes, or by training in this process."""

import traceback

from study.core.events import Checkpoint, Failure, Outcome
from study.core.records import Status
from study.core.snapshots import Snapshots
from study.launch.scheduler import Scheduler
from study.planning.plan import make_plan
from study.planning.stacks import Allocation
from study.store.recorder import recording
from study.training.engine import Job, Limits, train_stack


def planned(folder, text, *overrides):
    (folder / "s.yaml").write_text(text, encoding="utf-8")
    return make_plan(folder / "s.yaml", overrides)


def finished(accuracy, oracle=None, position=0):
    """The events of a run with two checkpoints."""
    last = {"target_accuracy": accuracy, "step": 20.0}
    best = {"target_accuracy": oracle or accuracy, "step": 10.0}
    return [
        Checkpoint(position, 10, best),
        Checkpoint(position, 20, last),
        Outcome(position, Status.FINISHED, {"last": last, "oracle": best}, {20: b"weights"}),
    ]


def record(recorder, run, events):
    recorder.start([run], "cpu")
    recorder.record([run], events)


def fill(workspace, plan, events_of):
    """Records each run of the plan with the events that `events_of(run)` makes up."""
    with recording(workspace, plan.spec.name) as recorder:
        recorder.set_manifest(plan.manifest)
        for planned_run in plan.runs:
            record(recorder, planned_run.run, events_of(planned_run.run))


def texts(table):
    return [[*row.stubs, *(entry.text for entry in row.entries)] for row in table.rows]


def run_here(plan, workspace, slots=1, retrain=False):
    """Follows the real scheduler with the real engine and store, a stack at a time, without Ray.

    Returns the scheduler, and each stack's size with the steps that it spanned.
    """
    trained = []
    with recording(workspace, plan.spec.name) as recorder:
        snapshots = Snapshots(workspace.folder(plan.spec.name), "cpu")
        scheduler = Scheduler(plan, Allocation(1, 0, slots), recorder, snapshots, retrain=retrain)
        while stack := scheduler.next_stack():
            jobs = [_job(run, snapshots) for run in stack.runs]
            start, limits = (
                snapshots.step(stack.runs[0].run.id),
                Limits(stack.until, scheduler.budget.seconds_left),
            )
            try:
                events = list(train_stack(stack.runs[0].configuration.method, jobs, limits=limits))
            except Exception:
                events = [Failure(traceback.format_exc())]
            steps = [event.step for event in events if isinstance(event, Checkpoint)]
            trained.append((len(jobs), max(steps, default=start) - start))
            scheduler.handle_events(stack, events, "cpu")
            scheduler.close_stack(stack)
        assert scheduler.finished
    return scheduler, trained


def _job(planned, snapshots):
    run, data = planned.run, planned.configuration.data
    built = data.settings.build(data.gathered(use_gpu=False), run.seed)
    return Job(run.method.settings, built, run.seed, snapshots.load(run.id))
