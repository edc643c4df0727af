"""Supports torch.optim optimisers that a method creates and steps itself, inside its loss."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler
from torch.optim.optimizer import register_optimizer_step_pre_hook


class MethodOptimizers:
    """The optimisers that are attributes of a model. The engine does not step their parameters."""

    def __init__(self, model: nn.Module, runs: int) -> None:
        self._runs = runs
        attributes = [value for module in model.modules() for value in vars(module).values()]
        optimizers = dict.fromkeys(value for value in attributes if isinstance(value, Optimizer))
        self._schedulers = [value for value in attributes if isinstance(value, LRScheduler)]
        self._groups = [group for optimizer in optimizers for group in optimizer.param_groups]
        self._pairs = [
            (optimizer, parameter)
            for optimizer in optimizers
            for parameter in _parameters_of(optimizer)
        ]
        self.parameters = [parameter for _, parameter in self._pairs]

    def state(self, run: int) -> dict[str, Tensor]:
        """Returns one run's moments, the learning rates and each scheduler's last epoch."""
        if not self._pairs:
            return {}
        rates = torch.tensor([float(group["lr"]) for group in self._groups], dtype=torch.float64)
        epochs = torch.tensor([scheduler.last_epoch for scheduler in self._schedulers])
        return {"rates": rates, "epochs": epochs} | {
            f"{i} {name}": (value[run : run + 1] if self._is_stacked(value) else value).clone()
            for i, (optimizer, parameter) in enumerate(self._pairs)
            for name, value in optimizer.state.get(parameter, {}).items()
            if isinstance(value, Tensor)
        }

    def restore(self, states: Sequence[Mapping[str, Tensor]]) -> None:
        """Loads the results of `state`, one for each run of the stack."""
        if not (moments := dict(states[0])):
            return
        for group, rate in zip(self._groups, moments.pop("rates").tolist(), strict=True):
            group["lr"] = rate
        for scheduler, epoch in zip(self._schedulers, moments.pop("epochs").tolist(), strict=True):
            scheduler.last_epoch = epoch
        for key, value in moments.items():
            position, _, name = key.partition(" ")
            optimizer, parameter = self._pairs[int(position)]
            if self._is_stacked(value):
                value = torch.cat([state[key] for state in states])
            is_count = name == "step" and not optimizer.defaults.get("fused")
            optimizer.state[parameter][name] = value if is_count else value.to(parameter.device)

    def _is_stacked(self, value: Tensor) -> bool:
        return self._runs > 1 and value.ndim > 0


@contextmanager
def forbid_other_optimizers(parameters: Collection[nn.Parameter]) -> Iterator[None]:
    """Raises an error if a torch.optim optimiser steps one of `parameters` inside the block.

    The engine steps these parameters, so they would be updated twice.
    """
    engine_parameters = set(map(id, parameters))

    def check_optimizer(optimizer: Optimizer, *arguments: Any) -> None:
        if not engine_parameters.isdisjoint(map(id, _parameters_of(optimizer))):
            raise ValueError(
                f"The method's own {type(optimizer).__name__} steps parameters that the engine "
                "steps too. Declare them in parameter_groups and update_phases, or make the "
                "optimiser in __init__ as an attribute of the method."
            )

    with register_optimizer_step_pre_hook(check_optimizer):
        yield


def _parameters_of(optimizer: Optimizer) -> list[nn.Parameter]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]
