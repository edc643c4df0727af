"""Collects what is printed while a stack trains, also by C code and by other processes."""

import os
import sys
from collections.abc import Generator, Iterable
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from pathlib import Path
from unittest.mock import patch

from study.core.events import Event, Failure, Notice, Outcome, Printed, Snapshot
from study.core.output import MOST_OUTPUT, shortened
from study.core.tracebacks import SKIPPED_BREAKPOINT


def with_output(events: Iterable[Event], file: Path) -> Generator[Event, None, None]:
    """Yields the events. Before a run ends or pauses, it tells what has been printed to `file`."""
    notices: list[Notice] = []
    file.write_bytes(b"")
    with ExitStack() as exits:
        stream = exits.enter_context(file.open("a", 1, "utf-8", "backslashreplace"))
        for number in (1, 2):
            exits.callback(os.close, original := os.dup(number))
            exits.callback(os.dup2, original, number)
            os.dup2(stream.fileno(), number)
        exits.enter_context(redirect_stdout(stream))
        exits.enter_context(redirect_stderr(stream))

        def skip_breakpoint(*arguments: object, **options: object) -> None:
            notices[:] = [Notice(SKIPPED_BREAKPOINT)]

        exits.enter_context(patch.object(sys, "breakpointhook", skip_breakpoint))
        for event in events:
            if notices:
                yield notices.pop()
            if isinstance(event, Outcome | Failure) or (
                isinstance(event, Snapshot) and event.paused
            ):
                stream.flush()
                if text := take_output(file):
                    yield Printed(text)
            yield event


def take_output(file: Path) -> str:
    """Empties the file, and returns its text, or the start and the end of a long one."""
    with file.open("r+b") as stream:
        start = stream.read(MOST_OUTPUT)
        stream.seek(max(len(start), file.stat().st_size - MOST_OUTPUT))
        text = (start + stream.read()).decode(errors="replace")
        stream.truncate(0)
    return shortened(text)
