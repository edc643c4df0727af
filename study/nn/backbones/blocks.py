"""Cuts a backbone in two at one of its blocks."""

from copy import deepcopy
from functools import lru_cache

import torch
from torch import fx, nn
from torch.nn.modules.batchnorm import _BatchNorm

from study.core.data import ONLY_STATISTICS
from study.core.errors import SettingError
from study.nn.backbones.backbone import Backbone, reason_of


@lru_cache(maxsize=4)
def cut(backbone: Backbone, block: str) -> tuple[nn.Module, nn.Module]:
    """Returns what comes before `block`, from the pixels on, and what leads on to the features.

    The parts are cached, and share the backbone's layers, so copy one before you change it.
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
        return _traced_parts(backbone, f"network.{block}")
    except Exception as error:  # Tracing runs the network's own code, which can raise anything.
        problem = f"is {block}, where the backbone cannot be cut: {reason_of(error)}"
        raise SettingError("finetune", f"{problem} Name another block, or use true.") from error


def batch_norms(network: nn.Module) -> list[_BatchNorm]:
    """Returns the network's batch norms that keep statistics."""
    return [m for m in network.modules() if isinstance(m, _BatchNorm) and m.track_running_stats]


class _Tracer(fx.Tracer):
    """Follows the code of the modules that contain the block, and calls all others as they are."""

    def __init__(self, block: str) -> None:
        super().__init__()
        self._block = block

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return not self._block.startswith(f"{module_qualified_name}.")


def _traced_parts(backbone: Backbone, block: str) -> tuple[nn.Module, nn.Module]:
    pixels, *nodes, output = _Tracer(block).trace(backbone).nodes
    calls = [node for node in nodes if node.op == "call_module" and node.target == block]
    if len(calls) != 1 or len(calls[0].all_input_nodes) != 1:
        raise ValueError("the block is not called exactly once, with one input")
    (middle,), (features,) = calls[0].all_input_nodes, output.all_input_nodes
    before, after = _between(backbone, pixels, middle), _between(backbone, middle, features)
    ramp = torch.linspace(0, 255, 3 * backbone.size**2).view(1, backbone.size, backbone.size, 3)
    with torch.no_grad():
        if not torch.allclose(deepcopy(after)(before(ramp).clone()), backbone(ramp), atol=1e-5):
            raise ValueError("its two parts do not give the same features")
    return before, after


def _between(root: nn.Module, start: fx.Node, end: fx.Node) -> nn.Module:
    """Returns a module that computes `end` from `start`."""
    graph = fx.Graph()
    copies = {start: graph.placeholder("x")}

    def copy(node: fx.Node) -> fx.Node:
        if node not in copies:
            if node.op == "placeholder":
                raise ValueError("later layers also use values from before the block's input")
            copies[node] = graph.node_copy(node, copy)
        return copies[node]

    graph.output(copy(end))
    return fx.GraphModule(root, graph)
