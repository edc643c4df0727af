"""Puts the kernels behind a model's layers."""

from torch import nn

from study.nn.flows.splines import Spline
from study.nn.kernels.mlp import fuse_mlp
from study.nn.kernels.spline import fuse_spline
from study.nn.layers import MLP


def fuse(model: nn.Module) -> None:
    """An `Optimizer` must hold the parameters already, and they must stay where they are.

    A kernel adds to their `grad` whenever a backward pass goes through it, and has no second
    derivative.
    """
    for module in model.modules():
        if all(each.grad is not None for each in module.parameters()):
            if isinstance(module, MLP):
                fuse_mlp(module)
            elif isinstance(module, Spline):
                fuse_spline(module)
