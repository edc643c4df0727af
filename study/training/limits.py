"""Decides when a stack saves snapshots, and when it pauses."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

_GIGABYTE = 10**9


def _never() -> bool:
    return False


@dataclass(frozen=True)
class Limits:
    """Says when training pauses or saves. The limits are checked about once a second.

    Attributes:
        step: The runs pause at the first checkpoint at or after this step.
        seconds: The runs pause once they have trained for this long.
        save_seconds: The runs save snapshots and continue if their last ones are older than this.
            If these held more than a gigabyte together, the time is for each gigabyte.
        is_asked_to_pause: The runs pause once this returns true.
    """

    step: float = math.inf
    seconds: float = math.inf
    save_seconds: float = math.inf
    is_asked_to_pause: Callable[[], bool] = _never


NO_LIMITS = Limits()


class SaveTimer:
    """Applies the limits to one stack, from the moment at which it is made."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._started = time.monotonic()
        self.saved(0)

    def must_pause(self, step: int, is_checkpoint: bool) -> bool:
        """Whether the stack stops after `step` steps."""
        limits = self._limits
        return (
            (is_checkpoint and step >= limits.step)
            or time.monotonic() - self._started > limits.seconds
            or limits.is_asked_to_pause()
        )

    def must_save(self) -> bool:
        """Whether it is time for the stack's next snapshots."""
        return time.monotonic() > self._next_save

    def saved(self, size: int) -> None:
        """Notes that snapshots of `size` bytes in all have just been saved."""
        self._next_save = time.monotonic() + self._limits.save_seconds * max(1, size / _GIGABYTE)
