"""Brings a stack's weights to the host."""

from functools import cached_property

import torch
from torch import Tensor

from study.methods.base import CPU, Method


class HostWeights:
    """Gives copies of single members' weights, at one transfer a tensor for the whole stack.

    It holds for one checkpoint: make a new one after the model has trained on.
    """

    def __init__(self, model: Method) -> None:
        self._model = model

    def __call__(self, member: int) -> dict[str, Tensor]:
        """A copy of one member's parameters and buffers, as a stack of one."""
        stacked = self._model.stack.size > 1
        return {
            name: (values[member : member + 1] if stacked else values).clone(
                memory_format=torch.contiguous_format
            )
            for name, values in self._state.items()
        }

    @cached_property
    def _state(self) -> dict[str, Tensor]:
        return {name: values.to(CPU) for name, values in self._model.state_dict().items()}
