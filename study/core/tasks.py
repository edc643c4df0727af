"""Progress of the long jobs that come before training, such as extracting features."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class TaskProgress:
    description: str
    done: int
    total: int


_listener: ContextVar[Callable[[TaskProgress], None] | None] = ContextVar("listener", default=None)


@contextmanager
def listening(listener: Callable[[TaskProgress], None] | None) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def announce(description: str, done: int = 0, total: int = 0) -> None:
    """A `total` of 0 is a wait of unknown length."""
    if listener := _listener.get():
        listener(TaskProgress(description, done, total))


def in_batches(description: str, items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    """`items`, `size` at a time. The listener hears of each batch once it has been dealt with."""
    for start in range(0, len(items), size):
        yield items[start : start + size]
        announce(description, min(start + size, len(items)), len(items))
