"""Copies a stack's weights to the host."""

from functools import cached_property

import torch
from torch import Tensor

from study.methods.base import CPU, Method


class HostWeights:
    """Copies out single members' weights, with one transfer per tensor for the whole stack.

    It is valid for one checkpoint. Create a new one after further training.
    """

    def __init__(self, model: Method) -> None:
        self._model = model

    def __call__(self, member: int) -> dict[str, Tensor]:
        """Returns a copy of one member's parameters and buffers, as a stack of one."""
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
