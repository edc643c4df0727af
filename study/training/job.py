"""Describes one run for the engine."""

from dataclasses import dataclass

from study.core.data import Dataset
from study.core.events import Metrics
from study.core.records import GENERATOR
from study.core.settings import Settings
from study.core.snapshots import Start, start_of


@dataclass(frozen=True)
class Job:
    """Describes one run to train, either from the start or from a snapshot.

    Attributes:
        generator: The version of the random generator. A snapshot's version overrides it.
        left_out: Each checkpoint's score on left-out sources. The engine sets it.
    """

    settings: Settings
    data: Dataset
    seed: int
    snapshot: bytes | None = None
    generator: int = GENERATOR
    left_out: tuple[Metrics, ...] = ()

    @property
    def start(self) -> Start:
        """The step at which training begins, and the version of the random generator."""
        return start_of(self.snapshot) if self.snapshot else Start(0, self.generator)
