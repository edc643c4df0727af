"""AdamW and Nesterov SGD with a learning rate, weight decay and clipping per run."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from study.core.settings import TrainingSettings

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

    The parameters become views of one (runs, values) buffer, so a step is a few operations
    however many layers there are. `factors` scale the learning rate of each parameter.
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
        self._lr = lr[:, None]
        self._decay = weight_decay[:, None]
        self._values = self._flatten([parameter.detach() for parameter in parameters])
        sizes = [parameter.numel() // len(lr) for parameter in parameters]
        for parameter, values in zip(parameters, self._values.split(sizes, dim=1), strict=True):
            parameter.data = values.view(parameter.shape)
        if set(factors) - {1}:
            repeats = torch.tensor(sizes, device=lr.device)
            self._lr = self._lr * lr.new_tensor(factors).repeat_interleave(repeats)
        self._first = torch.zeros_like(self._values)
        self._second = torch.zeros_like(self._values)
        self._steps = 0

    def step(self, losses: Tensor) -> None:
        """Descends each run's loss. Their sum leaves a run's gradient as it would be alone."""
        parts = torch.autograd.grad(losses.sum(), self._parameters, materialize_grads=True)
        gradient = self._flatten(parts)
        if self._settings.clip is not None:
            norm = torch.linalg.vector_norm(gradient, dim=1, keepdim=True)
            gradient.mul_((self._settings.clip / (norm + 1e-6)).clamp(max=1))
        lr = self._lr * schedule(self._settings, self._steps)
        self._steps += 1
        if self._settings.optimizer == "sgd":
            self._sgd(gradient, lr)
        else:
            self._adamw(gradient, lr)

    def state(self, run: int) -> dict[str, Tensor]:
        moments = {"first": self._first[run], "second": self._second[run]}
        return moments if self._settings.optimizer == "adamw" else {"first": moments["first"]}

    def restore(self, states: Sequence[Mapping[str, Tensor]], steps: int) -> None:
        self._steps = steps
        for run, state in enumerate(states):
            for name, values in self.state(run).items():
                values.copy_(state[name])

    def finite(self) -> Tensor:
        """Whether each run's parameters are all finite, (runs,)."""
        return self._values.isfinite().all(1)

    def _sgd(self, gradient: Tensor, lr: Tensor) -> None:
        gradient.addcmul_(self._values, self._decay)
        torch.add(gradient, self._first, alpha=_MOMENTUM, out=self._first)
        self._values.addcmul_(gradient.add_(self._first, alpha=_MOMENTUM), lr, value=-1)

    def _adamw(self, gradient: Tensor, lr: Tensor) -> None:
        self._first.lerp_(gradient, 1 - _MOMENTUM)
        self._second.lerp_(gradient.square_(), 1 - _SECOND_MOMENTUM)
        correction = math.sqrt(1 - _SECOND_MOMENTUM**self._steps)
        spread = torch.sqrt(self._second, out=gradient).add_(_EPSILON * correction)
        direction = torch.div(self._first, spread, out=gradient)
        self._values.mul_(1 - lr * self._decay)
        self._values.addcmul_(direction, lr, value=-correction / (1 - _MOMENTUM**self._steps))

    def _flatten(self, tensors: Sequence[Tensor]) -> Tensor:
        return torch.cat([tensor.reshape(len(self._lr), -1) for tensor in tensors], dim=1)
