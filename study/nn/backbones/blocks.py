"""Cuts a backbone in two at one of its blocks."""

from collections.abc import Sequence
from copy import deepcopy
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn.modules.batchnorm import _BatchNorm

from study.core.data import ONLY_STATISTICS
from study.core.errors import SettingError
from study.nn.backbones.backbone import Backbone, reason_of


@lru_cache(maxsize=4)
def cut(backbone: Backbone, block: str) -> tuple[nn.Module, nn.Module]:
    """Returns what comes before `block`, from the pixels on, and what leads on to the features.

    The parts are cached, and may share the backbone's layers, so copy one before you change it.
    """
    if block == ONLY_STATISTICS:
        if not batch_norms(backbone):
            problem = f"is {block}, but the backbone has no batch norm. Use false, or name a block."
            raise SettingError("finetune", problem)
        return backbone, nn.Identity()
    if block not in dict(backbone.network.named_modules()).keys() - {""}:
        children = backbone.network.named_children()
        blocks = ", ".join(name for name, child in children if [*child.parameters()])
        choices = f"true, false, {ONLY_STATISTICS}, or a block of the backbone: {blocks}"
        raise SettingError("finetune", f"is {block}, but should be {choices}.")
    try:
        return _parts(backbone, f"network.{block}")
    except Exception as error:  # Tracing runs the network's own code, which can raise anything.
        problem = f"is {block}, where the backbone cannot be cut: {reason_of(error)}"
        raise SettingError("finetune", f"{problem} Name another block, or use true.") from error


def batch_norms(network: nn.Module) -> list[_BatchNorm]:
    """Returns the network's batch norms that keep statistics."""
    return [m for m in network.modules() if isinstance(m, _BatchNorm) and m.track_running_stats]


class _Tracer(fx.Tracer):
    """Runs the network on real pixels up to the block, and records what follows.

    It follows the code of the modules that contain the block, and calls all others as they are.
    """

    def __init__(self, block: str) -> None:
        super().__init__()
        self._block = block
        self._inputs: fx.Proxy | None = None
        self._has_started = False

    def later_part(self, backbone: Backbone) -> fx.GraphModule:
        tracer = self

        class Whole(nn.Module):
            def __init__(self) -> None:
                super().__init__()
                self.network = backbone.network

            def forward(self, x: fx.Proxy) -> Tensor:
                tracer._inputs = x
                features: Tensor = self.network(torch.zeros(1, 3, backbone.size, backbone.size))
                return features.flatten(1)

        graph = self.trace(Whole())
        if not self._has_started:
            raise ValueError("the block is never called")
        return fx.GraphModule(self.root, graph)

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return not self._block.startswith(f"{module_qualified_name}.")

    def call_module(self, m: nn.Module, forward: Any, args: Any, kwargs: Any) -> Any:
        if not self._has_started:
            if self.path_of_module(m) != self._block:
                return forward(*args, **kwargs)
            self._has_started, args = True, (self._inputs, *args[1:])
        return super().call_module(m, forward, args, kwargs)

    def getattr(self, attr: str, attr_val: Any, parameter_proxy_cache: dict[str, Any]) -> Any:
        if not self._has_started:
            return attr_val
        return super().getattr(attr, attr_val, parameter_proxy_cache)


class _ReachedError(Exception):
    """Carries a block's input out of the network."""


class _Stop(nn.Module):
    def forward(self, x: Tensor, *others: Any, **options: Any) -> None:
        raise _ReachedError(x)


class _EarlierPart(nn.Module):
    """Runs a backbone until it calls one of the `later` modules, and returns that one's input."""

    def __init__(self, backbone: Backbone, later: Sequence[str]) -> None:
        super().__init__()
        self.backbone = deepcopy(backbone)
        for name in later:
            self.backbone.set_submodule(name, _Stop())

    def forward(self, pixels: Tensor) -> Tensor:
        try:
            self.backbone(pixels)
        except _ReachedError as reached:
            inputs: Tensor = reached.args[0]
            return inputs
        raise ValueError("the block is never called")


def _parts(backbone: Backbone, block: str) -> tuple[nn.Module, nn.Module]:
    with torch.no_grad():
        after = _Tracer(block).later_part(backbone)
        later = [str(node.target) for node in after.graph.nodes if node.op == "call_module"]
        before = _EarlierPart(backbone, later)
        size = backbone.size
        pixels = torch.linspace(0, 255, 6 * size**2).view(2, size, size, 3)
        if not torch.allclose(after(before(pixels)), backbone(pixels), 1e-4, 1e-5):
            raise ValueError("later layers also use values from before the block's input")
    return before, after
