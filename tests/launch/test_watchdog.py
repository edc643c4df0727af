import signal
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from ray.exceptions import RayTaskError

from study.core.events import Failure
from study.launch import watchdog
from study.launch.ray_tune.environment import interruptible
from study.launch.ray_tune.workers import Worker
from study.launch.retries import RetryPolicy
from study.training import limits


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(watchdog, "time", clock)
    monkeypatch.setattr(limits, "time", clock)
    return clock


def seconds_until_ended(clock, dog, is_out_of_time=False):
    for second in range(1, 10_000):
        clock.now += 1
        if dog.stalled(is_out_of_time):
            return second
    return None


@pytest.mark.parametrize(
    ("is_starting", "is_out_of_time", "seconds"),
    [(False, False, 601), (True, False, 721), (False, True, 61)],
)
def test_a_silent_stack_is_ended(clock, is_starting, is_out_of_time, seconds):
    dog = watchdog.Watchdog(stall_minutes=10)
    dog.heard(0, is_starting)
    assert seconds_until_ended(clock, dog, is_out_of_time) == seconds


def test_a_suspended_driver_blames_no_stack(clock):
    dog = watchdog.Watchdog(stall_minutes=10)
    dog.heard(0)
    clock.now += 3_600
    assert seconds_until_ended(clock, dog) == 600


def test_an_error_before_training_is_not_taken_for_a_killed_worker():
    cause = ModuleNotFoundError("No module named 'mine'")
    text = f"Traceback (most recent call last):\nModuleNotFoundError: {cause}"
    error = RayTaskError("train", text, cause, "ray::ImplicitFunc.train", 1, "127.0.0.1")
    note = Worker("node", "127.0.0.1", 1, Path("dump")).cause_of_loss(str(error))
    assert note.splitlines()[-1] == "ModuleNotFoundError: No module named 'mine'"
    assert "\x1b" not in note


def runs(count):
    return [SimpleNamespace(run=SimpleNamespace(id=str(i))) for i in range(count)]


def test_a_stalled_stack_is_split_in_eight_and_a_single_run_is_tried_once_more():
    policy, stall = RetryPolicy(3, saved_step=lambda _: 0), Failure("", stalled=True)
    assert [len(part) for part in policy.retry(runs(20), stall)] == [2, 3] * 4
    assert policy.retry(runs(1), stall) == []
    policy = RetryPolicy(3, saved_step=lambda _: 0)
    assert [len(policy.retry(runs(1), stall)) for _ in range(2)] == [1, 0]


def test_a_run_that_advances_may_be_preempted_any_number_of_times():
    steps = {}
    policy = RetryPolicy(1, saved_step=lambda _: steps["saved"])
    for step in range(10):
        steps["saved"] = step
        assert policy.retry(runs(4), Failure("", lost=True)) == [runs(4)]


def test_large_snapshots_are_saved_less_often(clock):
    timer = limits.SaveTimer(limits.Limits(save_seconds=60))
    for size, wait in ((10**6, 60), (11 * 10**9, 660)):
        timer.saved(size)
        clock.now += wait - 1
        assert not timer.must_save()
        clock.now += 2
        assert timer.must_save()


def test_sigterm_is_not_lost_inside_a_finaliser():
    class Struck:
        def __del__(self):
            signal.raise_signal(signal.SIGTERM)

    with pytest.raises(KeyboardInterrupt), interruptible():
        Struck()
        for _ in range(500):
            time.sleep(0.01)
