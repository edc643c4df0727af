"""The time limit of one start of a study."""

import math
import time
from collections.abc import Callable


class TimeBudget:
    """Counts down from `max_minutes`. With None, it runs out only when `end` is called."""

    def __init__(
        self, max_minutes: float | None, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._clock = clock
        self._deadline = clock() + 60 * (max_minutes or math.inf)

    @property
    def seconds_left(self) -> float:
        return self._deadline - self._clock()

    def end(self) -> None:
        """Lets the time run out now, so that the stacks save and stop."""
        self._deadline = min(self._deadline, self._clock())
