"""A user's ordinary module as the encoder, decoder or classifier of a method."""

import inspect
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from study.core.errors import SettingError
from study.core.user_code.loader import LoadedCode
from study.methods.stack import Stack
from study.nn.domains import Domains
from study.nn.stacking.module import Stacked
from study.nn.stacking.per_domain import PerDomainNorm
from study.nn.weighted_norm import SoftDomains, WeightedChannels

ROW_SHAPE = "row_shape"
"""A module with an argument of this name gets the shape of the data's rows, as a decoder needs."""


@dataclass(frozen=True)
class NetworkCode:
    """The class or function that makes a user's module.

    Attributes:
        role: The key that names it: `encoder`, `decoder` or `classifier`.
        arguments: For each of its keyword arguments, the setting that holds the value.
    """

    role: str
    code: LoadedCode
    arguments: Mapping[str, str]


class OwnNetwork(Stacked):
    """The runs' copies of a user's module. Call it as `network(x, domains)`, like an `MLP`.

    Args:
        shape: The shape in which the module gets each row.
        norm: What becomes of its batch norms. With `pooled` they stay, and with `none` they go.
            Otherwise they get statistics `per_domain`, or `weighted` ones for `SoftDomains`.
        groups: The number of such statistics, if it is not that of the domains.
    """

    def __init__(
        self,
        source: NetworkCode,
        stack: Stack,
        shape: tuple[int, ...],
        outputs: int,
        norm: str = "pooled",
        groups: int = 0,
    ) -> None:
        settings, make = stack.members[0].settings, source.code.get()
        values = {argument: getattr(settings, key) for argument, key in source.arguments.items()}
        if ROW_SHAPE in inspect.signature(make).parameters:
            values[ROW_SHAPE] = stack.shape.row_shape

        def build() -> nn.Module:
            if not isinstance(module := make(shape, outputs, **values), nn.Module):
                raise SettingError(source.role, f"names {source.code}, which must make a module.")
            _materialise(module, shape)
            _replace_norms(module, norm, groups or stack.shape.domains, source)
            return module

        with source.code.running():
            super().__init__(stack.for_each_run(build), stack.noise)
        self.role, self._title = source.role, str(source.code)
        self.inputs, self._shape, self._outputs = math.prod(shape), shape, outputs

    def forward(self, x: Tensor, domains: Domains) -> Tensor:
        """Map x (runs, rows, features) to (runs, rows, outputs)."""
        weights = domains.weights if isinstance(domains, SoftDomains) else None
        y: Tensor = self.call(self._one_run, x, domains.sizes, weights)
        return y

    def _one_run(self, x: Tensor, sizes: list[int], weights: Tensor | None) -> Tensor:
        with _told_of_rows(self.each_run, sizes, weights):
            y = self.each_run(x.reshape(len(x), *self._shape))
        rows = len(x)
        if not isinstance(y, Tensor) or y.shape[:1] != (rows,) or y[0].numel() != self._outputs:
            received = tuple(y.shape) if isinstance(y, Tensor) else f"a {type(y).__name__}"
            raise ValueError(
                f"The {self.role} {self._title} gets {(rows, *self._shape)} and returns "
                f"{received}. It must return one tensor of shape (rows, outputs), which is "
                f"{(rows, self._outputs)} here."
            )
        return y.reshape(rows, self._outputs)


def _materialise(module: nn.Module, shape: tuple[int, ...]) -> None:
    """Lazy layers, such as `nn.LazyLinear`, make their weights at the first call."""
    if any(map(nn.parameter.is_lazy, module.state_dict(keep_vars=True).values())):
        with torch.no_grad():
            module.eval()(torch.zeros(2, *shape))
        module.train()


def _replace_norms(module: nn.Module, norm: str, domains: int, source: NetworkCode) -> None:
    norms = {name: part for name, part in module.named_modules() if isinstance(part, _BatchNorm)}
    if norm == "weighted" and not norms:
        problem = f"is {source.code}, which has no batch norm for this method to weight. Add one."
        raise SettingError(source.role, problem)
    for name, part in norms.items() if norm != "pooled" else ():
        if type(part).forward not in (_BatchNorm.forward, nn.SyncBatchNorm.forward):
            problem = (
                f"is {source.code}, whose batch norm {name} has a forward of its own. This method "
                "replaces batch norms, so use a plain one there, and a separate layer for the rest."
            )
            raise SettingError(source.role, problem)
        new: nn.Module = nn.Identity()
        if norm == "weighted":
            new = WeightedChannels(part.num_features, domains)
        elif norm == "per_domain" and part.momentum is None:
            problem = f"is per_domain, which needs a momentum in {name}. Give one, or write pooled."
            raise SettingError("batch_norm", problem)
        elif norm == "per_domain":
            new = PerDomainNorm(part, domains)
        module.set_submodule(name, new)


@contextmanager
def _told_of_rows(module: nn.Module, sizes: list[int], weights: Tensor | None) -> Iterator[None]:
    """Tells the norms that depend on the domains whose rows the next batch has."""
    kinds = (PerDomainNorm, WeightedChannels)
    norms: list[Any] = [part for part in module.modules() if isinstance(part, kinds)]
    for norm in norms:
        norm.sizes, norm.shares = sizes, weights
    try:
        yield
    finally:
        for norm in norms:
            norm.sizes, norm.shares = (), None
