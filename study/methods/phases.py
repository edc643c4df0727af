"""Parameter groups and update phases, for methods that use several optimisers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from torch import Tensor, nn

from study.methods.batch import Batch

MAIN = "main"
"""The group of all parameters that are in no other group, including a fine-tuned backbone."""


@dataclass(frozen=True)
class Group:
    """A group of parameters that has its own optimiser.

    An option that is None takes the value of the run's setting with the same name.

    Attributes:
        parts: The modules or parameters in the group.
        optimizer: The kind of optimiser.
        lr: The learning rate: one number, or one for each run as `stack.per_run` returns.
        weight_decay: The weight decay, in the same form as `lr`.
        schedule: The learning rate schedule.
        betas: The decay rates of Adam's two moments. The first is also SGD's Nesterov momentum.
    """

    parts: Sequence[nn.Module | nn.Parameter]
    optimizer: Literal["adamw", "adam", "sgd"] | None = None
    lr: Tensor | float | None = None
    weight_decay: Tensor | float | None = None
    schedule: Literal["constant", "cosine", "inverse", "halving"] | None = None
    betas: tuple[float, float] = (0.9, 0.999)


@dataclass(frozen=True)
class Phase:
    """One update in a training step: compute a loss on the batch, then step some optimisers.

    Attributes:
        loss: A function with the same signature as `Method.loss`.
        groups: The names of the parameter groups to update. The others do not change.
        repeats: How many times the update is made in a row, on the same batch.
    """

    loss: Callable[[Batch], dict[str, Tensor]]
    groups: Sequence[str] = (MAIN,)
    repeats: int = 1
