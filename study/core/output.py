"""Defines how much of a run's printed output is kept, and how much is shown."""

import re

OUTPUT = "output.txt"
"""The artifact that holds what a run has printed."""
MOST_OUTPUT = 50_000
_SHOWN_LINES, _SHOWN_COLUMNS = 10, 200
_CONTROLS = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def shortened(text: str) -> str:
    """The text or, if it has over `MOST_OUTPUT` characters, its start and its end."""
    half = MOST_OUTPUT // 2
    return text if len(text) <= MOST_OUTPUT else f"{text[:half]}\n[...]\n{text[-half + 7 :]}"


def last_lines(content: bytes) -> list[str]:
    """The end of the output, as a terminal would show it, but without colours or commands."""
    lines = content.decode(errors="replace").split("\n")
    shown = (_CONTROLS.sub("", line.rstrip().rpartition("\r")[2]) for line in lines)
    return [line[:_SHOWN_COLUMNS] for line in shown if line][-_SHOWN_LINES:]
