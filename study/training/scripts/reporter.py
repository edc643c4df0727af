"""The `report` callback of a user's training function."""

import gc
import math
import numbers
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from study.core.events import Checkpoint, Event, Metrics
from study.core.scores import DIRECTIONS
from study.methods.base import CPU, Member, Stack
from study.methods.script import OnRows, Script
from study.methods.stack import seeded
from study.nn.domains import Domains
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

    def __init__(self, job: Job, device: torch.device, send: Callable[[Event], None]) -> None:
        self._job, self._device, self._send = job, device, send
        self._script = Script(job.settings, Stack([Member(job.settings, job.seed)], job.data.shape))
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
        own = {name: _number(name, value) for name, value in values.items()}
        predict = None if model is None else self._predictor(model)
        latents = None if encode is None else self._on_cpu(encode)
        with _evaluating([_module_of(model), _module_of(encode)]), seeded(None, self._device):
            return self.record(predict, latents, step, own, _module_of(model))

    def record(
        self,
        predict: OnRows | None,
        encode: OnRows | None,
        step: int = 1,
        own: Metrics | None = None,
        module: nn.Module | None = None,
    ) -> Metrics:
        """Does what `report` does, for functions that are known to be right."""
        self._script.reported = predict, encode or (lambda x, domains: x[:, :1])
        if not (evaluations := self._evaluator(encode is not None)([0])):
            raise Diverged(f"Not finite by step {step}.")
        if encode is None:
            evaluations[0] = replace(evaluations[0], sample=None)
        finite = {name: value for name, value in (own or {}).items() if math.isfinite(value)}
        metrics = self.selector.record(step, evaluations, {0: finite}, lambda _: _weights(module))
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
        if step is not None and not _number("step", step).is_integer():
            raise ValueError(
                f"report got the step {step}, which is not a whole number. Give a value its name, "
                "as in report(model, loss=loss)."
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

    def _on_cpu(self, model: Model) -> OnRows:
        module = _module_of(model)
        real = (
            own
            for own in (module.parameters() if module is not None else ())
            if own.is_floating_point()
        )
        first = next(real, None)
        device, dtype = (self._device, None) if first is None else (first.device, first.dtype)

        def call(x: Tensor, domains: Domains) -> Tensor:
            result = model(x.to(device, dtype))
            if not isinstance(result, Tensor | np.ndarray) or result.shape[:1] != x.shape[:1]:
                raise TypeError(
                    "A reported model must return one tensor, with a row for each input. If it "
                    "returns several, choose one, as in report(lambda x: model(x)[0])."
                )
            if isinstance(result, np.ndarray):
                if result.dtype.kind not in "biuf":
                    raise TypeError(
                        f"A reported model must return numbers, and not {result.dtype}."
                    )
                result = torch.from_numpy(result.copy())
            values = result.to(CPU).reshape(len(x), -1)
            return values if values.dtype == torch.float64 else values.float()

        return call

    def _predictor(self, model: Model) -> OnRows:
        """Checks the model's outputs, and turns any probabilities into logits."""
        data, call = self._job.data, self._on_cpu(model)

        def predict(x: Tensor, domains: Domains) -> Tensor:
            outputs = call(x, domains)
            if outputs.shape[1] != data.outputs:
                raise ValueError(
                    f"The reported model gives {outputs.shape[1]} values a row, and this data "
                    f"needs data.outputs = {data.outputs}: one for each class or task."
                )
            sums_to_one = (outputs >= 0).all() and ((outputs.sum(1) - 1).abs() < 1e-3).all()
            is_probability = data.task == "classes" and sums_to_one
            return outputs.clamp(min=1e-30).log() if is_probability else outputs

        return predict


def _number(name: str, value: Any) -> float:
    if isinstance(value, Tensor | np.ndarray) and math.prod(value.shape) == 1:
        value = value.item()
    if isinstance(value, list | tuple) and len(value) == 1:
        return _number(name, value[0])
    if not isinstance(value, numbers.Real | np.bool_):
        shape = f" of shape {tuple(value.shape)}" if hasattr(value, "shape") else ""
        received = "None" if value is None else f"a {type(value).__name__}{shape}"
        raise TypeError(f"report got {received} as {name}, which must be one number.")
    return float(value)


def _module_of(model: Any) -> nn.Module | None:
    """The model if it is a module, or the module whose method it is."""
    owner = getattr(model, "__self__", model)
    return owner if isinstance(owner, nn.Module) else None


def _weights(module: nn.Module | None) -> dict[str, Tensor]:
    state = {} if module is None else module.state_dict()
    return {
        name: values.to(CPU, copy=True).contiguous()
        for name, values in state.items()
        if isinstance(values, Tensor)
    }


@contextmanager
def _evaluating(reported: Sequence[nn.Module | None]) -> Iterator[None]:
    """Puts all of the function's modules into evaluation mode, since any function may call them.

    So scoring has no dropout, and changes no batch norm's statistics.
    """
    modules = [found for found in gc.get_objects() if issubclass(type(found), nn.Module)]
    modes = [(module, module.training) for module in modules if hasattr(module, "training")]
    # A class may do more in `train` than set the mode.
    training = [module for module in reported if module is not None and module.training]
    for module in training:
        module.eval()
    for module, _ in modes:
        module.training = False
    try:
        yield
    finally:
        for module in training:
            module.train()
        for module, mode in modes:
            module.training = mode
