"""Finds the class that a `kind` names: a bundled one, `package.module:Class` or `file.py:Class`."""

import hashlib
import importlib
import inspect
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any, Generic, TypeVar, cast

from study.core.errors import SettingError, suggest
from study.planning.study_file.validation import shown

T = TypeVar("T")
FILE_MODULE_PREFIX = "study_plugin_"


@dataclass(frozen=True)
class Kind(Generic[T]):
    """`identity` goes into run ids. For a user's class it holds a hash of the class's file.

    `source` is the name with a file's path made absolute, and is empty for other kinds.
    """

    name: str
    cls: type[T]
    identity: str
    source: str = ""
    inputs: dict[str, str] = field(default_factory=dict)


def find_kind(name: Any, bundled: Mapping[str, type[T]], base: type, folder: Path) -> Kind[T]:
    if isinstance(name, str) and name in bundled:
        return Kind(name, bundled[name], name)
    if not isinstance(name, str) or ":" not in name:
        raise SettingError("kind", f"is {shown(name)}, which is unknown. {suggest(name, bundled)}")
    where, _, class_name = name.rpartition(":")
    try:
        path = folder / Path(where).expanduser() if where.endswith(".py") else None
        module = _load(path) if path else importlib.import_module(where)
        cls = getattr(module, class_name)
        file = Path(inspect.getfile(cls)).absolute()
        code = _code_hash(file)
    except Exception as error:  # The user's module can raise anything.
        raise SettingError("kind", f"is {name}, which cannot be loaded: {error!r}.") from error
    if not (isinstance(cls, type) and issubclass(cls, base)):
        raise SettingError("kind", f"is {name}, which must subclass {base.__name__}.")
    source = ""
    if path:
        file = path.absolute()
        source = f"{file}:{class_name}"
    return Kind(name, cast(type[T], cls), f"{class_name} {code}", source, {str(file): code})


def _code_hash(path: Path) -> str:
    return hashlib.sha256(path.read_text(encoding="utf-8-sig").encode()).hexdigest()[:16]


def _load(path: Path) -> ModuleType:
    name = FILE_MODULE_PREFIX + _code_hash(path)
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        try:
            # Cached bytecode goes by the file's size and second, and so can miss an edit.
            exec(compile(path.read_bytes(), path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
