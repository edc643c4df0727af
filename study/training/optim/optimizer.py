"""Implements AdamW, Adam and Nesterov SGD with per-run learning rate, decay and clipping."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from study.core.settings import TrainingSettings
from study.nn.kernels.library import kernels_for, over_runs, pack

SCHEDULES = ("constant", "cosine", "inverse", "halving")
_EPSILON = 1e-8
_ALIGNMENT = 16
"""Parameters start at multiples of 16 values (64 bytes), for vector loads and fast cuDNN paths."""


def schedule(settings: TrainingSettings, step: Any) -> Any:
    """Returns the learning rate's multiplier after `step` steps (a number or a tensor)."""
    match settings.schedule:
        case "cosine":
            cos = torch.cos if isinstance(step, Tensor) else math.cos
            return 0.5 * (1 + cos(step * (math.pi / settings.steps)))
        case "inverse":
            return (1 + 0.0003 * step) ** -0.75
        case "halving":
            return 0.5 ** (step // settings.halve_every)
        case "constant":
            return 1.0


@dataclass(frozen=True, slots=True)
class _Slot:
    """The position of one parameter in the flat (runs, values) buffer."""

    parameter: nn.Parameter
    start: int
    size: int
    is_slow: bool
    memory_format: torch.memory_format

    @property
    def end(self) -> int:
        """The column at which the next parameter starts."""
        return self.start + -(-self.size // _ALIGNMENT) * _ALIGNMENT

    def columns(self, buffer: Tensor) -> Tensor:
        """Returns the columns of `buffer` that belong to this parameter."""
        return buffer[..., self.start : self.start + self.size]

    def view(self, buffer: Tensor) -> Tensor:
        """Returns those columns in the parameter's shape, keeping a channels-last layout."""
        if self.memory_format == torch.channels_last:
            return self.columns(buffer).as_strided(self.parameter.shape, self.parameter.stride())
        return self.columns(buffer).view(self.parameter.shape)


_Gradients = list[tuple[_Slot, Tensor]]


class Optimizer:
    """Updates each run of a stack as torch.optim would update that run alone.

    The parameters become views of one (runs, values) buffer, so a step takes only a few operations
    for any number of layers. AdamW follows Loshchilov and Hutter, Decoupled Weight Decay
    Regularization (2019).

    Args:
        lr: The learning rates, (runs,).
        weight_decay: The weight decays, (runs,).
        slow: The positions of the parameters whose learning rate is multiplied by `slow_factor`.
    """

    def __init__(
        self,
        parameters: Sequence[nn.Parameter],
        settings: TrainingSettings,
        lr: Tensor,
        weight_decay: Tensor,
        betas: tuple[float, float] = (0.9, 0.999),
        slow: Collection[int] = (),
        slow_factor: float = 1.0,
    ) -> None:
        self.parameters = parameters
        self._settings, self._betas, self._slow_factor = settings, betas, slow_factor
        self._lr, self._decay = lr[:, None].contiguous(), weight_decay[:, None].contiguous()
        runs, end = len(lr), 0
        self._slots: list[_Slot] = []
        for i, parameter in enumerate(parameters):
            is_channels_last = runs == 1 and parameter.is_contiguous(
                memory_format=torch.channels_last
            )
            layout = torch.channels_last if is_channels_last else torch.contiguous_format
            self._slots.append(_Slot(parameter, end, parameter.numel() // runs, i in slow, layout))
            end = self._slots[-1].end
        self._values, self._first_moment = lr.new_zeros(runs, end), lr.new_zeros(runs, end)
        self._second_moment = lr.new_zeros(runs, end) if settings.optimizer != "sgd" else None
        self._gradient: Tensor | None = None
        self._pack_parameters()

    def step(
        self,
        gradients: Sequence[Tensor | None],
        counter: Tensor,
        update: int = 1,
        updates_per_step: int = 1,
    ) -> None:
        """Updates the parameters that have a gradient, and leaves the others as they are.

        `counter` is the number of finished training steps. A training step can update a group
        several times: this is update number `update` (from 1) of `updates_per_step`.
        """
        self._pack_parameters()
        used = [
            (slot, grad)
            for slot, grad in zip(self._slots, gradients, strict=True)
            if grad is not None
        ]
        if not used:
            return
        if functions := kernels_for(self._values):
            self._step_with_kernel(functions, used, counter, update, updates_per_step)
        else:
            self._step_with_torch(used, counter.double(), update, updates_per_step)

    def state(self, run: int) -> dict[str, Tensor]:
        """Returns one run's moments, each as one vector over all parameters."""
        return {
            name: torch.cat([slot.columns(moments[run]) for slot in self._slots])
            for name, moments in self.moments().items()
        }

    def restore(self, states: Sequence[Mapping[str, Tensor]]) -> None:
        """Loads the results of `state`, one for each run of the stack."""
        sizes = [slot.size for slot in self._slots]
        for name, moments in self.moments().items():
            stored = torch.stack([state[name] for state in states]).split(sizes, dim=1)
            for slot, values in zip(self._slots, stored, strict=True):
                slot.columns(moments).copy_(values)

    def finite(self) -> Tensor:
        """Whether each run's parameters are all finite, (runs,)."""
        return self._values.isfinite().all(1)

    def _pack_parameters(self) -> None:
        """Moves into the buffer any parameter outside it, as after an assignment to `data`."""
        memory = self._values.untyped_storage()._cdata
        for slot in self._slots:
            if slot.parameter.untyped_storage()._cdata != memory:
                slot.parameter.data = slot.view(self._values).copy_(slot.parameter.detach())

    def moments(self) -> dict[str, Tensor]:
        """Returns the moments of all runs and parameters, each (runs, values)."""
        return {"first": self._first_moment} | (
            {} if self._second_moment is None else {"second": self._second_moment}
        )

    def _step_with_kernel(
        self, functions: Any, used: _Gradients, counter: Tensor, update: int, updates_per_step: int
    ) -> None:
        """Runs the update in descent.c, which reads the gradients without packing them first."""
        dense = [gradient.contiguous(memory_format=slot.memory_format) for slot, gradient in used]
        parts: list[int] = []
        for (slot, _), gradient in zip(used, dense, strict=True):
            parts += (slot.start, slot.size, slot.is_slow, gradient.data_ptr())
        runs, size = self._values.shape
        settings = self._settings
        tensors = (
            self._values,
            self._first_moment,
            self._second_moment,
            self._lr,
            self._decay,
            counter,
        )
        addresses = [0 if tensor is None else tensor.data_ptr() for tensor in tensors]
        fields = (
            size,
            *addresses,
            len(used),
            update,
            updates_per_step,
            SCHEDULES.index(settings.schedule),
        )
        rates = (settings.steps, self._slow_factor, settings.clip or math.inf, *self._betas)
        options = min(settings.halve_every, 2**62), settings.optimizer == "adam"
        descent = pack((*fields, *options), *rates, _EPSILON)
        over_runs(functions.descend, runs, descent, pack(parts))

    def _step_with_torch(
        self, used: _Gradients, step: Tensor, update: int, updates_per_step: int
    ) -> None:
        if self._gradient is None:
            self._gradient = torch.zeros_like(self._values)
        for slot, gradient in used:
            slot.view(self._gradient).copy_(gradient)
        if self._settings.clip is not None:
            norm = torch.linalg.vector_norm(self._gradient, dim=1, keepdim=True)
            self._gradient.mul_((self._settings.clip / (norm + 1e-6)).clamp(max=1))
        momentum, second_momentum = self._betas
        lr = self._lr * schedule(self._settings, step)
        if self._second_moment is not None:
            updates = step * updates_per_step + update
            correction = (1 - second_momentum**updates).sqrt()
            unbias = correction / (1 - momentum**updates)
        for columns, is_slow in _merged_ranges([slot for slot, _ in used]):
            values, gradient, first = (
                buffer[:, columns] for buffer in (self._values, self._gradient, self._first_moment)
            )
            rate = lr * self._slow_factor if is_slow else lr
            if self._second_moment is None:
                gradient.addcmul_(values, self._decay)
                torch.add(gradient, first, alpha=momentum, out=first)
                values.addcmul_(gradient.add_(first, alpha=momentum), rate, value=-1)
            else:
                if self._settings.optimizer == "adam":
                    gradient.addcmul_(values, self._decay)
                else:
                    values.mul_(1 - rate * self._decay)
                first.lerp_(gradient, 1 - momentum)
                second = self._second_moment[:, columns].lerp_(
                    gradient.square_(), 1 - second_momentum
                )
                denominator = torch.sqrt(second, out=gradient).add_(_EPSILON * correction)
                values.addcmul_(
                    torch.div(first, denominator, out=gradient), rate * unbias, value=-1
                )
        self._gradient.zero_()


def _merged_ranges(slots: Sequence[_Slot]) -> list[tuple[slice, bool]]:
    """Merges adjacent slots with the same learning rate into ranges of columns."""
    joined: list[tuple[slice, bool]] = []
    for slot in slots:
        touches = joined and (joined[-1][0].stop, joined[-1][1]) == (slot.start, slot.is_slow)
        start = joined.pop()[0].start if touches else slot.start
        joined.append((slice(start, slot.end), slot.is_slow))
    return joined
