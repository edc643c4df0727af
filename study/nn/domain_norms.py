"""Makes the batch norms of an ordinary network normalise each domain separately."""

from collections.abc import Sequence
from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm


class DomainNorm(nn.ModuleList):
    """Keeps a copy of `norm` for each domain. The copies share their scale and shift.

    Attributes:
        sizes: How many of the next batch's rows each domain has.
    """

    def __init__(self, norm: nn.Module, domains: int) -> None:
        shared = {id(parameter): parameter for parameter in norm.parameters()}
        super().__init__(deepcopy(norm, dict(shared)) for _ in range(domains))
        self.sizes: Sequence[int] = ()

    def forward(self, x: Tensor) -> Tensor:
        """Normalises x (rows, channels, ...), and keeps a channels-last memory layout."""
        norms = [norm for norm, size in zip(self, self.sizes, strict=True) if size]
        if len(norms) == 1:
            return norms[0](x)
        # The gradient of an empty part is not channels-last, and would reorder the whole gradient.
        parts = x.split([size for size in self.sizes if size])
        return torch.cat([norm(part) for norm, part in zip(norms, parts, strict=True)])


def separate_norms(network: nn.Module, domains: int) -> list[DomainNorm]:
    """Replaces each batch norm of `network` with a `DomainNorm`, and returns the new modules.

    All domains can then still pass through the network as one batch.
    """
    domain_norms = []
    for name, module in list(network.named_modules()):
        if isinstance(module, _BatchNorm):
            domain_norms.append(DomainNorm(module, domains))
            network.set_submodule(name, domain_norms[-1])
    return domain_norms
