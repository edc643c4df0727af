"""Compares one replayed step with an eager one, before a recording of a user's code is trusted."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from study.training.step.training_step import Step

_TOLERANCE = 1e-6


def replays_alike(
    step: Step, done: int, replay: Callable[[], object], changed: Sequence[Tensor]
) -> bool:
    """Takes one eager step, and returns whether a replay from the same state gives the same.

    The eager step's result is what stays. `changed` has the tensors that the step is known to change
    in place, apart from its own state.
    """
    tensors, device = [*step.tensors(), *changed], step.model.stack.device
    generator = torch.cuda if device.type == "cuda" else torch

    def saved() -> tuple[list[Tensor], Tensor]:
        return [tensor.detach().clone() for tensor in tensors], generator.get_rng_state()

    def restore(values: list[Tensor], random_state: Tensor) -> None:
        for tensor, value in zip(tensors, values, strict=True):
            tensor.detach().copy_(value)
        generator.set_rng_state(random_state)

    before = saved()
    step(done)
    after = saved()
    restore(*before)
    replay()
    is_alike = all(
        torch.allclose(replayed, eager, _TOLERANCE, _TOLERANCE**2, equal_nan=True)
        for replayed, eager in zip(tensors, after[0], strict=True)
    )
    restore(*after)
    return is_alike
