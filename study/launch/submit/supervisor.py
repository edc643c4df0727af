"""Runs `study run` inside a job, and lets it save its runs when the job is told to end."""

import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

_CLOSE_SECONDS = 5.0
POLL_SECONDS = 0.2


def hold_back_sigterm() -> None:
    """Blocks SIGTERM in this process and in all that it starts. Call it before any thread starts.

    Slurm and Ray end a job by sending SIGTERM to all its processes, and SIGKILL some time later.
    Runs can be saved in between only if the driver and Ray's processes are still alive.
    """
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})


def has_sigterm() -> bool:
    """Whether this process has been sent the SIGTERM that it holds back."""
    return signal.SIGTERM in signal.sigpending()


def run_driver(arguments: Sequence[str], must_stop: Callable[[], bool], seconds: float) -> int:
    """Runs `study run`, and returns its exit status.

    Once `must_stop` is true, the driver has `seconds` to save its runs and end.
    """
    driver = subprocess.Popen([sys.executable, "-u", "-m", "study", "run", *arguments])
    while driver.poll() is None and not must_stop():
        time.sleep(POLL_SECONDS)
    for number, wait in (
        (signal.SIGUSR1, seconds - _CLOSE_SECONDS),
        (signal.SIGINT, _CLOSE_SECONDS),
        (signal.SIGKILL, None),
    ):
        driver.send_signal(number)  # This does nothing once the driver has ended.
        with suppress(subprocess.TimeoutExpired):
            driver.wait(wait)
    if driver.returncode < 0:
        say(f"study run was ended by {signal.Signals(-driver.returncode).name}.")
        return 1
    return driver.returncode


def say(text: str) -> None:
    """Writes a line to the job's log."""
    print(text, flush=True)
