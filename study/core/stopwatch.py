"""The clock by which stacks are timed. It stands still while a process starts.

That takes seconds, mostly once, and would make a method that fits in a moment look the slowest.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_stopped_seconds = ContextVar("stopped_seconds", default=0.0)


def reading() -> float:
    """Like `time.monotonic`, without the time for which this thread has `stopped` it."""
    return time.monotonic() - _stopped_seconds.get()


@contextmanager
def stopped() -> Iterator[None]:
    """The block's time is charged to no run."""
    before = reading()
    try:
        yield
    finally:
        _stopped_seconds.set(time.monotonic() - before)
