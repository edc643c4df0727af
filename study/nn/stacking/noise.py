"""Lets dropout and other noise in an ordinary module come from each run's own stream.

The draws are then the same in any stack and on any device, and a recorded step makes new ones.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from study.nn.stacking.operations import Operations, Rules

_Function = Callable[..., Any]


def _dropout(
    operations: Operations,
    function: _Function,
    input: Tensor,
    p: float = 0.5,
    training: bool = True,
    inplace: bool = False,
) -> Tensor:
    if not training or not 0 < p < 1:
        return function(input, p, training, inplace)
    spatial = {F.dropout1d: 1, F.dropout2d: 2, F.dropout3d: 3}.get(function, 0)
    kept = max(input.ndim - spatial, min(2, input.ndim)) if spatial > 1 else input.ndim - spatial
    shape = (*input.shape[:kept], *[1] * (input.ndim - kept))

    def factors() -> Tensor:
        # The draws lie in memory as the activations do: the rows last, or else the channels.
        if len(shape) == 2:
            draws = operations.noise.uniform(*shape[::-1]).mT
        elif len(shape) > 2:
            draws = operations.noise.uniform(shape[0], *shape[2:], shape[1]).movedim(-1, 2)
        else:
            draws = operations.noise.uniform(*shape)
        return draws.ge_(p).div_(1 - p).to(input.dtype)

    mask = operations.on_all_runs(factors)
    return input.mul_(mask) if inplace else input * mask


def _draw(
    kind: str, operations: Operations, function: _Function, *size: Any, **options: Any
) -> Tensor:
    """Stands for `rand`, `randn`, `rand_like` and `randn_like`."""
    if options.keys() - {"size", "dtype", "device"} or not (size or "size" in options):
        return function(*size, **options)
    first = size[0] if size else options["size"]
    if function in (torch.rand_like, torch.randn_like):
        shape, dtype = first.shape, options.get("dtype") or first.dtype
    else:
        shape, dtype = size if isinstance(first, int) else first, options.get("dtype")
    draws = operations.on_all_runs(lambda: getattr(operations.noise, kind)(*shape))
    return draws.to(dtype) if dtype else draws


def _attention(
    operations: Operations,
    function: _Function,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> Tensor:
    # `vmap` has no rule for the other kernels.
    with sdpa_kernel(SDPBackend.MATH):
        attend = partial(function, query, key, attn_mask=attn_mask, is_causal=is_causal, **options)
        if not dropout_p:
            return attend(value)
        # With the identity matrix as the values, the result is the attention weights.
        identity = torch.eye(key.shape[-2], dtype=value.dtype, device=value.device)
        weights = attend(identity.expand(*value.shape[:-1], -1))
    return _dropout(operations, F.dropout, weights, dropout_p) @ value


def _with_rules_inside(
    operations: Operations, function: _Function, *arguments: Any, **options: Any
) -> Any:
    """PyTorch would switch the rules off for what this function calls."""
    with operations:
        return torch.overrides.redispatch_function(function, (Tensor,), arguments, options)


RULES: Rules = {
    F.dropout: _dropout,
    F.dropout1d: _dropout,
    F.dropout2d: _dropout,
    F.dropout3d: _dropout,
    **dict.fromkeys((torch.rand, torch.rand_like), partial(_draw, "uniform")),
    **dict.fromkeys((torch.randn, torch.randn_like), partial(_draw, "normal")),
    F.scaled_dot_product_attention: _attention,
    **(
        {F.multi_head_attention_forward: _with_rules_inside}
        if hasattr(torch.overrides, "redispatch_function")
        else {}
    ),
}
