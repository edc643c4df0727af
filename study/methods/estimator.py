"""Makes a method out of an estimator of scikit-learn or skada. Its parameters are the settings."""

import importlib
import inspect
import json
import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator

from study.core.data import DataShape, Task
from study.core.errors import SettingError
from study.core.settings import Settings
from study.core.user_code.loader import LoadedCode
from study.methods.keywords import Keywords, is_reserved, with_settings
from study.methods.script import Script

BASE = "base_estimator"
"""The setting for the estimator that follows one of skada's adapters."""
_LIBRARIES = ("sklearn", "skada")
_DEFAULT = "default"
"""Stands for a default that JSON cannot hold, such as infinity or another estimator."""


def _unquoted(value: Any) -> Any:
    """A parameter whose default is a number may also take words, such as `auto`."""
    with suppress(ValueError):
        if isinstance(value, str) and math.isfinite(number := float(value)):
            return int(number) if value.isdecimal() else number
    return value


_Number = Annotated[Any, BeforeValidator(_unquoted)]


class Estimator(Script):
    """A method that fits an estimator once, on the sources. skada's see the target's rows too.

    Attributes:
        adapts: Whether it takes `sample_domain`, as skada's estimators do.
    """

    adapts: ClassVar[bool]

    @classmethod
    def batches_hold_target(cls, settings: Any) -> bool:
        """Return whether it is fitted to the target's rows too."""
        return cls.adapts

    @classmethod
    def sees_target(cls, settings: Any) -> bool:
        """Return whether it is fitted to the target's rows too."""
        return cls.adapts

    @classmethod
    def declines(cls, settings: Any, shape: DataShape) -> str | None:
        """Decline data whose labels are not of the estimator's type."""
        if shape.finetune:
            return "an estimator gets features, and cannot fine-tune"
        if cls.adapts and not (shape.has_target and shape.task != "none"):
            return "it needs labelled sources and a target"
        if cls.adapts and shape.task != "classes" and shape.outputs > 1:
            return "it takes one label a row"
        estimator = cls.make(settings, shape.task)
        match type_of(estimator):
            case "classifier":
                return None if shape.task in ("classes", "binary") else "it needs classes"
            case "regressor":
                return None if shape.task == "regression" else "it needs real-valued labels"
        if not hasattr(estimator, "transform"):
            return "it neither predicts labels nor transforms new rows"
        return None if shape.has_latents else "it only transforms, and no true latents are known"

    @classmethod
    def make(cls, settings: Settings, task: Task, seed: int = 0) -> Any:
        """Return the estimator, not yet fitted. Any `random_state` that is not given is `seed`."""
        make, fields = cls.code.get(), type(settings).model_fields
        given = {
            name: _parameter(name, value)
            for name, value in settings
            if value != fields[name].default or type(value) is not type(fields[name].default)
        }
        is_adapter = _is_adapter(make)
        base = given.pop(BASE, None) if is_adapter else None
        estimator = make(**given)
        _validate(estimator)
        if is_adapter:
            estimator = _followed(estimator, base, task)
        unseeded = (k for k, v in estimator.get_params().items() if v is None)
        keys = [key for key in unseeded if key.rpartition("__")[2] == "random_state"]
        return estimator.set_params(**dict.fromkeys(keys, seed % 2**32)) if keys else estimator


def is_estimator(found: Any) -> bool:
    """Return whether it is an estimator's class, or one of skada's functions that make one."""
    if isinstance(found, type):
        return all(hasattr(found, name) for name in ("fit", "get_params"))
    return (
        inspect.isfunction(found)
        and _is_skada(found)
        and BASE in inspect.signature(found).parameters
    )


def estimator_of(code: LoadedCode) -> type[Estimator]:
    """Return a method that fits this estimator."""
    make = code.get()
    fields: Keywords = {BASE: (Any, None)} if _is_adapter(make) else {}
    for name, parameter in inspect.signature(make).parameters.items():
        is_named = parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        if is_named and not is_reserved(name):
            is_required = parameter.default is parameter.empty
            annotation = _Number if type(parameter.default) in (int, float) else Any
            fields[name] = (annotation, ... if is_required else _as_json(parameter.default))
    adapts = _is_skada(make) or "sample_domain" in inspect.signature(make.fit).parameters
    members = {"Settings": with_settings(Settings, fields), "code": code, "adapts": adapts}
    return type(f"Estimator of {code.name}", (Estimator,), members)


def type_of(estimator: Any) -> str | None:
    """Return `classifier` or `regressor`, or something else if it predicts no labels."""
    from sklearn.utils import get_tags

    # skada's wrappers, and its own classifiers and regressors, do not say what they are.
    while steps := getattr(estimator, "steps", None):
        estimator = steps[-1][1]
    if own := get_tags(estimator).estimator_type:
        return str(own)
    named = (
        kind
        for kind in ("classifier", "regressor")
        if type(estimator).__name__.lower().endswith(kind)
    )
    inner = getattr(estimator, BASE, None)
    return next(named, None) or (None if inner is None else type_of(inner))


def _is_skada(make: Any) -> bool:
    return any(part.__module__.startswith("skada.") for part in getattr(make, "__mro__", [make]))


def _is_adapter(make: Any) -> bool:
    return isinstance(make, type) and _is_skada(make) and not hasattr(make, "predict")


def _followed(adapter: Any, base: Any, task: Task) -> Any:
    """An adapter only changes or weights the rows. By default a linear model learns from them."""
    from skada import make_da_pipeline
    from sklearn.linear_model import LogisticRegression, Ridge

    if base is None:
        base = _weighted(Ridge() if task == "regression" else LogisticRegression(max_iter=1000))
    return make_da_pipeline(adapter, base)


def _weighted(estimator: Any) -> Any:
    """Lets a reweighting adapter pass its weights on."""
    from sklearn import config_context
    from sklearn.utils.validation import has_fit_parameter

    with config_context(enable_metadata_routing=True):
        if hasattr(estimator, "set_fit_request") and has_fit_parameter(estimator, "sample_weight"):
            estimator.set_fit_request(sample_weight=True)
    return estimator


def _as_json(default: Any) -> Any:
    try:
        return json.loads(json.dumps(default, allow_nan=False))
    except (TypeError, ValueError):
        return _DEFAULT


def _parameter(key: str, value: Any) -> Any:
    """Makes an inner estimator of `module:Class`, or of `{kind: module:Class, ...}`."""
    block = dict(value) if isinstance(value, Mapping) and "kind" in value else {"kind": value}
    module, colon, name = str(block.pop("kind")).partition(":")
    if not colon or module.partition(".")[0] not in _LIBRARIES:
        # YAML has only text for keys, and `class_weight` needs the classes' numbers.
        if isinstance(value, Mapping):
            return {int(k) if str(k).isdecimal() else k: v for k, v in value.items()}
        return value
    try:
        make = getattr(importlib.import_module(module), name)
        if not (isinstance(make, type) and is_estimator(make)):
            raise TypeError(f"{name} is not an estimator")
        inner = make(**{k: _parameter(key, v) for k, v in block.items()})
    except (ImportError, AttributeError, TypeError) as error:
        raise SettingError(key, f"cannot be made: {error}.") from error
    _validate(inner, key)
    return _weighted(inner) if key == BASE else inner


def _validate(estimator: Any, key: str = "") -> None:
    """scikit-learn would check the parameters only in `fit`, and so on a worker."""
    if hasattr(estimator, "_parameter_constraints") and not hasattr(estimator, "steps"):
        try:
            estimator._validate_params()
        except ValueError as error:
            quoted = str(error).split("'")
            name = key or (quoted[1] if len(quoted) > 1 else "kind")
            raise SettingError(name, f"is refused. {error}") from error
