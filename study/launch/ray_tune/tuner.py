"""Runs a schedule's stacks as Ray Tune trials, and passes on what they report."""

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
from study.launch.ray_tune.job_server import Depot
from study.launch.ray_tune.trial import Order
from study.launch.scheduler import Assignment, Schedule
from study.planning.data_cells import DataCell
from study.planning.kinds import FILE_MODULE_PREFIX
from study.training.engine import Limits

_MOST_TRIALS = 10_000
_RESIZE_SECONDS = 2.0


def tune_stacks(schedule: Schedule, slots: Callable[[], int] | None) -> None:
    """Ray must be running. `slots` counts those of a cluster, whose nodes may come and go."""
    # Another thread may be importing, and only the copy of a dict is one step.
    for name, module in sys.modules.copy().items():
        if name.startswith(FILE_MODULE_PREFIX):
            cloudpickle.register_pickle_by_value(module)
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    bridge = _Bridge(schedule, slots)
    resources = {"cpu": schedule.allocation.cpus, "gpu": schedule.allocation.gpus}
    # The record of finished work is MLflow, so Tune's own state is scratch.
    with TemporaryDirectory(prefix="study-", ignore_cleanup_errors=True) as scratch:
        tuner = tune.Tuner(
            tune.with_resources(tune.with_parameters(enter_trial, depot=bridge.depot), resources),
            tune_config=tune.TuneConfig(
                search_alg=_Suggester(bridge),
                num_samples=-1,
                max_concurrent_trials=_MOST_TRIALS,
                reuse_actors=True,
            ),
            run_config=tune.RunConfig(storage_path=scratch, verbose=0, callbacks=[_Relay(bridge)]),
        )
        try:
            tuner.fit()
        except tune.TuneError as error:
            # Tune wraps what a callback raises, such as the news of a full disk.
            if isinstance(error.__context__, InputError | StoreError):
                raise error.__context__ from None
            raise


class _Bridge:
    def __init__(self, schedule: Schedule, slots: Callable[[], int] | None) -> None:
        self.schedule = schedule
        self.stacks: dict[int, Assignment] = {}
        self._slots = slots
        self._resized = 0.0
        self._numbers = count()
        self._node = ray.get_runtime_context().get_node_id()
        beside = NodeAffinitySchedulingStrategy(self._node, soft=False)
        self.depot: Any = ray.remote(Depot).options(num_cpus=0, scheduling_strategy=beside).remote()
        self._files: dict[int, tuple[object, Any]] = {}

    def suggest(self) -> dict[str, Any] | str | None:
        schedule = self.schedule
        if self._slots and time.monotonic() - self._resized > _RESIZE_SECONDS:
            schedule.resize(self._slots())
            self._resized = time.monotonic()
        # On a cluster, stacks that wait for a place are what makes an autoscaler add nodes.
        stack = schedule.take(spare=1 + schedule.allocation.slots // 2 if self._slots else 0)
        if stack is None:
            return Searcher.FINISHED if schedule.finished else None
        runs = [
            (each.run, self._stored(each.configuration.data), schedule.snapshots.load(each.run.id))
            for each in stack.runs
        ]
        limits = Limits(stack.until, schedule.seconds_left, schedule.plan.spec.save_seconds)
        method = stack.runs[0].configuration.method
        number = next(self._numbers)
        self.stacks[number] = stack
        order = Order(method, runs, limits, schedule.allocation, self._node)
        self.depot.put.remote(number, [ray.put(order)])
        return {"stack": number}

    def close(self, trial: Trial, lost: str = "") -> None:
        self.depot.drop.remote(trial.config["stack"])
        self.schedule.close(self.stacks.pop(trial.config["stack"]), lost)

    def _stored(self, data: DataCell) -> Any:
        """Ray's object store copies the files to each node once."""
        files = data.gathered(self.schedule.allocation.gpus > 0)
        if id(files) not in self._files:
            self._files[id(files)] = (files, ray.put(files))
        return self._files[id(files)][1]


class _Unsaved:
    """Tune copies and pickles its searcher and callbacks, for a restore that never happens."""

    def __init__(self, bridge: _Bridge) -> None:
        super().__init__()
        self.bridge = bridge

    def __deepcopy__(self, memo: object) -> "_Unsaved":
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _Suggester(_Unsaved, Searcher):
    def suggest(self, trial_id: str) -> Any:
        return self.bridge.suggest()

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """`_Relay` hears of it, with the reason."""

    def get_state(self) -> dict[str, Any]:
        return {}


class _Relay(_Unsaved, tune.Callback):
    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict[str, Any], **info: Any
    ) -> None:
        if result.get("events"):
            stack = self.bridge.stacks[trial.config["stack"]]
            self.bridge.schedule.hear(stack, result["events"], result["device"])

    def on_trial_complete(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        self.bridge.close(trial)

    def on_trial_error(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        self.bridge.close(trial, str(trial.get_error()))
