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
        """Normalises x (rows, channels, ...). Channels that are last in memory stay so."""
        norms = [norm for norm, size in zip(self, self.sizes, strict=True) if size]
        if len(norms) == 1:
            return norms[0](x)
        # The gradient of an empty part is not channels-last, and would reorder the whole gradient.
        parts = x.split([size for size in self.sizes if size])
        return torch.cat([norm(part) for norm, part in zip(norms, parts, strict=True)])


def separate_norms(network: nn.Module, domains: int) -> list[DomainNorm]:
    """Replaces the network's batch norms, so that all domains still pass through it at once."""
    found = []
    for name, module in list(network.named_modules()):
        if isinstance(module, _BatchNorm):
            found.append(DomainNorm(module, domains))
            network.set_submodule(name, found[-1])
    return found
