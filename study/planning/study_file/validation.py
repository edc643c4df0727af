"""Validates settings, and turns the first mistake into a message with its file and line."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from pydantic import ValidationError

from study.core.errors import SettingError, suggest
from study.core.settings import Settings
from study.planning.study_file.document import Document, Key

SettingsT = TypeVar("SettingsT", bound=Settings)


@contextmanager
def located(document: Document, key: Key) -> Iterator[None]:
    """Adds the file and line to any `SettingError` raised about a setting under `key`."""
    try:
        yield
    except SettingError as error:
        raise document.error((*key, *error.key.split(".")), error.problem) from error


def validate(model: type[SettingsT], values: dict[str, Any], owner: str) -> SettingsT:
    """Builds settings, or raises a `SettingError`. `owner` says whose settings these are."""
    for name in values:
        if name not in model.model_fields:
            hint = suggest(name, model.model_fields)
            raise SettingError(name, f"is not a setting of {owner}. {hint}")
    try:
        return model.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        name = str(first["loc"][0]) if first["loc"] else "kind"
        if first["type"] == "missing":
            raise SettingError(name, f"is missing, and {owner} needs it. Add it.") from error
        received = values.get(name, first["input"])
        rules = [
            detail["msg"] for detail in error.errors() if detail["loc"][:1] == first["loc"][:1]
        ]
        raise SettingError(
            name, f"is {shown(received)}, {_broken_rule(rules, received)}"
        ) from error


def shown(value: Any) -> str:
    """Formats a value as it would be written in a study file, and shortens it if it is long."""
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= 80 else f"{text[:77]}..."


def _broken_rule(messages: list[str], received: Any) -> str:
    """Rewrites pydantic's messages as a clause that starts with "but"."""
    if messages[0].startswith("Value error, "):
        return f"but it {messages[0].removeprefix('Value error, ').rstrip('.')}.".replace("?.", "?")
    wanted = dict.fromkeys(
        message.removeprefix("Input should be ")
        .split(", unable to parse")[0]
        .replace("valid tuple", "list")
        .replace("valid dictionary", "mapping of keys to values")
        .replace("a valid string", "text")
        for message in messages
    )
    return f"but should be {', or '.join(wanted)}.{_sweep_advice(received)}"


def _sweep_advice(received: Any) -> str:
    """Says how to write a sweep that is written as another tool would have it."""
    if isinstance(received, str) and "," in received:
        return f" To sweep it, write {{grid: [{', '.join(map(str.strip, received.split(',')))}]}}."
    if isinstance(received, dict) and isinstance(values := received.get("values"), list):
        return f" To sweep it, write {{grid: {shown(values)}}}, or choice for grid to tune it."
    if isinstance(received, dict) and (bounds := _bounds(received)):
        return f" To tune it, write {{uniform: {shown(bounds)}}}, or log_uniform or int."
    return " To sweep a setting, write {grid: [...]}." if isinstance(received, list) else ""


def _bounds(mapping: dict[str, Any]) -> list[Any] | None:
    pairs = (("min", "max"), ("low", "high"), ("lower", "upper"))
    return next(([mapping[a], mapping[b]] for a, b in pairs if {a, b} <= mapping.keys()), None)
