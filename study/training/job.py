"""Describes one run for the engine."""

from dataclasses import dataclass

from study.core.data import Dataset
from study.core.events import Metrics
from study.core.settings import Settings
from study.core.snapshots import step_of


@dataclass(frozen=True)
class Job:
    """Describes one run to train, either from the start or from a snapshot.

    Attributes:
        left_out: Each checkpoint's score on left-out sources. The engine sets it.
    """

    settings: Settings
    data: Dataset
    seed: int
    snapshot: bytes | None = None
    left_out: tuple[Metrics, ...] = ()

    @property
    def start(self) -> int:
        """The step at which training begins."""
        return step_of(self.snapshot) if self.snapshot else 0
