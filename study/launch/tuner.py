"""Launches stacks as Ray Tune trials, and passes on what they report."""

from study.launch.local import local_ray  # isort: skip

import logging
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import ray
from ray import cloudpickle, tune
from ray.tune.experiment import Trial

from study.core.events import Event, Outcome
from study.core.records import Status
from study.launch.trial import run_trial
from study.planning.kinds import FILE_MODULE_PREFIX
from study.planning.plan import PlannedRun
from study.planning.stacks import Allocation
from study.tracking.recorder import Recorder

Stacks = Sequence[Sequence[PlannedRun]]
Listener = Callable[[int, Sequence[Event]], None]
"""Receives a stack's position and its latest events."""


def launch(stacks: Stacks, allocation: Allocation, recorder: Recorder, listener: Listener) -> None:
    """Trains the stacks. Ctrl-C and SIGTERM stop Ray and raise `KeyboardInterrupt`."""
    for name, module in list(sys.modules.items()):
        if name.startswith(FILE_MODULE_PREFIX):
            cloudpickle.register_pickle_by_value(module)
    with _signals(), local_ray(allocation) as scratch:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, signal.default_int_handler)
        logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
        distinct = {id(each.data.files): each.data.files for stack in stacks for each in stack}
        files = {key: ray.put(value) for key, value in distinct.items()}
        orders = [
            ray.put((stack[0].method, [(each.run, files[id(each.data.files)]) for each in stack]))
            for stack in stacks
        ]
        trainable = tune.with_parameters(run_trial, orders=orders, allocation=allocation)
        # The record of finished work is MLflow, so Tune's own state is scratch.
        tune.Tuner(
            tune.with_resources(trainable, {"cpu": allocation.cpus, "gpu": allocation.gpus}),
            param_space={"stack": tune.grid_search(range(len(stacks)))},
            tune_config=tune.TuneConfig(reuse_actors=True, max_concurrent_trials=allocation.slots),
            run_config=tune.RunConfig(
                storage_path=str(scratch), verbose=0, callbacks=[_Relay(stacks, recorder, listener)]
            ),
        ).fit()


class _Relay(tune.Callback):
    def __init__(self, stacks: Stacks, recorder: Recorder, listener: Listener) -> None:
        self._runs = [[each.run for each in stack] for stack in stacks]
        self._recorder = recorder
        self._listener = listener
        self._unfinished: dict[int, set[int]] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its callbacks for a restore that never happens."""
        return {}

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict[str, Any], **info: Any
    ) -> None:
        stack = trial.config["stack"]
        self._start(stack, result.get("device", ""))
        self._pass_on(stack, result.get("events", []))

    def on_trial_error(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        stack = trial.config["stack"]
        self._start(stack, "")
        note = f"The worker was lost: {trial.get_error()}"
        self._pass_on(
            stack, [Outcome(i, Status.FAILED, note=note) for i in self._unfinished[stack]]
        )

    def _start(self, stack: int, device: str) -> None:
        if stack not in self._unfinished:
            self._recorder.start(self._runs[stack], device)
            self._unfinished[stack] = set(range(len(self._runs[stack])))

    def _pass_on(self, stack: int, events: Sequence[Event]) -> None:
        self._recorder.record(self._runs[stack], events)
        self._unfinished[stack] -= {event.run for event in events if isinstance(event, Outcome)}
        self._listener(stack, events)


@contextmanager
def _signals() -> Iterator[None]:
    """Puts back the handlers that Ray and Tune replace and would leave behind."""
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)
    is_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.getsignal(number) for number in numbers if is_main}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
