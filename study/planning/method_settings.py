"""Completes and validates a method's settings for one shape of data."""

import math
from typing import Any

from study.core.data import DataShape
from study.core.errors import SettingError
from study.core.settings import Settings, TrainingSettings, balances_classes
from study.methods.base import Method
from study.planning.kinds import Kind, check_redeclared
from study.planning.own_networks import OwnNetworks
from study.planning.study_file.validation import validate


def method_settings(
    kind: Kind[Method], written: dict[str, Any], shape: DataShape, own: OwnNetworks | None = None
) -> Settings:
    """Fills in the method's defaults for this data around the `written` values, and checks them.

    It also converts `epochs` to `steps`, unless `steps` is written too.
    """
    method, own = kind.cls, own or OwnNetworks(kind.cls.Settings, {})
    values = own.completed(method.defaults(shape, written), written)
    try:
        settings: Settings = validate(own.settings, values, kind.name)
    except SettingError as error:
        raise own.explained(error) from error
    check_redeclared(settings)
    if not isinstance(settings, TrainingSettings) or method.declines(settings, shape):
        return settings
    if balances_classes(settings) and shape.task != "classes":
        raise SettingError("class_weight", "is balanced, which needs one class a row. Remove it.")
    if settings.batch_size < 2 * shape.sources:
        raise SettingError(
            "batch_size",
            f"is {settings.batch_size}, but each of the {shape.sources} sources needs two rows. "
            f"Use {2 * shape.sources} or more.",
        )
    if settings.restart_by == "elbo" and method.elbo is Method.elbo:
        raise SettingError(
            "restart_by", f"is elbo, but {kind.name} has no ELBO. Use validation_loss."
        )
    if settings.restart_by == "agreement" and settings.restarts == 2:
        raise SettingError(
            "restart_by", "is agreement, but 2 restarts always tie on it. Use 3 or more restarts."
        )
    if settings.epochs is None or "steps" in written:
        return settings.model_copy(update={"epochs": None})
    rows = sum(shape.train[: shape.sources])
    return settings.model_copy(
        update={"steps": math.ceil(settings.epochs * rows / settings.batch_size)}
    )
