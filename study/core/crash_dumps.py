"""Reads what Python's `faulthandler` writes: the cause of a crash, and each thread's traceback."""

import re
from traceback import FrameSummary

from study.core.tracebacks import is_own_file, led_by

DUMP_VARIABLE = "STUDY_WORKER_DUMP"
"""It names a worker's dump. A training function adds its own traceback when that worker dies."""
_TRAINING_FRAME = (" in run_trial", " in _exit_after")
_FRAME = re.compile(r'  File "(.*)", line (\d+) in (.*)')


def cause_of_crash(dump: str) -> str:
    """Returns the cause, such as "segmentation fault", or "" if the process did not crash."""
    found = re.search(r"^Fatal Python error: (.+)", dump, re.MULTILINE)
    return found[1].lower() if found else ""


def training_traceback(dump: str) -> list[str]:
    """Returns the lines of the last thread that trains, from the trial to the innermost call."""
    for thread in reversed(re.split(r"\n(?=\S)", dump)):
        frames = [line for line in thread.splitlines() if _FRAME.match(line)]
        for depth, frame in enumerate(frames):
            if frame.endswith(_TRAINING_FRAME):
                return frames[depth::-1]
    return []


def with_place(reason: str, dump: str) -> str:
    """Returns the reason after the user's lines in the dump, or else after all of its lines."""
    if not (lines := training_traceback(dump)):
        return reason
    calls = (call for line in reversed(lines) if (call := _FRAME.match(line)))
    frames = [FrameSummary(call[1], int(call[2]), call[3]) for call in calls]
    if own := [frame for frame in frames if is_own_file(frame.filename)]:
        return led_by(own, reason)
    place = f"It was in {frames[0].name}, at {frames[0].filename}:{frames[0].lineno}."
    return "\n".join(["Traceback (most recent call last):", *lines, f"{reason} {place}"])
