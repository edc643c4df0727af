"""Turns the keyword arguments of a user's function or class into settings."""

import inspect
from collections.abc import Callable, Collection
from typing import Any

from pydantic import ConfigDict, create_model

from study.core.settings import Settings

Keywords = dict[str, tuple[Any, Any]]
"""By name, each argument's type and its default, which is `...` if it has none."""
_PLAIN_TYPES: dict[type, Any] = {
    bool: bool,
    int: int | float,
    float: float,
    str: str,
    list: list[Any],
    tuple: tuple[Any, ...],
    dict: dict[str, Any],
    type(None): Any,
}


def keywords_of(function: Callable[..., Any], given: Collection[str] = ()) -> Keywords:
    """Return the arguments that a study file can give, apart from those `given` in another way."""
    keywords: Keywords = {}
    for key, parameter in inspect.signature(function).parameters.items():
        is_named = parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        is_required = parameter.default is parameter.empty
        if key in given or not is_named or key.startswith("_"):
            continue
        if not is_required and type(parameter.default) not in _PLAIN_TYPES:
            continue
        annotation = Any if is_required else _PLAIN_TYPES[type(parameter.default)]
        if parameter.default is not None and parameter.annotation in (bool, int, float, str):
            annotation = parameter.annotation
        keywords[key] = (annotation, ... if is_required else parameter.default)
    return keywords


def is_reserved(name: str) -> bool:
    """Return whether no setting can have this name."""
    return name == "kind" or hasattr(Settings, name)


def with_settings(base: type[Settings], keywords: Keywords) -> Any:
    """Return a subclass of `base` that has these settings too."""
    # Otherwise pydantic warns of names such as `model_dump_every`.
    config = base.model_config | ConfigDict(protected_namespaces=())
    fields: Any = keywords
    return create_model("OwnSettings", __base__=base, __config__=config, **fields)
