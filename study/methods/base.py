"""What a method provides, and what the engine gives it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from study.core.data import Array, DataShape, Rows
from study.core.seeds import derive
from study.core.settings import Settings
from study.nn.domains import Domains
from study.nn.streams import Streams

CPU = torch.device("cpu")


@dataclass(frozen=True)
class Batch:
    """One training step's rows: the sources', then the target's if the method uses it.

    Attributes:
        x: (runs, rows, features).
        y: The labels of the first `labelled` rows, or None where the data has none.
        step: The number of steps before this one.
    """

    x: Tensor
    domains: Domains
    y: Tensor | None
    labelled: int
    step: int

    def ramp(self, steps: float) -> float:
        """A factor that rises from 0 to 1 over the first `steps` steps."""
        return min(1.0, (self.step + 1) / (steps + 1))


@dataclass(frozen=True)
class Member:
    """One slice of a stack: a run, or one restart of a run."""

    settings: Settings
    seed: int
    restart: int = 0

    def seed_for(self, purpose: str) -> int:
        return derive(self.seed, purpose, self.restart)


class Stack:
    """The members that one model trains, and their random streams.

    Attributes:
        weights: For initial weights. It draws on the CPU, so that every device starts alike.
        noise: For sampling and dropout.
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
        self.weights = Streams([member.seed_for("weights") for member in members], CPU, dtype)
        self.noise = Streams([member.seed_for("noise") for member in members], device, dtype)

    def per_run(self, name: str) -> Tensor:
        """The values of a setting that is marked per-run, (runs,)."""
        values = [getattr(member.settings, name) for member in self.members]
        return torch.tensor(values, device=self.device, dtype=self.dtype)

    @contextmanager
    def global_seed(self) -> Iterator[None]:
        """Seeds torch's own generator for a while, for ordinary modules in a stack of one."""
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
            torch.manual_seed(self.members[0].seed_for("torch"))
            yield


class Method(nn.Module):
    """A model and its loss. The engine owns the loop.

    Every parameter and buffer of a stackable method has the runs as its first dimension. A method
    that is not stackable may hold ordinary modules; its inputs have a first dimension of one.

    Attributes:
        Settings: The method's settings. With `TrainingSettings` it has a training loop.
        uses_target: Whether the target's rows, without labels, are in its batches.
        first_order: Whether `loss` takes no derivative itself, as a gradient penalty does. The
            built-in networks then run through a faster kernel on the CPU.
        changing: How many of the last latents are z_s, for a method that says so.
        front: A fine-tuned backbone. The engine sets it, and passes the images through it.
    """

    Settings: ClassVar[type[Settings]]
    uses_target: ClassVar[bool] = False
    first_order: ClassVar[bool] = False
    changing: int | None = None

    def __init__(self, settings: Any, stack: Stack) -> None:
        """`settings` holds the shared values; per-run ones come from `stack.per_run`."""
        super().__init__()
        self.settings = settings
        self.stack = stack
        self.front: nn.Module | None = None

    @property
    def domains_seen(self) -> int:
        """How many domains, counted from the first, training may see."""
        return self.stack.shape.domains if self.uses_target else self.stack.shape.sources

    @classmethod
    def defaults(cls, shape: DataShape, given: dict[str, Any]) -> dict[str, Any]:
        """Values that suit the data, for the settings that are not among those `given`."""
        return {}

    @classmethod
    def declines(cls, settings: Any, shape: DataShape) -> str | None:
        """Why the method does not apply to this data, if it does not."""
        return None

    @classmethod
    def stackable(cls, settings: Any) -> bool:
        return False

    @classmethod
    def idle(cls, settings: Any, shape: DataShape) -> dict[str, str]:
        """The settings that can have no effect on this data, each with the reason."""
        return {}

    @classmethod
    def cautions(cls, settings: Any, shape: DataShape) -> list[str]:
        """Where these settings lie outside the method's theory."""
        return []

    def prepare(self, run: int, rows: Rows) -> None:
        """The step before training, for one run, on its training rows."""

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        """`loss`, which is minimised, and any terms to record; each of shape (runs,)."""
        raise NotImplementedError

    def encode(self, x: Tensor, domains: Domains) -> Tensor:
        """The estimated latents, (runs, rows, n)."""
        raise NotImplementedError

    def predict(self, x: Tensor, domains: Domains) -> Tensor | None:
        """Logits or regression outputs, (runs, rows, outputs), if the method predicts labels."""
        return None

    def elbo(self, x: Tensor, domains: Domains) -> Tensor | None:
        """Each row's evidence lower bound, (runs, rows), if the method has one."""
        return None

    def represent(self, x: Tensor, domains: Domains) -> Tensor | None:
        """What `finish` is fitted to, (runs, rows, n). None for a method without that step."""
        return None

    def finish(self, run: int, representation: Array, rows: Rows) -> str | None:
        """The step after training, for one run, on its training rows. It may return a warning.

        It is called before each evaluation, and must not change how training goes on.
        """
        return None

    def finish_stack(
        self, runs: Sequence[int], representations: Tensor, rows: Sequence[Rows]
    ) -> list[str | None]:
        """`finish` for several runs at once, with the warning of each.

        `representations` is (len(runs), rows, n), on the stack's device, and is finite.
        """
        arrays = representations.cpu().double().numpy()
        return [self.finish(*arguments) for arguments in zip(runs, arrays, rows, strict=True)]


def may_stack(method: type[Method], settings: Settings, shape: DataShape) -> bool:
    """A fine-tuned backbone is an ordinary module, and so trains alone whatever the method."""
    return method.stackable(settings) and not shape.finetune


def needs_domains(shape: DataShape) -> str | None:
    """The reason with which a method that compares domains declines data that has one."""
    return "it needs two or more domains" if shape.domains < 2 else None
