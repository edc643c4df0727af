"""Runs the scheduler's stacks as Ray Tune trials, and passes on what they report."""

import logging
import sys
import time
from collections.abc import Callable
from itertools import count
from tempfile import TemporaryDirectory
from typing import Any

import ray
from ray import cloudpickle, tune
from ray.tune.experiment import Trial
from ray.tune.search import Searcher
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from study.core.errors import InputError, StoreError
from study.launch.ray_tune.entry import enter_trial
from study.launch.ray_tune.job_server import JobServer
from study.launch.ray_tune.trial import StackJob
from study.launch.scheduler import Scheduler
from study.launch.stack_queue import ScheduledStack
from study.planning.data_cells import DataCell
from study.planning.kinds import FILE_MODULE_PREFIX
from study.training.engine import Limits

_MOST_TRIALS = 10_000
_RESIZE_SECONDS = 2.0


def tune_stacks(scheduler: Scheduler, slots: Callable[[], int] | None) -> None:
    """Trains until the scheduler is finished. Ray must be running.

    On a cluster, whose nodes may come and go, `slots` returns the present number of slots.
    """
    # Another thread may be importing, so this iterates over a copy.
    for name, module in sys.modules.copy().items():
        if name.startswith(FILE_MODULE_PREFIX):
            cloudpickle.register_pickle_by_value(module)
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    adapter = _TuneAdapter(scheduler, slots)
    resources = {"cpu": scheduler.allocation.cpus, "gpu": scheduler.allocation.gpus}
    # The record of finished work is MLflow, so Tune's own state is scratch.
    with TemporaryDirectory(prefix="study-", ignore_cleanup_errors=True) as scratch:
        tuner = tune.Tuner(
            tune.with_resources(
                tune.with_parameters(enter_trial, job_server=adapter.job_server), resources
            ),
            tune_config=tune.TuneConfig(
                search_alg=_StackSearcher(adapter),
                num_samples=-1,
                max_concurrent_trials=_MOST_TRIALS,
                reuse_actors=True,
            ),
            run_config=tune.RunConfig(
                storage_path=scratch, verbose=0, callbacks=[_EventCallback(adapter)]
            ),
        )
        try:
            tuner.fit()
        except tune.TuneError as error:
            # Tune wraps what a callback raises, such as the error for a full disk.
            if isinstance(error.__context__, InputError | StoreError):
                raise error.__context__ from None
            raise


class _TuneAdapter:
    """Turns the scheduler's stacks into Tune trials, and remembers which trial has which."""

    def __init__(self, scheduler: Scheduler, slots: Callable[[], int] | None) -> None:
        self.scheduler = scheduler
        self.stacks: dict[int, ScheduledStack] = {}
        self._slots = slots
        self._resized = 0.0
        self._numbers = count()
        self._node = ray.get_runtime_context().get_node_id()
        on_driver_node = NodeAffinitySchedulingStrategy(self._node, soft=False)
        self.job_server: Any = (
            ray.remote(JobServer).options(num_cpus=0, scheduling_strategy=on_driver_node).remote()
        )
        self._files: dict[int, tuple[object, Any]] = {}

    def suggest(self) -> dict[str, Any] | str | None:
        scheduler = self.scheduler
        if self._slots and time.monotonic() - self._resized > _RESIZE_SECONDS:
            scheduler.resize(self._slots())
            self._resized = time.monotonic()
        # On a cluster, stacks that wait for a place are what makes an autoscaler add nodes.
        stack = scheduler.next_stack(
            spare=1 + scheduler.allocation.slots // 2 if self._slots else 0
        )
        if stack is None:
            return Searcher.FINISHED if scheduler.finished else None
        runs = [
            (
                planned.run,
                self._in_object_store(planned.configuration.data),
                scheduler.snapshots.load(planned.run.id),
            )
            for planned in stack.runs
        ]
        limits = Limits(
            stack.until, scheduler.budget.seconds_left, scheduler.plan.spec.save_seconds
        )
        method = stack.runs[0].configuration.method
        number = next(self._numbers)
        self.stacks[number] = stack
        stack_job = StackJob(method, runs, limits, scheduler.allocation, self._node)
        self.job_server.put.remote(number, [ray.put(stack_job)])
        return {"stack": number}

    def close(self, trial: Trial, error: str = "") -> None:
        self.job_server.drop.remote(trial.config["stack"])
        self.scheduler.close_stack(self.stacks.pop(trial.config["stack"]), error)

    def _in_object_store(self, data: DataCell) -> Any:
        """A reference to the data's files. Ray copies them to each node once."""
        files = data.gathered(self.scheduler.allocation.gpus > 0)
        if id(files) not in self._files:
            self._files[id(files)] = (files, ray.put(files))
        return self._files[id(files)][1]


class _NeverSaved:
    """Opts out of Tune's copying and pickling, since a study never uses `Tuner.restore`."""

    def __init__(self, adapter: _TuneAdapter) -> None:
        super().__init__()
        self.adapter = adapter

    def __deepcopy__(self, memo: object) -> "_NeverSaved":
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _StackSearcher(_NeverSaved, Searcher):
    """Asks the scheduler for the next stack whenever Tune can start a trial."""

    def suggest(self, trial_id: str) -> Any:
        return self.adapter.suggest()

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """Does nothing, because `_EventCallback` gets the same call with the trial's error."""

    def get_state(self) -> dict[str, Any]:
        return {}


class _EventCallback(_NeverSaved, tune.Callback):
    """Passes what the trials report to the scheduler."""

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict[str, Any], **info: Any
    ) -> None:
        if result.get("events"):
            stack = self.adapter.stacks[trial.config["stack"]]
            self.adapter.scheduler.handle_events(stack, result["events"], result["device"])

    def on_trial_complete(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        self.adapter.close(trial)

    def on_trial_error(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        self.adapter.close(trial, str(trial.get_error()))
