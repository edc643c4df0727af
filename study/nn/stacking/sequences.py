"""Sends the layers of an `nn.Sequential` that form an MLP through the C kernel in one call."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn
from torch.overrides import handle_torch_function

from study.nn.kernels.mlp import Network, fits_kernel, fused_mlp
from study.nn.layers import is_unmodified
from study.nn.stacking.operations import Operations, Rules
from study.nn.stacking.per_domain import PerDomainNorm


@dataclass
class _Block:
    """A linear layer, and those of a batch norm, an activation and dropout that follow it."""

    linear: nn.Linear
    norm: Any = None
    slope: float | None = None
    dropout: float = 0.0
    length: int = 1


class _DeclinedError(Exception):
    """The kernel is off, or cannot compute these layers."""


class _FusedSequential(nn.Sequential):
    def forward(self, input: Any) -> Any:
        modules, x = list(self), input
        while modules:
            blocks = _leading_mlp(modules) if isinstance(x, Tensor) and x.ndim == 2 else []
            length = max(1, sum(block.length for block in blocks))
            x = _apply(x, modules[:length], blocks) if length > 1 else modules[0](x)
            del modules[:length]
        return x


def fuse_sequences(network: nn.Module) -> None:
    """Changes how each `nn.Sequential` in `network` computes, but not what."""
    for module in network.modules():
        if type(module).forward is nn.Sequential.forward:
            module.__class__ = type(type(module).__name__, (_FusedSequential, type(module)), {})


def _apply(x: Tensor, modules: Sequence[nn.Module], blocks: Sequence[_Block]) -> Tensor:
    if (y := handle_torch_function(_fused, (x,), x, blocks)) is not None:
        return y
    for module in modules:
        x = module(x)
    return x


def _fused(x: Tensor, blocks: Sequence[_Block]) -> None:
    """It has a meaning only as the key of its rule."""


def _fused_rule(operations: Operations, _: Any, x: Tensor, blocks: Sequence[_Block]) -> Any:
    first, norms = blocks[0], [block.norm for block in blocks if block.norm]
    dropped = [block.linear.out_features for block in blocks if block.dropout]
    training = all(norm.training for norm in norms)
    sizes = getattr(first.norm, "sizes", [len(x)])
    tensors = [tensor for block in blocks for tensor in (block.linear.weight, block.linear.bias)]
    for norm in norms:
        tensors += (norm.weight, norm.bias, norm.running_mean, norm.running_var)

    def mlp(x: Tensor, *own: Tensor) -> Tensor:
        layers = [[own[2 * i], own[2 * i + 1][..., None]] for i in range(len(blocks))]
        running = []
        for layer, i in zip(layers, range(2 * len(blocks), len(own), 4), strict=False):
            layer += own[i : i + 2]
            mean, var = (values.view(len(x), len(sizes), -1) for values in own[i + 2 : i + 4])
            running.append((mean, var))
        activated = sum(block.slope is not None for block in blocks)
        settings = (activated, first.slope or 0.0, first.dropout, sizes, training)
        network = Network(layers, running, *settings, noise=[])
        if not fits_kernel(x, network):
            raise _DeclinedError
        network.noise = [operations.noise.uniform(size, x.shape[1]).mT for size in dropped]
        y = fused_mlp(x, network)
        assert y is not None
        return y

    try:
        y = operations.on_all_runs(mlp, x, *tensors)
    except _DeclinedError:
        return None
    for norm in norms:
        if training and isinstance(norm, nn.BatchNorm1d):
            norm.num_batches_tracked.add_(1)  # type: ignore[union-attr]
    return y


RULES: Rules = {_fused: _fused_rule}


def _leading_mlp(modules: Sequence[nn.Module]) -> list[_Block]:
    """The kernel has one slope and one rate of dropout. Its layers may only get simpler."""
    blocks: list[_Block] = []
    while block := _leading_block(modules[sum(block.length for block in blocks) :]):
        if blocks and (
            block.slope not in (None, blocks[-1].slope)
            or block.dropout not in (0, blocks[-1].dropout)
            or (block.norm and _kind_of(block.norm) != _kind_of(blocks[-1].norm))
        ):
            break
        blocks.append(block)
    return blocks


def _leading_block(modules: Sequence[nn.Module]) -> _Block | None:
    rest: list[Any] = list(modules[:4])

    def take(*classes: type) -> Any:
        is_next = rest and any(is_unmodified(rest[0], kind) for kind in classes)
        return rest.pop(0) if is_next else None

    if not (linear := take(nn.Linear)) or linear.bias is None:
        return None
    norm, activation = take(nn.BatchNorm1d, PerDomainNorm), take(nn.ReLU, nn.LeakyReLU)
    slope = getattr(activation, "negative_slope", 0.0)
    if not activation or not 0 <= slope <= 1 or (norm and not _has_default_settings(norm)):
        return _Block(linear)
    block = _Block(linear, norm, slope, length=2 + bool(norm))
    if (dropout := take(nn.Dropout)) and dropout.p < 1:
        block.dropout, block.length = dropout.p if dropout.training else 0.0, block.length + 1
    return block


def _kind_of(norm: nn.Module | None) -> tuple[type, bool]:
    return type(norm), bool(norm and norm.training)


def _has_default_settings(norm: Any) -> bool:
    tensors = (norm.weight, norm.bias, norm.running_mean)
    is_whole = getattr(norm, "track_running_stats", True) and all(
        tensor is not None for tensor in tensors
    )
    return is_whole and (norm.eps, norm.momentum) == (1e-5, 0.1)
