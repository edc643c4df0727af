"""AdamW and Nesterov SGD with a learning rate, weight decay and clipping per run."""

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
"""In values. Every parameter starts on 64 bytes, as vector loads and cuDNN's fast paths want."""


def schedule(settings: TrainingSettings, step: Any) -> Any:
    """The factor on the learning rate after `step` steps, a number or a tensor like `step`."""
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
    """Where one parameter lies among a run's values."""

    parameter: nn.Parameter
    start: int
    size: int
    is_slow: bool
    memory_format: torch.memory_format

    @property
    def end(self) -> int:
        """Where the next one starts."""
        return self.start + -(-self.size // _ALIGNMENT) * _ALIGNMENT

    def columns(self, buffer: Tensor) -> Tensor:
        return buffer[..., self.start : self.start + self.size]

    def view(self, buffer: Tensor) -> Tensor:
        """Its columns in the parameter's shape. Channels that are last in memory stay so."""
        if self.memory_format == torch.channels_last:
            return self.columns(buffer).as_strided(self.parameter.shape, self.parameter.stride())
        return self.columns(buffer).view(self.parameter.shape)


_Gradients = list[tuple[_Slot, Tensor]]


class Optimizer:
    """Takes the steps that torch.optim would take for each run alone.

    The parameters become views of one (runs, values) buffer, so a step is a few operations however
    many layers there are.

    Args:
        lr: (runs,), as is `weight_decay`.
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
            is_last = runs == 1 and parameter.is_contiguous(memory_format=torch.channels_last)
            layout = torch.channels_last if is_last else torch.contiguous_format
            self._slots.append(_Slot(parameter, end, parameter.numel() // runs, i in slow, layout))
            end = self._slots[-1].end
        self._values, self._first = lr.new_zeros(runs, end), lr.new_zeros(runs, end)
        self._second = lr.new_zeros(runs, end) if settings.optimizer == "adamw" else None
        self._gradient: Tensor | None = None
        self._reclaim()

    def step(
        self, gradients: Sequence[Tensor | None], counter: Tensor, turn: int = 1, turns: int = 1
    ) -> None:
        """Updates the parameters that have a gradient, and leaves the others as they are.

        `counter` steps are done, and this is update number `turn` of the `turns` in each.
        """
        self._reclaim()
        used = [(s, g) for s, g in zip(self._slots, gradients, strict=True) if g is not None]
        if not used:
            return
        if functions := kernels_for(self._values):
            self._descend_fused(functions, used, counter, turn, turns)
        else:
            self._descend(used, counter.double(), turn, turns)

    def state(self, run: int) -> dict[str, Tensor]:
        """One run's moments, with the parameters end to end."""
        return {
            name: torch.cat([slot.columns(moments[run]) for slot in self._slots])
            for name, moments in self._moments().items()
        }

    def restore(self, states: Sequence[Mapping[str, Tensor]]) -> None:
        sizes = [slot.size for slot in self._slots]
        for name, moments in self._moments().items():
            stored = torch.stack([state[name] for state in states]).split(sizes, dim=1)
            for slot, values in zip(self._slots, stored, strict=True):
                slot.columns(moments).copy_(values)

    def finite(self) -> Tensor:
        """Whether each run's parameters are all finite, (runs,)."""
        return self._values.isfinite().all(1)

    def _reclaim(self) -> None:
        """Moves the parameters into the buffer, also after a method has assigned to `data`."""
        memory = self._values.untyped_storage()._cdata
        for slot in self._slots:
            if slot.parameter.untyped_storage()._cdata != memory:
                slot.parameter.data = slot.view(self._values).copy_(slot.parameter.detach())

    def _moments(self) -> dict[str, Tensor]:
        return {"first": self._first} | ({} if self._second is None else {"second": self._second})

    def _descend_fused(
        self, functions: Any, used: _Gradients, counter: Tensor, turn: int, turns: int
    ) -> None:
        """Through descent.c, which reads each gradient where autograd left it."""
        dense = [gradient.contiguous(memory_format=slot.memory_format) for slot, gradient in used]
        parts: list[int] = []
        for (slot, _), gradient in zip(used, dense, strict=True):
            parts += (slot.start, slot.size, slot.is_slow, gradient.data_ptr())
        runs, size = self._values.shape
        settings = self._settings
        tensors = (self._values, self._first, self._second, self._lr, self._decay, counter)
        addresses = [0 if tensor is None else tensor.data_ptr() for tensor in tensors]
        fields = (size, *addresses, len(used), turn, turns, SCHEDULES.index(settings.schedule))
        rates = (settings.steps, self._slow_factor, settings.clip or math.inf, *self._betas)
        descent = pack((*fields, min(settings.halve_every, 2**62)), *rates, _EPSILON)
        over_runs(functions.descend, runs, descent, pack(parts))

    def _descend(self, used: _Gradients, step: Tensor, turn: int, turns: int) -> None:
        if self._gradient is None:
            self._gradient = torch.zeros_like(self._values)
        for slot, gradient in used:
            slot.view(self._gradient).copy_(gradient)
        if self._settings.clip is not None:
            norm = torch.linalg.vector_norm(self._gradient, dim=1, keepdim=True)
            self._gradient.mul_((self._settings.clip / (norm + 1e-6)).clamp(max=1))
        momentum, second_momentum = self._betas
        lr = self._lr * schedule(self._settings, step)
        if self._second is not None:
            updates = step * turns + turn
            correction = (1 - second_momentum**updates).sqrt()
            unbias = correction / (1 - momentum**updates)
        for columns, is_slow in _stretches([slot for slot, _ in used]):
            values, gradient, first = (
                buffer[:, columns] for buffer in (self._values, self._gradient, self._first)
            )
            rate = lr * self._slow_factor if is_slow else lr
            if self._second is None:
                gradient.addcmul_(values, self._decay)
                torch.add(gradient, first, alpha=momentum, out=first)
                values.addcmul_(gradient.add_(first, alpha=momentum), rate, value=-1)
            else:
                first.lerp_(gradient, 1 - momentum)
                second = self._second[:, columns].lerp_(gradient.square_(), 1 - second_momentum)
                spread = torch.sqrt(second, out=gradient).add_(_EPSILON * correction)
                values.mul_(1 - rate * self._decay)
                values.addcmul_(torch.div(first, spread, out=gradient), rate * unbias, value=-1)
        self._gradient.zero_()


def _stretches(slots: Sequence[_Slot]) -> list[tuple[slice, bool]]:
    """The slots' columns, joined where they touch and are equally slow."""
    joined: list[tuple[slice, bool]] = []
    for slot in slots:
        touches = joined and (joined[-1][0].stop, joined[-1][1]) == (slot.start, slot.is_slow)
        start = joined.pop()[0].start if touches else slot.start
        joined.append((slice(start, slot.end), slot.is_slow))
    return joined
