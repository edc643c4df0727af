"""How a method with several optimisers says what each step does."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from torch import Tensor, nn

from study.methods.batch import Batch

MAIN = "main"
"""The group of every parameter that no other group names, with any fine-tuned backbone."""


@dataclass(frozen=True)
class Group:
    """Parameters that have an optimiser of their own. A value of None is the run's setting.

    Attributes:
        parts: Modules or parameters of the method.
        lr: One number, or one for each run as from `stack.per_run`. So is `weight_decay`.
        betas: The decay of AdamW's two moments. The first is also SGD's Nesterov momentum.
    """

    parts: Sequence[nn.Module | nn.Parameter]
    optimizer: Literal["adamw", "sgd"] | None = None
    lr: Tensor | float | None = None
    weight_decay: Tensor | float | None = None
    schedule: Literal["constant", "cosine", "inverse", "halving"] | None = None
    betas: tuple[float, float] = (0.9, 0.999)


@dataclass(frozen=True)
class Phase:
    """One update: `loss` is computed on the step's batch, and `groups` descend it.

    Attributes:
        loss: Like `Method.loss`.
        groups: The names of the groups that it updates. The others stay as they are.
        repeats: How many such updates follow each other, on the same batch.
    """

    loss: Callable[[Batch], dict[str, Tensor]]
    groups: Sequence[str] = (MAIN,)
    repeats: int = 1
