"""The `report` callback of a user's training function."""

import math
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook

from study.core.events import Checkpoint, Event, Metrics
from study.core.scores import DIRECTIONS
from study.methods.base import CPU, Member, Stack
from study.methods.script import Script
from study.training.checkpoints.selector import CheckpointSelector
from study.training.data.batches import StackedRows
from study.training.evaluation.evaluator import Evaluator
from study.training.job import Job

_MOST_REPORTS = 1000
_RESERVED = {*DIRECTIONS, "restart", "variety"} - {"validation_loss", "elbo"}
Model = Callable[[Tensor], Any]


class Diverged(BaseException):
    """Ends a function whose model's outputs are not finite. `except Exception` lets it pass."""


class Reporter:
    """Scores each reported model as a checkpoint, and passes its events to `send`.

    Args:
        device: Where the inputs go for a model that is not a module with parameters.
    """

    def __init__(
        self, method: type[Script], job: Job, device: torch.device, send: Callable[[Event], None]
    ) -> None:
        self._job, self._device, self._send = job, device, send
        self._script = method(job.settings, Stack([Member(job.settings, job.seed)], job.data.shape))
        self._evaluators: dict[bool, Evaluator] = {}
        self.selector = CheckpointSelector(0, job.settings, 0, job.data)
        self.selector.left_out = list(job.left_out)

    def report(
        self, model: Model | None, step: int | None, encode: Model | None, values: dict[str, Any]
    ) -> Metrics:
        """Records a checkpoint, and returns those of its scores that read no target label."""
        step = self._next_step(step)
        if reserved := _RESERVED & values.keys():
            raise ValueError(f"The study computes {min(reserved)} itself. Report another name.")
        if not all(part is None or callable(part) for part in (model, encode)) or (
            model is None and encode is None
        ):
            raise TypeError("report needs the model, as in report(model, loss=0.3), or an encode.")
        own = {name: float(torch.as_tensor(value).detach()) for name, value in values.items()}
        predict = None if model is None else self._predictor(model)
        latents = (lambda x: x[:, :1]) if encode is None else self._on_cpu(encode)
        self._script.reported = predict, latents
        with _evaluating(self._device):
            evaluations = self._evaluator(encode is not None)([0])
        if not evaluations:
            raise Diverged(f"Not finite by step {step}.")
        if encode is None:
            evaluations[0] = replace(evaluations[0], sample=None)
        finite = {name: value for name, value in own.items() if math.isfinite(value)}
        metrics = self.selector.record(step, evaluations, {0: finite}, lambda _: _weights(model))
        assert metrics is not None
        self._send(Checkpoint(0, step, metrics))
        return {k: v for k, v in evaluations[0].held_out.items() if not k.startswith("revealed_")}

    def _next_step(self, step: int | None) -> int:
        curve = self.selector.curve
        last = int(curve[-1]["step"]) if curve else -1
        if len(curve) == _MOST_REPORTS:
            raise ValueError(
                f"report can be called {_MOST_REPORTS:,} times. Call it once an epoch."
            )
        if step is not None and int(step) <= last:
            raise ValueError(f"report got the step {step}, but steps must rise from 0 or more.")
        return max(last + 1, 1) if step is None else int(step)

    def _evaluator(self, has_encoder: bool) -> Evaluator:
        if has_encoder not in self._evaluators:
            data = self._job.data if has_encoder else replace(self._job.data, latents=None)
            rows = StackedRows([data.train], self._script.stack)
            self._evaluators[has_encoder] = Evaluator(self._script, [data], rows)
        return self._evaluators[has_encoder]

    def _on_cpu(self, model: Model) -> Callable[[Tensor], Tensor]:
        first = next(model.parameters(), None) if isinstance(model, nn.Module) else None
        device, dtype = (self._device, None) if first is None else (first.device, first.dtype)

        def call(x: Tensor) -> Tensor:
            result = model(x.to(device, dtype))
            if not isinstance(result, Tensor | np.ndarray) or result.shape[:1] != x.shape[:1]:
                raise TypeError(
                    "A reported model must return one tensor, with a row for each input. If it "
                    "returns several, choose one, as in report(lambda x: model(x)[0])."
                )
            values = torch.as_tensor(result).to(CPU).reshape(len(x), -1)
            return values if values.dtype == torch.float64 else values.float()

        return call

    def _predictor(self, model: Model) -> Callable[[Tensor], Tensor]:
        """Checks the model's outputs, and turns any probabilities into logits."""
        data, call = self._job.data, self._on_cpu(model)

        def predict(x: Tensor) -> Tensor:
            outputs = call(x)
            if outputs.shape[1] != data.outputs:
                raise ValueError(
                    f"The reported model gives {outputs.shape[1]} values a row, and this data "
                    f"needs data.outputs = {data.outputs}: one for each class or task."
                )
            sums_to_one = (outputs >= 0).all() and ((outputs.sum(1) - 1).abs() < 1e-3).all()
            is_probability = data.task == "classes" and sums_to_one
            return outputs.clamp(min=1e-30).log() if is_probability else outputs

        return predict


def _weights(model: Model | None) -> dict[str, Tensor]:
    state = model.state_dict() if isinstance(model, nn.Module) else {}
    return {
        name: values.to(CPU, copy=True).contiguous()
        for name, values in state.items()
        if isinstance(values, Tensor)
    }


@contextmanager
def _evaluating(device: torch.device) -> Iterator[None]:
    """Puts every module that is called into evaluation mode, and restores all random streams.

    So scoring changes no batch norm's statistics, and has no effect on later training.
    """
    modes: dict[nn.Module, bool] = {}

    def switch(module: nn.Module, inputs: object) -> None:
        modes.setdefault(module, module.training)
        module.training = False

    python, numpy = random.getstate(), np.random.get_state()
    try:
        with (
            register_module_forward_pre_hook(switch),
            torch.random.fork_rng([device] if device.type == "cuda" else []),
        ):
            yield
    finally:
        for module, training in modes.items():
            module.training = training
        random.setstate(python)
        np.random.set_state(numpy)
