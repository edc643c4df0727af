"""Finds out whether a user's code can train in a stack, by a few steps on made-up rows.

A run is trained alone, and then between two runs whose rows are NaN. It must give the same results.
"""

import pickle
import random
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass, field, replace
from io import StringIO
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor, nn

from study.core.data import Dataset, DataShape, Rows
from study.core.errors import SettingError
from study.core.settings import Mark, Settings, TrainingSettings
from study.core.tracebacks import in_one_line
from study.methods.base import Member, Method, Stack, is_built_in, without_run_dimension
from study.methods.ordinary import ordinary_modules, with_stacked_modules
from study.nn.stacking.module import INNER, NoRunDimensionError, Stacked
from study.planning.building import built
from study.training.data.batches import StackedRows
from study.training.engine import prepared
from study.training.evaluation.outputs import apply_to_all_rows
from study.training.step.tracing import StepTrace
from study.training.step.training_step import MIXES_RUNS, MixedRunsError, Step

_MOST_ROWS = 64
_TOLERANCE = 1e-2
"""Adam magnifies rounding. Even the smallest share of another run shows, since that is NaN."""
FAILS_ALONE = "a trial step on made-up rows fails"


@dataclass(frozen=True)
class Stacking:
    """How the runs of one method train.

    Attributes:
        method: The class to train. Ordinary modules in a user's method may be stacked in it.
        alone: Why the runs train one at a time, unless they stack or the method says so itself.
        draws: Whether such modules now draw from the runs' streams. This changes the numbers.
        units: The number of values that the stacked modules compute for one row.
        products: The number of multiplications in that.
    """

    method: type[Method]
    alone: str = ""
    draws: bool = False
    units: int = 0
    products: int = 0


def alone_warning(label: str, reason: str) -> str:
    """Returns the sentence that tells why a method's runs do not stack."""
    return f"{label}: its runs train one at a time, because {reason}."


def small(shape: DataShape) -> DataShape:
    """Returns the shape on which `stacking_of` tries a method. Many real shapes share it."""
    sizes: Any = {
        split: tuple(min(rows, _MOST_ROWS) for rows in getattr(shape, split))
        for split in ("train", "validation", "test")
    }
    return replace(shape, finetune=False, frozen_blocks="", **sizes)


def stacking_of(
    method: type[Method], settings: Settings, shape: DataShape, has_stacks: bool = True
) -> Stacking:
    """Tries a method that has any code of the user's. `shape` must be `small`.

    One that is written for stacks, and has no ordinary module, is only built. Unless the plan
    `has_stacks`, so is one whose only ordinary modules are its networks.
    """
    says = _class_that_says(method)
    declines = says is not Method and not method.stackable(settings)
    if is_built_in(method, settings) or declines or not isinstance(settings, TrainingSettings):
        return Stacking(method)
    insists = not says.__module__.startswith("study.")
    with _quietly():
        one, two = (built(method, settings, shape, runs) for runs in (1, 2))
        paths = list(ordinary_modules(one, two))
        has_modules = has_stacks and any(isinstance(part, Stacked) for part in one.modules())
        if not (paths or has_modules) and method.stackable(settings):
            reason = _lacking_runs([one, two])
            return Stacking(with_stacked_modules(method, (), False) if reason else method, reason)
        trial = _Trial(method, settings, shape)
        stacked, draws, works_as_written = with_stacked_modules(method, paths), False, True
        if paths:
            as_written, wrapped = trial.run(method), trial.run(stacked, own_noise=paths)
            if obstacle := _obstacle_to_wrapping(paths, as_written, wrapped, insists):
                return Stacking(with_stacked_modules(method, (), False), obstacle)
            draws = "PyTorch" in wrapped.generators
            works_as_written = not as_written.error and as_written.agrees(wrapped)
        alone = trial.run(stacked)
        reason = _obstacle_to_stacking(stacked, trial, alone)
    # Such a method may have been written for one run, in a branch that the trial did not reach.
    if not (reason or insists) and alone.counters and (paths or says is Method):
        reason = (
            f"it follows the steps in Python, by {alone.counters[0]}, so a trial cannot show that "
            "it keeps the runs apart. If it does, let the class method stackable return True"
        )
    if reason and works_as_written:  # Its runs then keep their numbers, and so their ids.
        paths, draws = [], False
    if paths or bool(reason) == method.stackable(settings):
        method = with_stacked_modules(method, paths, stackable=not reason)
    return Stacking(method, reason, draws, alone.units, alone.products)


@dataclass
class _Result:
    """The middle run's loss terms and outputs, or the error that ended the trial.

    Attributes:
        generators: The libraries whose global random generator was used.
        counters: The Python numbers by which the code can tell one step from another.
    """

    values: list[Tensor] = field(default_factory=list)
    error: Exception | None = None
    generators: Sequence[str] = ()
    counters: Sequence[str] = ()
    units: int = 0
    products: int = 0

    def agrees(self, other: "_Result") -> bool:
        return len(self.values) == len(other.values) and all(
            a.shape == b.shape and torch.allclose(a, b, _TOLERANCE, _TOLERANCE, equal_nan=True)
            for a, b in zip(self.values, other.values, strict=True)
        )


class _Trial:
    """Takes the first steps and the last one, with every loss term switched on."""

    def __init__(self, method: type[Method], settings: TrainingSettings, shape: DataShape) -> None:
        for name in sorted(settings.marked(Mark.PER_RUN)):
            if type(getattr(settings, name)) is float:
                changed = settings.model_copy(update={name: 1e-5 if name == "lr" else 0.5})
                if changed.shared() == settings.shared() and not method.declines(changed, shape):
                    settings = changed
        self.settings, self.shape = settings, shape

    def run(self, method: type[Method], runs: int = 1, own_noise: Sequence[str] = ()) -> _Result:
        """The modules at the paths `own_noise` keep drawing from PyTorch's generator."""
        seeds = [1] if runs == 1 else [0, 1, 2]
        stack, result = Stack([Member(self.settings, s) for s in seeds], self.shape), _Result()
        data = [_made_up(self.shape, seed) for seed in seeds]
        rows = [replace(own.train, x=own.train.x * np.nan) for own in data]
        rows[runs // 2] = data[runs // 2].train
        try:
            with stack.global_seed():
                model = prepared(method(self.settings, stack), data)
                for path in own_noise:
                    model.get_submodule(path).noise = None  # type: ignore[assignment]
                before = _generators()
                stacked = StackedRows(rows, stack)
                result.values = self._train(model, stacked, result)
                _fit_afterwards(model, data)
                result.values += self._outputs(model, stacked, result)
                result.generators = [k for k, now in _generators().items() if now != before[k]]
        except Exception as error:  # The user's code can raise anything.
            result.error = error
        return result

    def _train(self, model: Method, rows: StackedRows, result: _Result) -> list[Tensor]:
        step, values = Step(model, rows), []
        for done in (0, 1, self.settings.steps - 1):
            step.counter.fill_(done)
            if done == 1 and model.stack.size == 1:
                (trace := StepTrace(step)).run(done)
                result.counters = [name for name in trace.counters if f".{INNER}." not in name]
            else:
                step(done)
            terms = step.take_means().get(model.stack.size // 2, {})
            values.append(torch.tensor([*terms.values()]))
        return values

    def _outputs(self, model: Method, rows: StackedRows, result: _Result) -> list[Tensor]:
        x, domains = next(rows.chunks(model.domains_seen))
        with torch.no_grad():
            model.eval()
            outputs = [model.predict(x, domains), model.encode(x, domains)]
            with _measuring(model, result, x.shape[1]):
                outputs += [model.elbo(x, domains)]
                model.encode(x, domains) if outputs[0] is None else model.predict(x, domains)
        for output in outputs:
            if output is not None and len(output) != model.stack.size:
                raise ValueError(f"An output of shape {tuple(output.shape)} lacks the runs.")
        return [output[len(output) // 2] for output in outputs if output is not None]


@torch.no_grad()
def _fit_afterwards(model: Method, data: Sequence[Dataset]) -> None:
    """Calls a user's `finish`, which may store one run's fit in the place of all."""
    if all(own.__module__.startswith("study.") for own in (model.finish, model.finish_stack)):
        return
    rows, domains = StackedRows([own.train for own in data], model.stack), model.domains_seen
    with model.stack.noise.detour([member.seed for member in model.stack.members]):
        (representations,) = apply_to_all_rows([model.eval().represent], rows, domains)
    if representations is not None:
        # The NaN runs get other rows' values, since a fit may refuse NaN.
        others = representations[len(data) // 2].flip(0) * 3 + 1
        fitted = torch.where(representations.isnan(), others, representations)
        model.finish_stack(range(len(data)), fitted, [own.train.first(domains) for own in data])


def _obstacle_to_wrapping(
    paths: Sequence[str], as_written: _Result, wrapped: _Result, insists: bool
) -> str:
    """Why the modules must be called as they are, with tensors of whatever shape."""
    if isinstance(wrapped.error, NoRunDimensionError):
        return f"{wrapped.error}. Give it all runs, as in x and not x[0]"
    if wrapped.error and not as_written.error:
        return f"its modules fail when each run has its own. {in_one_line(wrapped.error)}"
    if not (wrapped.error or as_written.error or insists or wrapped.agrees(as_written)):
        raise SettingError(
            "kind",
            f"has a module ({', '.join(paths)}) that gives other results for x of shape "
            "(rows, ...) than for (1, rows, ...). If it is written for (rows, ...), let the class "
            "method stackable return True. Otherwise let it return False.",
        )
    return ""


def _obstacle_to_stacking(method: type[Method], trial: _Trial, alone: _Result) -> str:
    try:
        models = [built(method, trial.settings, trial.shape, runs) for runs in (1, 2)]
    except SettingError as error:
        return f"it cannot be built for two runs. {in_one_line(error.__cause__ or error)}"
    if reason := _lacking_runs(models):
        return reason
    if alone.error:
        return f"{FAILS_ALONE}. {in_one_line(alone.error)}"
    for library in alone.generators:
        return (
            f"it draws from the global random generator of {library}. Use dropout, torch.rand or "
            "torch.randn inside a module, and stack.noise elsewhere"
        )
    together = trial.run(method, runs=3)
    if together.error and not isinstance(together.error, MixedRunsError):
        return f"it fails in a stack. {_plain_cause(together.error)}"
    return "" if together.agrees(alone) else MIXES_RUNS


def _lacking_runs(models: Sequence[Method]) -> str:
    """An ordinary tensor's first dimension can equal one size of stack, but not two."""
    for name in filter(None, map(without_run_dimension, models)):
        return f"{name} has no first dimension for the runs. Keep it in a module of its own"
    return ""


def _plain_cause(error: Exception) -> str:
    text = str(error)
    if ".item()" in text or "data-dependent control flow" in text:
        return in_one_line(error, "A tensor's value is read in Python, as by `if` or item()")
    if "atching rule" in text:
        return in_one_line(error, f"torch.func.vmap cannot compute this. {text.split('. ')[0]}")
    return in_one_line(error)


def _class_that_says(method: type[Method]) -> type:
    return next(base for base in method.__mro__ if "stackable" in vars(base))


def _generators() -> dict[str, object]:
    return {
        "PyTorch": torch.get_rng_state().tolist(),
        "NumPy": pickle.dumps(np.random.get_state()),
        "Python": random.getstate(),
    }


def _made_up(shape: DataShape, seed: int) -> Dataset:
    draw = np.random.default_rng(seed)

    def rows(sizes: tuple[int, ...], labelled: int) -> Rows:
        labels = {
            "none": None,
            "classes": np.arange(labelled) % max(1, shape.outputs),
            "binary": draw.integers(2, size=(labelled, shape.outputs)).astype(np.float32),
            "regression": draw.normal(size=(labelled, shape.outputs)).astype(np.float32),
        }
        x = draw.normal(size=(sum(sizes), shape.features)).astype(np.float32)
        return Rows(x, sizes, labels[shape.task])

    train = rows(shape.train, sum(shape.train[: shape.sources]))
    validation, test = (rows(sizes, sum(sizes)) for sizes in (shape.validation, shape.test))
    return Dataset(
        shape.family, shape.task, shape.outputs, shape.has_target, train, validation, test
    )


@contextmanager
def _measuring(model: Method, result: _Result, rows: int) -> Iterator[None]:
    """Notes the size of each layer that the stacked modules call, for the estimate of cost."""
    sizes: dict[nn.Module, tuple[int, int]] = {}

    def note(layer: nn.Module, inputs: object, output: object) -> None:
        units = output.numel() // rows if isinstance(output, Tensor) else 0
        weight = layer._parameters.get("weight")
        sizes[layer] = units, units * weight[0].numel() if weight is not None and weight.ndim else 0

    stacked = [part for part in model.modules() if isinstance(part, Stacked)]
    layers = {layer for part in stacked for layer in part.modules() if not any(layer.children())}
    hooks = [layer.register_forward_hook(note) for layer in layers if model.stack.size == 1]
    try:
        yield
    finally:
        for hook in hooks:
            hook.remove()
    result.units, result.products = (sum(size[i] for size in sizes.values()) for i in (0, 1))


@contextmanager
def _quietly() -> Iterator[None]:
    """The made-up rows are of no interest to the user's `print`, `breakpoint` and files."""
    with (
        TemporaryDirectory(prefix="study-") as scratch,
        chdir(scratch),
        redirect_stdout(StringIO()),
        redirect_stderr(StringIO()),
        patch.object(sys, "breakpointhook", lambda *_, **__: None),
        warnings.catch_warnings(action="ignore"),
    ):
        yield
