"""Gives each domain its own batch and running statistics in an ordinary network's batch norms."""

from collections.abc import Sequence
from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm


class DomainNorm(nn.ModuleList):
    """A copy of `norm` for each domain, with one scale and shift for all.

    Attributes:
        sizes: How many of the next batch's rows each domain has.
    """

    def __init__(self, norm: nn.Module, domains: int) -> None:
        shared = {id(parameter): parameter for parameter in norm.parameters()}
        super().__init__(deepcopy(norm, dict(shared)) for _ in range(domains))
        self.sizes: Sequence[int] = ()

    def forward(self, x: Tensor) -> Tensor:
        parts = zip(self, x.split(list(self.sizes)), strict=True)
        return torch.cat([norm(part) for norm, part in parts if len(part)])


def separate_norms(network: nn.Module, domains: int) -> list[DomainNorm]:
    """Replaces the network's batch norms, so that all domains still pass through it at once."""
    found = []
    for name, module in list(network.named_modules()):
        if isinstance(module, _BatchNorm):
            found.append(DomainNorm(module, domains))
            network.set_submodule(name, found[-1])
    return found
