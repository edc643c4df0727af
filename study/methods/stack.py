"""The runs that one model trains together, with their settings and random streams."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor

from study.core.data import DataShape
from study.core.seeds import derive, generator
from study.core.settings import Settings
from study.nn.counter_streams import CounterStreams
from study.nn.streams import SequentialStreams

CPU = torch.device("cpu")


@dataclass(frozen=True)
class Member:
    """One model in a stack: a run, or one restart of a run."""

    settings: Settings
    seed: int
    restart: int = 0

    def seed_for(self, purpose: str) -> int:
        """Return this member's seed for one purpose, such as "weights" or "noise"."""
        return derive(self.seed, purpose, self.restart)

    @property
    def key(self) -> int:
        """The key from which the counter-based generator draws this member's batches and noise."""
        return int(generator(self.seed, "key", self.restart).integers(2**63))


class Stack:
    """The runs that one model trains together, with their random streams.

    Attributes:
        members: The runs and restarts, in the order of the run dimension.
        size: The number of members, which is the size of the run dimension.
        shape: The sizes of the data, which all members share.
        weights: The random streams for initial weights. They draw on the CPU, so that every device
            starts from the same weights.
        noise: The random streams for sampling and dropout.
    """

    def __init__(
        self,
        members: Sequence[Member],
        shape: DataShape,
        device: torch.device = CPU,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        self.members = members
        self.shape = shape
        self.device = device
        self.dtype = dtype
        self.size = len(members)
        self.weights = SequentialStreams(
            [member.seed_for("weights") for member in members], CPU, dtype
        )
        self._per_run: dict[str, Tensor] = {}
        self.noise = CounterStreams([member.key for member in members], device, dtype)

    def per_run(self, name: str) -> Tensor:
        """Return each run's value of a per-run setting, as a tensor of shape (runs,)."""
        if name not in self._per_run:
            values = [getattr(member.settings, name) for member in self.members]
            self._per_run[name] = torch.tensor(values, device=self.device, dtype=self.dtype)
        return self._per_run[name].clone()

    def uses(self, name: str) -> bool:
        """Return whether this weight is nonzero in any run, so that its term must be computed."""
        return any(getattr(member.settings, name) for member in self.members)

    @contextmanager
    def global_seed(self) -> Iterator[None]:
        """Seed PyTorch's global generator inside the block, for ordinary modules in one run."""
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
            torch.manual_seed(self.members[0].seed_for("torch"))
            yield

    def __deepcopy__(self, memo: object) -> "Stack":
        """Return the same stack, so that a copy of a model, such as a teacher, shares it."""
        return self
