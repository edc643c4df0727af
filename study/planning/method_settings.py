"""A method's full settings on one shape of data."""

import math
from typing import Any

from study.core.data import DataShape
from study.core.errors import SettingError
from study.core.settings import Settings, TrainingSettings
from study.methods.base import Method, may_stack
from study.planning.kinds import Kind
from study.planning.study_file.validation import validate


def method_settings(kind: Kind[Method], given: dict[str, Any], shape: DataShape) -> Settings:
    """The `given` values over the method's defaults for this data. `steps` outranks `epochs`."""
    method = kind.cls
    settings = validate(method.Settings, method.defaults(shape, given) | given, kind.name)
    if not isinstance(settings, TrainingSettings) or method.declines(settings, shape):
        return settings
    if settings.batch_size < 2 * shape.sources:
        raise SettingError(
            "batch_size",
            f"is {settings.batch_size}, but each of the {shape.sources} sources needs two rows. "
            f"Use {2 * shape.sources} or more.",
        )
    if settings.restarts > 1 and not may_stack(method, settings, shape):
        raise SettingError("restarts", "needs a model that stacks, and this one does not. Use 1.")
    if settings.restart_by == "elbo" and method.elbo is Method.elbo:
        raise SettingError("restart_by", f"is elbo, which {kind.name} lacks. Use validation_loss.")
    if settings.restart_by == "agreement" and settings.restarts == 2:
        raise SettingError("restart_by", "is agreement, on which 2 restarts tie. Use 3 or more.")
    if settings.epochs is None or "steps" in given:
        return settings.model_copy(update={"epochs": None})
    rows = sum(shape.train[: shape.sources])
    return settings.model_copy(
        update={"steps": math.ceil(settings.epochs * rows / settings.batch_size)}
    )
