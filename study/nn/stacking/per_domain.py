"""Gives the batch norm of a stacked module its own statistics for each domain."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.modules.batchnorm import _BatchNorm
from torch.overrides import handle_torch_function

from study.nn.stacking.layers import as_channels
from study.nn.stacking.operations import Operations, Rules


class PerDomainNorm(nn.Module):
    """Takes the place of `norm`, within a `Stacked`. The domains share the scale and the shift.

    Attributes:
        sizes: How many of the next batch's rows each domain has.
    """

    running_mean: Tensor | None
    running_var: Tensor | None

    def __init__(self, norm: _BatchNorm, domains: int) -> None:
        super().__init__()
        self.weight, self.bias, self.eps = norm.weight, norm.bias, norm.eps
        self.momentum, self.training = norm.momentum or 0.0, norm.training
        for name in ("running_mean", "running_var"):
            values = getattr(norm, name)
            self.register_buffer(name, None if values is None else values.repeat(domains, 1))
        self.sizes: Sequence[int] = ()

    def forward(self, x: Tensor) -> Tensor:
        """Normalises x (rows, channels, ...)."""
        return handle_torch_function(_by_rule, (x,), x, self)


def _by_rule(x: Tensor, norm: PerDomainNorm) -> Tensor:
    raise RuntimeError("A PerDomainNorm works only within a Stacked.")


def _normalise(operations: Operations, _: Any, x: Tensor, norm: PerDomainNorm) -> Tensor:
    each = len(x) // sum(norm.sizes)  # The module may have made several rows of each of its own.
    sizes = {domain: each * size for domain, size in enumerate(norm.sizes) if size}
    settings = (norm.training or norm.running_mean is None, norm.momentum, norm.eps)

    def normalise(x: Tensor, *tensors: Tensor | None) -> Tensor:
        running = [own for own in tensors[:2] if own is not None]
        weight, bias = (None if own is None else own.flatten() for own in tensors[2:])

        def of_domain(domain: int, rows: Tensor) -> Tensor:
            copies = [own[:, domain].flatten().clone() for own in running]
            mean, var = copies or (None, None)
            y = F.batch_norm(rows, mean, var, weight, bias, *settings)
            for own, updated in zip(running, copies, strict=True):
                own[:, domain] = updated.view(len(x), -1)
            return y

        def of_all(merged: Tensor) -> Tensor:
            return torch.cat([*map(of_domain, sizes, merged.split([*sizes.values()]))])

        if x.ndim == 3:
            return of_all(x.transpose(0, 1).flatten(1)).unflatten(1, (len(x), -1)).transpose(0, 1)
        return as_channels(of_all, x.flatten(4) if x.ndim > 5 else x).reshape(x.shape)

    tensors = (norm.running_mean, norm.running_var, norm.weight, norm.bias)
    return operations.on_all_runs(normalise, x, *tensors)


RULES: Rules = {_by_rule: _normalise}
