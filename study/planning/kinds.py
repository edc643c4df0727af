"""Finds what a `kind` names: a bundled class, or a user's class or training function."""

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
from study.core.user_code import UserFunction, functions_in
from study.methods.base import Method
from study.methods.script import script_of
from study.planning.study_file.validation import shown

T = TypeVar("T")
FILE_MODULE_PREFIX = "study_plugin_"


@dataclass(frozen=True)
class Kind(Generic[T]):
    """The class of a method or of a kind of data, as found from its name in a study file.

    Attributes:
        name: The value of `kind` in the study file.
        cls: The class.
        identity: The kind's part of a run id. For a user's class it has a hash of the class's file.
        source: For `file.py:Class`, the same name with an absolute path. Otherwise it is empty.
        inputs: The hash of a user's file, by its path.
        imported: For a function, the files that its own imports, relative to its folder.
    """

    name: str
    cls: type[T]
    identity: str
    source: str = ""
    inputs: dict[str, str] = field(default_factory=dict)
    imported: tuple[str, ...] = ()

    @property
    def modules(self) -> tuple[str, ...]:
        """The modules of this package that define the class or its base classes."""
        modules = (base.__module__ for base in self.cls.__mro__)
        return tuple(dict.fromkeys(name for name in modules if name.startswith("study.")))


def find_kind(name: Any, bundled: Mapping[str, type[T]], base: type, folder: Path) -> Kind[T]:
    """Finds the subclass of `base` called `name`. A file's path is relative to `folder`."""
    if isinstance(name, str) and name in bundled:
        return Kind(name, bundled[name], name)
    if not isinstance(name, str) or ":" not in name:
        raise SettingError("kind", f"is {shown(name)}, which is unknown. {suggest(name, bundled)}")
    module_name, _, class_name = name.rpartition(":")
    try:
        path = folder / Path(module_name).expanduser() if module_name.endswith(".py") else None
        if base is Method and _is_function(path, module_name, class_name):
            return cast(Kind[T], _function_kind(name, folder))
        module = _load_file(path) if path else importlib.import_module(module_name)
        cls = getattr(module, class_name)
        file = Path(inspect.getfile(cls)).absolute()
        code_hash = _code_hash(file)
    except SettingError:
        raise
    except (Exception, SystemExit) as error:  # The user's module can raise anything.
        raise SettingError("kind", f"is {name}, which cannot be loaded: {error!r}.") from error
    if not (isinstance(cls, type) and issubclass(cls, base)):
        raise SettingError("kind", f"is {name}, which must subclass {base.__name__}.")
    source = ""
    if path:
        file = path.absolute()
        source = f"{file}:{class_name}"
    return Kind(
        name, cast(type[T], cls), f"{class_name} {code_hash}", source, {str(file): code_hash}
    )


def _is_function(path: Path | None, module: str, name: str) -> bool:
    if path:
        return name in functions_in(path)
    return inspect.isfunction(getattr(importlib.import_module(module), name))


def _function_kind(name: str, folder: Path) -> Kind[Method]:
    function = UserFunction.find(name, folder)
    return Kind(
        name,
        script_of(function),
        identity=f"{function.name} {function.code_hash}",
        source="" if function.module else f"{function.path}:{function.name}",
        inputs={str(function.path): function.code_hash},
        imported=tuple(function.sources),
    )


def _code_hash(path: Path) -> str:
    return hashlib.sha256(path.read_text(encoding="utf-8-sig").encode()).hexdigest()[:16]


def _load_file(path: Path) -> ModuleType:
    name = FILE_MODULE_PREFIX + _code_hash(path)
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        try:
            # Cached bytecode is checked by size and time to the second, so it can miss an edit.
            exec(compile(path.read_bytes(), path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
