"""Notices the stacks that make no progress."""

import time
from collections.abc import Sequence

from study.core.events import Failure
from study.core.records import run_name
from study.core.runs import Run
from study.core.tracebacks import gist
from study.core.words import counted, duration

_GRACE_SECONDS = 60.0
"""Once the study's time is up, a stack may be silent for this long before it is ended."""
_IMPORT_SECONDS = 120.0
_LONGEST_TICK = 2.0
_MOST_RUNS_NAMED = 3


class Watchdog:
    """Keeps the time since each stack's last report, by the stack's number.

    Only the time in which the driver could have heard a report counts. So a driver that was busy
    or suspended does not blame the stacks for it.
    """

    def __init__(self, stall_minutes: float) -> None:
        self._limit = 60 * stall_minutes
        self._ticked = time.monotonic()
        self._clock = 0.0
        self._last_reports: dict[int, float] = {}

    def heard(self, stack: int, is_starting: bool = False) -> None:
        """Notes a report. A worker that `is_starting` gets extra time for its imports."""
        self._last_reports[stack] = self._clock + _IMPORT_SECONDS * is_starting

    def forget(self, stack: int) -> None:
        self._last_reports.pop(stack, None)

    def stalled(self, is_out_of_time: bool) -> dict[int, Failure]:
        """Returns the stacks that have been silent for too long. Call it every second or sooner."""
        now = time.monotonic()
        self._clock += min(now - self._ticked, _LONGEST_TICK)
        self._ticked = now
        failures = {}
        for stack, last_report in self._last_reports.items():
            silence = self._clock - last_report
            if silence > self._limit:
                note = (
                    f"It made no progress for {duration(self._limit)}. If one step or evaluation "
                    "really takes so long, raise stall_minutes."
                )
                failures[stack] = Failure(note, stalled=True)
            elif is_out_of_time and silence > _GRACE_SECONDS:
                note = f"The time is up, and it made no progress for {duration(silence)}."
                failures[stack] = Failure(note, stalled=True)
        return failures


def stall_warning(runs: Sequence[Run], failure: Failure) -> str:
    """Names the runs of a stack that was ended, and says why and where."""
    names = "; ".join(run_name(run.label, run.axes, run.seed) for run in runs[:_MOST_RUNS_NAMED])
    more = "; ..." * (len(runs) > _MOST_RUNS_NAMED)
    reason = gist(failure.note)
    return f"A stack of {counted(len(runs), 'run')} was ended ({names}{more}). {reason}"
