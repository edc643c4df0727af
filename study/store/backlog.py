"""Holds training back when it makes files faster than they are delivered."""

import threading
from collections import Counter
from collections.abc import Sequence

_BESIDES_FILES = 2**16
"""What a run counts for in bytes besides its files, so that very small runs cannot pile up."""


class Backlog:
    """The bytes of the files that wait for delivery. Any thread may use it."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._bytes: Counter[str] = Counter()
        self._total = 0
        self._is_moving = False

    def add(self, files: Sequence[tuple[str, str, bytes]]) -> None:
        with self._changed:
            for attempt, _, content in files:
                size = len(content) + _BESIDES_FILES * (attempt not in self._bytes)
                self._bytes[attempt] += size
                self._total += size

    def remove(self, attempts: Sequence[str]) -> None:
        with self._changed:
            self._total -= sum(self._bytes.pop(attempt, 0) for attempt in attempts)
            self._changed.notify_all()

    def set_moving(self, is_moving: bool) -> None:
        """Notes whether the store takes deliveries. Nothing waits for one that does not."""
        with self._changed:
            if not is_moving:
                # A batch that failed halfway is not reported, so the count starts again.
                self._bytes.clear()
                self._total = 0
            self._is_moving = is_moving
            self._changed.notify_all()

    def wait_until_below(self, limit: int) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._total <= limit or not self._is_moving)
