"""What one run costs, estimated from its model."""

from dataclasses import dataclass

from study.core.data import DataShape
from study.core.errors import SettingError
from study.core.settings import Settings, TrainingSettings, restarts_of
from study.methods.base import Member, Method, Stack, may_stack, without_run_dimension
from study.nn.layers import Linear

_BYTES = 4


@dataclass(frozen=True)
class Cost:
    """Of one run with all its restarts.

    Attributes:
        work: Proportional to the time that training takes.
        step_bytes: The memory that one training step goes through.
        data_bytes: The memory for its data.
        unstacked: A tensor that keeps the method from stacking, though it says that it can.
    """

    work: float
    step_bytes: int
    data_bytes: int
    stackable: bool
    unstacked: str | None = None


def estimate(method: type[Method], settings: Settings, shape: DataShape) -> Cost:
    """Builds the model once, which also finds the mistakes that only a constructor can see."""
    model = _built(method, settings, shape, runs=1)
    stackable, unstacked = may_stack(method, settings, shape), None
    if stackable and not method.__module__.startswith("study."):
        # An ordinary layer's first dimension can equal one size of stack, but not two.
        pair = _built(method, settings, shape, runs=2)
        unstacked = without_run_dimension(model) or without_run_dimension(pair)
    parameters = sum(parameter.numel() for parameter in model.parameters())
    units = sum(layer.outputs for layer in model.modules() if isinstance(layer, Linear))
    steps, rows = 0, 0
    if isinstance(settings, TrainingSettings):
        steps = settings.steps
        rows = settings.batch_size * (
            1 + (method.batches_hold_target(settings) and shape.has_target)
        )
    values = sum(shape.train + shape.validation + shape.test) * (shape.features + shape.outputs)
    restarts = restarts_of(settings)
    if unstacked and restarts > 1:
        raise SettingError(
            "restarts", f"needs a model that stacks, and {unstacked} does not. Use 1."
        )
    # A unit's activation costs about as much time as 20 multiplications do.
    return Cost(
        work=restarts * (steps * rows * (parameters + 20 * units) + values),
        step_bytes=restarts * _BYTES * (4 * parameters + 2 * rows * (units + shape.features)),
        data_bytes=3 * _BYTES * values,
        stackable=stackable and not unstacked,
        unstacked=unstacked,
    )


def _built(method: type[Method], settings: Settings, shape: DataShape, runs: int) -> Method:
    stack = Stack([Member(settings, seed) for seed in range(runs)], shape)
    try:
        with stack.global_seed():
            return method(settings, stack)
    except SettingError:
        raise
    except Exception as error:  # A user's method can raise anything.
        raise SettingError("kind", f"cannot be built with these settings: {error!r}.") from error
