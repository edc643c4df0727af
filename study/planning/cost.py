"""Estimates the time and memory that one run needs, from the size of its model."""

from dataclasses import dataclass

from study.core.data import SHARED_VALUES, DataShape
from study.core.errors import SettingError
from study.core.settings import Settings, TrainingSettings, restarts_of
from study.methods.base import Member, Method, Stack, may_stack, without_run_dimension
from study.methods.parts.natural_gradient import NaturalGradient
from study.nn.layers import Linear

_FLOAT_BYTES = 4
_LATENTS_PER_ROW = 64


@dataclass(frozen=True)
class Cost:
    """The estimated time and memory of one run, with all its restarts.

    Attributes:
        work: A number that is proportional to the time that training takes.
        step_bytes: The memory that one training step reads and writes.
        data_bytes: The memory for the run's data and outputs, without a table that runs share.
        weight_bytes: The size of the weights of one restart.
        forward_work: The `work` of evaluating one row.
        batch_rows: The number of rows in a training step.
        stackable: Whether the run can share a stack with others.
        unstacked: The name of a tensor without a run dimension, in a method that claims to stack.
    """

    work: float
    step_bytes: int
    data_bytes: int
    weight_bytes: int
    forward_work: float
    batch_rows: int
    stackable: bool
    unstacked: str | None = None


def estimate(method: type[Method], settings: Settings, shape: DataShape) -> Cost:
    """Estimates a run's cost by building its model, which also reveals errors in a constructor."""
    model = _build_model(method, settings, shape, runs=1)
    stackable, unstacked = may_stack(method, settings, shape), None
    if stackable and not method.__module__.startswith("study."):
        # An ordinary layer's first dimension can equal one size of stack, but not two.
        pair = _build_model(method, settings, shape, runs=2)
        unstacked = without_run_dimension(model) or without_run_dimension(pair)
    parameters = sum(parameter.numel() for parameter in model.parameters())
    units = sum(layer.outputs for layer in model.modules() if isinstance(layer, Linear))
    steps, rows = 0, 0
    if isinstance(settings, TrainingSettings):
        steps = settings.steps
        rows = settings.batch_size * (
            1 + (method.batches_hold_target(settings) and shape.has_target)
        )
    data_values = sum(shape.train + shape.validation + shape.test) * (
        shape.features + shape.outputs
    )
    own_values = data_values
    if shape.family == "features" and sum(shape.train) * shape.features > SHARED_VALUES:
        own_values = sum(shape.validation + shape.test) * (shape.outputs + _LATENTS_PER_ROW)
    restarts = restarts_of(settings)
    if unstacked and restarts > 1:
        raise SettingError(
            "restarts",
            f"is {restarts}, but restarts train as one stack, and {unstacked} has no first "
            "dimension for the runs. Use 1.",
        )
    # A natural gradient keeps each row's gradient, and factorises a matrix of this many values.
    fisher = parameters**2 * any(isinstance(part, NaturalGradient) for part in model.modules())
    natural_values = 6 * fisher + 3 * rows * parameters if fisher else 0
    # A unit's activation costs about as much time as 20 multiplications do.
    step_work = rows * (parameters + 20 * units) + fisher * (rows + 3 * parameters) / 12
    step_values = 4 * parameters + 2 * rows * (units + shape.features) + natural_values
    return Cost(
        work=restarts * (steps * step_work + data_values),
        step_bytes=restarts * _FLOAT_BYTES * step_values,
        data_bytes=3 * _FLOAT_BYTES * own_values,
        weight_bytes=_FLOAT_BYTES * (parameters + fisher),
        forward_work=restarts * (parameters + 20 * units) / 3,
        batch_rows=rows,
        stackable=stackable and not unstacked,
        unstacked=unstacked,
    )


def _build_model(method: type[Method], settings: Settings, shape: DataShape, runs: int) -> Method:
    stack = Stack([Member(settings, seed) for seed in range(runs)], shape)
    try:
        with stack.global_seed():
            return method(settings, stack)
    except SettingError:
        raise
    except Exception as error:  # A user's method can raise anything.
        raise SettingError("kind", f"cannot be built with these settings: {error!r}.") from error
