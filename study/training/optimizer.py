"""AdamW and Nesterov SGD with a learning rate, weight decay and clipping per run."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from study.core.settings import TrainingSettings
from study.nn.kernels.descent import fused_descent

_MOMENTUM = 0.9
_SECOND_MOMENTUM = 0.999
_EPSILON = 1e-8


def schedule(settings: TrainingSettings, step: int) -> float:
    """The factor on the learning rate after `step` steps."""
    match settings.schedule:
        case "cosine":
            return 0.5 * (1 + math.cos(math.pi * step / settings.steps))
        case "inverse":
            return float((1 + 0.0003 * step) ** -0.75)
        case "halving":
            return 0.5 ** (step // settings.halve_every)
        case "constant":
            return 1.0


class Optimizer:
    """Takes the steps that torch.optim would take for each run alone.

    The parameters become views of one (runs, values) buffer and their `grad` of another, so a step
    is a few operations however many layers there are. `factors` scale each one's learning rate.
    """

    def __init__(
        self,
        parameters: Sequence[nn.Parameter],
        settings: TrainingSettings,
        lr: Tensor,
        weight_decay: Tensor,
        factors: Sequence[float] = (),
    ) -> None:
        self._parameters = parameters
        self._settings = settings
        self._lr = lr[:, None].contiguous()
        self._decay = weight_decay[:, None].contiguous()
        sizes = [parameter.numel() // len(lr) for parameter in parameters]
        self._values, self._gradient, self._first = lr.new_zeros(3, len(lr), sum(sizes)).unbind()
        self._second = torch.zeros_like(self._first) if settings.optimizer == "adamw" else None
        self._gradients = _views(self._gradient, sizes, parameters)
        places = zip(_views(self._values, sizes, parameters), self._gradients, strict=True)
        for parameter, (values, gradient) in zip(parameters, places, strict=True):
            parameter.data, parameter.grad = values.copy_(parameter.detach()), gradient
        self._factors = None
        if set(factors) - {1}:
            self._factors = lr.new_tensor(factors).repeat_interleave(
                lr.new_tensor(sizes, dtype=torch.long)
            )
        self._fused = fused_descent(
            self._values,
            (self._gradient, self._first, self._second, self._lr, self._decay, self._factors),
            (settings.clip or math.inf, _MOMENTUM, _SECOND_MOMENTUM, _EPSILON),
        )
        self._steps = 0

    def step(self, losses: Tensor) -> None:
        """Descends each run's loss. Their sum leaves a run's gradient as it would be alone."""
        parts = torch.autograd.grad(losses.sum(), self._parameters, allow_unused=True)
        for gradient, part in zip(self._gradients, parts, strict=True):
            if part is not None:
                gradient.add_(part)
        factor = schedule(self._settings, self._steps)
        self._steps += 1
        (self._fused or self._descend)(factor, self._steps)

    def state(self, run: int) -> dict[str, Tensor]:
        moments = {"first": self._first, "second": self._second}
        return {name: each[run] for name, each in moments.items() if each is not None}

    def restore(self, states: Sequence[Mapping[str, Tensor]], steps: int) -> None:
        self._steps = steps
        for run, state in enumerate(states):
            for name, values in self.state(run).items():
                values.copy_(state[name])

    def finite(self) -> Tensor:
        """Whether each run's parameters are all finite, (runs,)."""
        return self._values.isfinite().all(1)

    def _descend(self, factor: float, steps: int) -> None:
        values, gradient, first = self._values, self._gradient, self._first
        if self._settings.clip is not None:
            norm = torch.linalg.vector_norm(gradient, dim=1, keepdim=True)
            gradient.mul_((self._settings.clip / (norm + 1e-6)).clamp(max=1))
        lr = self._lr * (factor if self._factors is None else factor * self._factors)
        if self._second is None:
            gradient.addcmul_(values, self._decay)
            torch.add(gradient, first, alpha=_MOMENTUM, out=first)
            values.addcmul_(gradient.add_(first, alpha=_MOMENTUM), lr, value=-1)
        else:
            first.lerp_(gradient, 1 - _MOMENTUM)
            self._second.lerp_(gradient.square_(), 1 - _SECOND_MOMENTUM)
            correction = math.sqrt(1 - _SECOND_MOMENTUM**steps)
            spread = torch.sqrt(self._second, out=gradient).add_(_EPSILON * correction)
            direction = torch.div(first, spread, out=gradient)
            values.mul_(1 - lr * self._decay)
            values.addcmul_(direction, lr, value=-correction / (1 - _MOMENTUM**steps))
        gradient.zero_()


def _views(buffer: Tensor, sizes: Sequence[int], parameters: Sequence[Tensor]) -> list[Tensor]:
    """The buffer's columns in the parameters' shapes. Channels that are last in memory stay so."""
    views = []
    for columns, parameter in zip(buffer.split(list(sizes), dim=1), parameters, strict=True):
        if len(buffer) == 1 and parameter.is_contiguous(memory_format=torch.channels_last):
            views.append(columns.as_strided(parameter.shape, parameter.stride()))
        else:
            views.append(columns.view(parameter.shape))
    return views
