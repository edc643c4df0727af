"""Reads what Python's `faulthandler` writes: the cause of a crash, and each thread's traceback."""

import re
from collections.abc import Sequence

_TRAINING_FRAME = " in run_trial"
_FRAME = re.compile(r'  File "(.*)", line (\d+) in (.*)')
_LIBRARY = re.compile(r"/(site-packages|dist-packages|python3\.\d+)/|^<")


def cause_of_crash(dump: str) -> str:
    """Returns the cause, such as "segmentation fault", or "" if the process did not crash."""
    found = re.search(r"^Fatal Python error: (.+)", dump, re.MULTILINE)
    return found[1].lower() if found else ""


def training_traceback(dump: str) -> list[str]:
    """Returns the lines of the thread that trains, from the trial to the innermost call."""
    for thread in dump.split("\n\n"):
        frames = [line for line in thread.splitlines() if _FRAME.match(line)]
        for depth, frame in enumerate(frames):
            if frame.endswith(_TRAINING_FRAME):
                return frames[depth::-1]
    return []


def place_in_code(frames: Sequence[str]) -> str:
    """Returns a sentence that names the innermost call outside the installed libraries."""
    calls = [call for frame in frames if (call := _FRAME.match(frame))]
    own = [call for call in calls if not _LIBRARY.search(call[1])]
    path, line, function = (own or calls)[-1].groups()
    return f" It was in {function}, at {path}:{line}."
