"""What a reference loss is given, and what it returns."""

from dataclasses import dataclass, field
from types import SimpleNamespace

from torch import Tensor


@dataclass
class Run:
    """One run at one training step. No tensor here has a run dimension.

    Attributes:
        settings: The values of the run's settings.
        parameters: The parameters and buffers, by their names in the model.
        task: The type of the labels: `none`, `classes`, `binary` or `regression`.
        x: The batch, (rows, features). Its rows are sorted by domain, and the target is last.
        sizes: The number of rows of each domain.
        y: The labels of the source rows, or None.
        ids: Each row's index in the training set.
        train: The number of training rows of each domain.
        step: The number of steps before this one.
        update: The number of updates before this one, within the step.
        draws: The step's unused random draws, in order, under the keys `normal` and `uniform`.
        dropped: The name of a term to leave out, for tests that the term matters.
        terms: The names of the terms that the loss has used.
    """

    settings: SimpleNamespace
    parameters: dict[str, Tensor]
    task: str
    x: Tensor
    sizes: list[int]
    y: Tensor | None
    ids: Tensor
    train: tuple[int, ...]
    step: int
    update: int
    draws: dict[str, list[Tensor]]
    dropped: str | None = None
    terms: set[str] = field(default_factory=set)

    def term(self, name, value):
        """Return `value`, or zero if it is the dropped term. It marks terms without a weight."""
        self.terms.add(name)
        return 0 * value if name == self.dropped else value

    def draw(self, distribution, like):
        """Return the step's next random draw, which must have the shape of `like`."""
        values = self.draws[distribution].pop(0)
        assert values.shape == like.shape
        return values

    def ramp(self, steps):
        """Return a factor that rises linearly, and reaches 1 after this number of steps."""
        return min(1, (self.step + 1) / (steps + 1))

    def sources(self, values):
        """Return the rows of `values` that belong to the sources."""
        return values[: len(self.y)]

    def target(self, values):
        """Return the rows of `values` that belong to the target."""
        return values[len(self.y) :]


@dataclass
class Loss:
    """The loss of one run.

    Attributes:
        value: What is recorded as `loss`. The networks minimise it, except those in `players`.
        players: The networks that minimise an objective of their own, each with that objective.
        updated: The networks that this update trains, if it does not train all.
        buffers: The values that the update must leave in buffers, by name.
        directions: What the optimiser must receive, by parameter, if that is not the gradient.
    """

    value: Tensor
    players: dict[str, Tensor] = field(default_factory=dict)
    updated: set[str] | None = None
    buffers: dict[str, Tensor] = field(default_factory=dict)
    directions: dict[str, Tensor] = field(default_factory=dict)
