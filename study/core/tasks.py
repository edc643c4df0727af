"""Reports the progress of long tasks other than training, such as extracting features."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class TaskProgress:
    """The progress of one task, as `done` of `total` items. A `total` of 0 means unknown."""

    description: str
    done: int
    total: int


_listener: ContextVar[Callable[[TaskProgress], None] | None] = ContextVar("listener", default=None)


@contextmanager
def listening(listener: Callable[[TaskProgress], None] | None) -> Iterator[None]:
    """Calls `listener` with the progress of every task that runs inside the block."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def announce(description: str, done: int = 0, total: int = 0) -> None:
    """Reports a task's progress to the listener, if any. A `total` of 0 means unknown."""
    if listener := _listener.get():
        listener(TaskProgress(description, done, total))


def in_batches(description: str, items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    """Yields `items` in batches of `size`, and reports progress after each batch is processed."""
    for start in range(0, len(items), size):
        yield items[start : start + size]
        announce(description, min(start + size, len(items)), len(items))
