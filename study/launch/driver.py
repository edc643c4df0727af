"""Runs a planned study to its end, on this machine or on a cluster."""

import os
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from study.core.errors import InputError
from study.core.snapshots import Snapshots
from study.core.workspace import Workspace
from study.launch.background import import_report, meanwhile, open_store
from study.launch.ray_tune.environment import DRIVER, environment, interruptible
from study.launch.ray_tune.local import local_ray
from study.launch.run_states import StudyProgress
from study.planning.outline import Outline, outline
from study.planning.plan import Plan
from study.planning.stacks import allocate


def drive(
    plan: Plan,
    workspace: Workspace,
    address: str | None,
    figures: bool,
    on_start: Callable[[Outline], None] | None,
    on_progress: Callable[[StudyProgress], None] | None,
) -> None:
    """Ctrl-C and SIGTERM stop Ray, close the open MLflow runs and raise `KeyboardInterrupt`."""
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        raise InputError("This process already uses Ray. Call ray.shutdown() first.")
    # `ray job submit` names its cluster in this way.
    address = address or os.environ.get("RAY_ADDRESS", "local")
    with ExitStack() as exits, ExitStack() as session:
        exits.enter_context(interruptible())
        exits.enter_context(environment(DRIVER))
        slots, has_ray = None, True
        if address != "local":
            from study.launch.ray_tune import cluster

            allocation = session.enter_context(cluster.joined(address, plan))
            slots = partial(cluster.slots, allocation)
        else:
            allocation = allocate(plan.spec)
            # A new study surely needs Ray, which can then start while MLflow does.
            if has_ray := workspace.is_own and not workspace.folder(plan.spec.name).exists():
                session.enter_context(local_ray(allocation, partial(open_store, workspace)))

        from study.launch.scheduler import Schedule
        from study.store.reader import store_errors
        from study.store.recorder import recording

        recorder = exits.enter_context(recording(workspace, plan.spec.name))
        snapshots = Snapshots(workspace.folder(plan.spec.name), allocation.device)
        with store_errors():
            schedule = Schedule(plan, allocation, recorder, snapshots, on_progress)
        waiting = [each.runs for each in schedule.queue]
        if on_start:
            on_start(outline(plan, allocation, waiting, schedule.runs_left, schedule.last_manifest))
        if schedule.finished:
            return
        needed = [
            *(run.configuration for runs in waiting for run in runs),
            *(s.first for s in plan.spaces),
        ]
        for data in {id(each.data): each.data for each in needed}.values():
            data.gathered(allocation.gpus > 0)
        if not has_ray:
            session.enter_context(local_ray(allocation))

        from study.launch.ray_tune.tuner import tune_stacks

        with interruptible(), meanwhile(partial(import_report, figures)):
            tune_stacks(schedule, slots)
