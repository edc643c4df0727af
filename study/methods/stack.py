"""The runs that one model trains together, with their settings and random streams."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor

from study.core.data import DataShape
from study.core.records import GENERATOR
from study.core.seeds import derive, generator
from study.core.settings import Settings
from study.nn.counter_streams import CounterStreams
from study.nn.streams import SequentialStreams, Streams

CPU = torch.device("cpu")


@dataclass(frozen=True)
class Member:
    """One slice of a stack: a run, or one restart of a run."""

    settings: Settings
    seed: int
    restart: int = 0

    def seed_for(self, purpose: str) -> int:
        return derive(self.seed, purpose, self.restart)

    @property
    def key(self) -> int:
        """What the counter-based generator draws this member's batches and noise from."""
        return int(generator(self.seed, "key", self.restart).integers(2**63))


class Stack:
    """The members that one model trains, and their random streams.

    Attributes:
        weights: For initial weights. It draws on the CPU, so that every device starts alike.
        noise: For sampling and dropout.
        generator: The version of the generator behind `noise` and the batches.
    """

    def __init__(
        self,
        members: Sequence[Member],
        shape: DataShape,
        device: torch.device = CPU,
        dtype: torch.dtype = torch.float32,
        generator: int = GENERATOR,
    ) -> None:
        self.members = members
        self.shape = shape
        self.device = device
        self.dtype = dtype
        self.generator = generator
        self.size = len(members)
        self.weights = SequentialStreams([m.seed_for("weights") for m in members], CPU, dtype)
        self._per_run: dict[str, Tensor] = {}
        self.noise: Streams
        if generator == 1:
            self.noise = SequentialStreams([m.seed_for("noise") for m in members], device, dtype)
        else:
            self.noise = CounterStreams([member.key for member in members], device, dtype)

    def per_run(self, name: str) -> Tensor:
        """The values of a setting that is marked per-run, (runs,)."""
        if name not in self._per_run:
            values = [getattr(member.settings, name) for member in self.members]
            self._per_run[name] = torch.tensor(values, device=self.device, dtype=self.dtype)
        return self._per_run[name].clone()

    def uses(self, name: str) -> bool:
        """Whether any run has a weight other than 0, so that its term is worth computing."""
        return any(getattr(member.settings, name) for member in self.members)

    @contextmanager
    def global_seed(self) -> Iterator[None]:
        """Seeds torch's own generator for a while, for ordinary modules in a stack of one."""
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
            torch.manual_seed(self.members[0].seed_for("torch"))
            yield

    def __deepcopy__(self, memo: object) -> "Stack":
        """A copy of a model, such as a teacher, belongs to the same stack."""
        return self
