"""Runs a model on all the rows of a split."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor

from study.core.heartbeat import beat
from study.core.seeds import derive
from study.methods.base import Method
from study.nn.domains import Domains
from study.training.data.batches import CHUNK, StackedRows

Function = Callable[[Tensor, Domains], Tensor | None]


@dataclass(frozen=True)
class Outputs:
    """The outputs of some members of a stack on one split, on the stack's device.

    Attributes:
        latents: (members, rows, n).
        predictions: (members, rows, outputs).
        elbo: (members, rows).
    """

    latents: Tensor
    predictions: Tensor | None = None
    elbo: Tensor | None = None

    def finite(self) -> Tensor:
        """Whether all of a member's outputs are finite, (members,)."""
        parts = [is_finite(part) for part in vars(self).values() if part is not None]
        return torch.stack(parts).all(0)

    def select(self, members: Sequence[int]) -> "Outputs":
        """Returns the outputs of the members at these positions, which must be in rising order."""
        parts = {name: part for name, part in vars(self).items() if part is not None}
        return Outputs(**{name: take_members(part, members) for name, part in parts.items()})


@contextmanager
def evaluating(model: Method) -> Iterator[None]:
    """Puts the model in evaluation mode, without gradients, and leaves its training noise alone."""
    modes = {module: module.training for module in model.modules()}
    # The restarts of a run get the same noise, so that noise does not decide which one is best.
    seeds = [derive(member.seed, "evaluation") for member in model.stack.members]
    model.eval()
    with torch.no_grad(), model.stack.noise.detour(seeds, 0 if model.may_mix_rows else CHUNK):
        yield
    model.train()
    # A method may keep a part, such as a teacher, in evaluation mode.
    for module, training in modes.items():
        module.training = training


def is_finite(values: Tensor) -> Tensor:
    """Whether all of a member's values are finite: (members, ...) -> (members,)."""
    if not values.numel():
        return values.new_ones(len(values), dtype=torch.bool)
    other_dims = tuple(range(1, values.ndim))
    return values.amax(other_dims).isfinite() & values.amin(other_dims).isfinite()


def take_members(values: Tensor, members: Sequence[int]) -> Tensor:
    """Returns `values[members]` for members in rising order, without a copy if all are taken."""
    if len(members) == len(values):
        return values
    return values[torch.tensor(members, device=values.device)]


def apply_to_all_rows(
    functions: Sequence[Function], rows: StackedRows, domains: int, at_once: int = CHUNK
) -> list[Tensor | None]:
    """Applies each function to all rows of the first `domains` domains, in one pass.

    Each result has the shape (members, rows, ...), or is None if the function returns None.
    """
    parts: list[list[Tensor]] = [[] for _ in functions]
    for chunk in rows.chunks(domains, at_once):
        beat()
        for function, results in zip(functions, parts, strict=True):
            if (part := function(*chunk)) is not None:
                results.append(part)
    outputs = [_concatenate_rows(results) if results else None for results in parts]
    if (order := rows.order) is None:
        return outputs
    return [None if out is None else out[:, order[: out.shape[1]].argsort()] for out in outputs]


def _concatenate_rows(parts: Sequence[Tensor]) -> Tensor:
    """Concatenates along the rows. Rows that are last in memory stay last, which saves a copy."""
    if parts[0].ndim == 3 and parts[0].stride(1) == 1:
        return torch.cat([part.mT for part in parts], dim=2).mT
    return torch.cat(list(parts), dim=1)
