"""Finds a user's function, named `file.py:function` or `package.module:function`, and loads it."""

import ast
import hashlib
import importlib
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any

from study.core.errors import suggest

_MODULE_NAME = "study_user_file"


@dataclass(frozen=True)
class UserFunction:
    """A function with its source code, so that a worker needs none of the user's files.

    Attributes:
        name: The function's name.
        path: The absolute path of its file.
        sources: The text of that file, and of those beside it that it imports, by relative path.
        module: The name of its module, if it is imported and not read from a file.
    """

    name: str
    path: Path
    sources: Mapping[str, str]
    module: str = ""

    @classmethod
    def find(cls, written: str, folder: Path) -> "UserFunction":
        """Reads the code. A file's path is relative to `folder`. Any error may be raised."""
        where, _, name = written.rpartition(":")
        if not where.endswith(".py"):
            module = importlib.import_module(where)
            path = Path(inspect.getfile(inspect.unwrap(getattr(module, name))))
            return cls(name, path, {path.name: _text(path)}, where)
        path = (folder / Path(where).expanduser()).absolute()
        sources = _with_imported_files(path)
        if name not in (defined := functions_in(path)):
            hint = suggest(name, defined) if defined else "It has no def."
            raise LookupError(f"{path.name} defines no function {name}. {hint}")
        return cls(name, path, sources)

    @property
    def code_hash(self) -> str:
        """A hash of all the sources. It does not depend on where they lie."""
        others = sorted((key, text) for key, text in self.sources.items() if key != self.path.name)
        content = repr([self.sources[self.path.name], others])
        return hashlib.sha256(content.encode()).hexdigest()[:16]

    @contextmanager
    def loaded(self) -> Iterator[Callable[..., Any]]:
        """Runs the file anew and yields the function. Its modules are forgotten after the block."""
        if self.module:
            yield getattr(importlib.import_module(self.module), self.name)
            return
        module = ModuleType(_MODULE_NAME)
        module.__file__ = str(self.path)
        with self._own_imports():
            sys.modules[_MODULE_NAME] = module
            try:
                exec(compile(self.sources[self.path.name], self.path, "exec"), vars(module))
            except SystemExit as error:
                raise RuntimeError(
                    f"{self.path.name} exits when it is imported. Put the code that reads the "
                    'command line under if __name__ == "__main__":'
                ) from error
            yield getattr(module, self.name)

    @contextmanager
    def _own_imports(self) -> Iterator[None]:
        """Lets the file import those beside it, as they were when they were read."""
        tops = {Path(name).parts[0].removesuffix(".py") for name in self.sources} | {_MODULE_NAME}

        def forget() -> dict[str, ModuleType]:
            own = [name for name in list(sys.modules) if name.partition(".")[0] in tops]
            return {name: sys.modules.pop(name) for name in own}

        others = {name: text for name, text in self.sources.items() if name != self.path.name}
        if not others:
            tops = {_MODULE_NAME}
        with ExitStack() as exits:
            if others:
                folder = exits.enter_context(TemporaryDirectory(prefix="study-code-"))
                for name, text in self.sources.items():
                    Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                    Path(folder, name).write_text(text, encoding="utf-8")
                sys.path.insert(0, folder)
                exits.callback(sys.path.remove, folder)
            exits.callback(sys.modules.update, forget())
            exits.callback(forget)
            yield


def names_file(written: str) -> bool:
    """Whether a setting has the form `file.py:name`."""
    return written.rpartition(":")[0].endswith(".py")


def functions_in(path: Path) -> list[str]:
    """The names of the functions at the top level of a file. The file is not run."""
    tree = ast.parse(_text(path), path)
    return [node.name for node in tree.body if isinstance(node, ast.FunctionDef)]


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig")


def _with_imported_files(path: Path) -> dict[str, str]:
    """The text of a file, and of the modules and whole packages in its folder that it imports."""
    sources: dict[str, str] = {}
    folder, waiting = path.parent, [path]
    while waiting:
        file = waiting.pop()
        if (key := file.relative_to(folder).as_posix()) in sources:
            continue
        sources[key] = _text(file)
        for name in _imported_names(sources[key]) - {"study"}:
            if (folder / f"{name}.py").is_file():
                waiting.append(folder / f"{name}.py")
            elif (folder / name).is_dir() and _is_package(folder / name):
                waiting += (folder / name).rglob("*.py")
    return sources


def _is_package(folder: Path) -> bool:
    """As in Python, a folder without `__init__.py` gives way to an installed package."""
    installed = PathFinder.find_spec(folder.name)
    return (folder / "__init__.py").is_file() or not (installed and installed.origin)


def _imported_names(source: str) -> set[str]:
    """The top-level packages that a file imports anywhere, also inside its functions."""
    names: list[str] = []
    # A package may hold a broken file that nothing imports.
    with suppress(SyntaxError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                names += (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                names.append(node.module)
    return {name.partition(".")[0] for name in names}
