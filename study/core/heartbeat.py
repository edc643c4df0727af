"""Lets long work on a worker show that it is still going, so that it is not taken for a hang."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_listener: ContextVar[Callable[[], None] | None] = ContextVar("heartbeat", default=None)


@contextmanager
def hearing_beats(listener: Callable[[], None]) -> Iterator[None]:
    """Calls `listener` at every `beat` inside the block."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def beat() -> None:
    """Says that one more part of a long computation is done. It is cheap to call often."""
    if listener := _listener.get():
        listener()
