"""Turns what pydantic and the settings' own checks refuse into one located message."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from pydantic import ValidationError

from study.core.errors import SettingError, suggest
from study.core.settings import Settings
from study.planning.study_file.document import Document, Key

S = TypeVar("S", bound=Settings)


@contextmanager
def located(document: Document, key: Key) -> Iterator[None]:
    """Gives a `SettingError` about a setting under `key` its place in the document."""
    try:
        yield
    except SettingError as error:
        raise document.error((*key, *error.key.split(".")), error.problem) from error


def validate(model: type[S], values: dict[str, Any], owner: str) -> S:
    """Builds settings, or raises a `SettingError`. `owner` says whose settings these are."""
    for name in values:
        if name not in model.model_fields:
            choices = suggest(name, model.model_fields)
            raise SettingError(name, f"is not a setting of {owner}. {choices}")
    try:
        return model.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        name = str(first["loc"][0]) if first["loc"] else "kind"
        if first["type"] == "missing":
            raise SettingError(name, f"is missing, and {owner} needs it. Add it.") from error
        given = values.get(name, first["input"])
        rules = [each["msg"] for each in error.errors() if each["loc"][:1] == first["loc"][:1]]
        raise SettingError(name, f"is {shown(given)}, {_rule(rules, given)}") from error


def shown(value: Any) -> str:
    """A value as it would be written in a study file, cut short if it is long."""
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= 80 else f"{text[:77]}..."


def _rule(messages: list[str], given: Any) -> str:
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
    sweep = " To sweep a setting, write {grid: [...]}." if isinstance(given, list) else ""
    return f"but should be {', or '.join(wanted)}.{sweep}"
