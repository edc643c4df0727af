"""Lets `encode`, `predict` and `elbo` share one pass through the encoder."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn

from study.methods.parts.own_networks import OwnNetwork
from study.nn.layers import MLP


@contextmanager
def reusing_outputs(model: nn.Module) -> Iterator[None]:
    """Makes each network in evaluation mode reuse its last output for the same input.

    Inside the block, the weights must not change and no gradient may be needed.
    """
    kinds = (MLP, OwnNetwork)
    networks = [net for net in model.modules() if type(net) in kinds and "forward" not in vars(net)]
    for network in networks:
        vars(network)["forward"] = _CachedForward(network)
    try:
        yield
    finally:
        for network in networks:
            del vars(network)["forward"]


class _CachedForward:
    """Wraps a network's `forward`, and caches its last input and output."""

    def __init__(self, network: nn.Module) -> None:
        self._network = network
        self._forward: Callable[..., Tensor] = network.forward
        self._inputs: tuple[Any, ...] = ()
        self._version = -1
        self._output: Tensor | None = None

    def __call__(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if kwargs or x.requires_grad or any(part.training for part in self._network.modules()):
            return self._forward(x, *args, **kwargs)
        inputs = (x, *args)
        # A tensor's version rises when it is changed in place.
        is_same = [*map(id, inputs), x._version] == [*map(id, self._inputs), self._version]
        if self._output is None or not is_same:
            self._inputs, self._version, self._output = inputs, x._version, self._forward(*inputs)
        return self._output.clone()
