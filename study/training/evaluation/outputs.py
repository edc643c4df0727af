"""Runs a model on all the rows of a split."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from study.nn.domains import Domains
from study.training.data.batches import StackedRows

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

    def of(self, members: Sequence[int]) -> "Outputs":
        """The outputs of the members at these positions, which are in rising order."""
        parts = {name: part for name, part in vars(self).items() if part is not None}
        return Outputs(**{name: take_members(part, members) for name, part in parts.items()})


def is_finite(values: Tensor) -> Tensor:
    """Whether all of a member's values are finite: (members, ...) -> (members,)."""
    if not values.numel():
        return values.new_ones(len(values), dtype=torch.bool)
    others = tuple(range(1, values.ndim))
    return values.amax(others).isfinite() & values.amin(others).isfinite()


def take_members(values: Tensor, members: Sequence[int]) -> Tensor:
    """`values[members]` for members in rising order. If that is all of them, nothing is copied."""
    if len(members) == len(values):
        return values
    return values[torch.tensor(members, device=values.device)]


def on_all_rows(
    functions: Sequence[Function], rows: StackedRows, domains: int
) -> list[Tensor | None]:
    """Each function's outputs (members, rows, ...) on the first `domains` domains, in one pass."""
    parts: list[list[Tensor]] = [[] for _ in functions]
    for chunk in rows.chunks(domains):
        for function, found in zip(functions, parts, strict=True):
            if (part := function(*chunk)) is not None:
                found.append(part)
    return [_joined(found) if found else None for found in parts]


def _joined(parts: Sequence[Tensor]) -> Tensor:
    """Joins along the rows. If they come last in memory they stay so, which saves a reordering."""
    if parts[0].ndim == 3 and parts[0].stride(1) == 1:
        return torch.cat([part.mT for part in parts], dim=2).mT
    return torch.cat(list(parts), dim=1)
