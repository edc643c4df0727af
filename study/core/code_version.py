"""Tells whether the code that trained a run has changed since. It reads files and imports none."""

import hashlib
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
_ENGINE = "study.training.engine"
_IMPORT = re.compile(r"^\s*(?:from (study[.\w]*) import (\([^)]*\)|.*)|import (study[.\w]*))", re.M)


@cache
def code_version(modules: tuple[str, ...]) -> str:
    """A hash of the source of these modules, of the training engine, and of all that they import.

    It covers the C files beside those modules too. Other methods, the launcher and the report are
    not in it, so a change to them leaves it as it is.
    """
    files: set[Path] = set()
    waiting = [_ENGINE, *modules]
    while waiting:
        path = _PACKAGE.parent.joinpath(*waiting.pop().split("."))
        for file in (path.with_suffix(".py"), path / "__init__.py"):
            if file not in files and file.is_file():
                files.add(file)
                waiting += _imports(_source(file))
    files |= {c_file for folder in {f.parent for f in files} for c_file in folder.glob("*.[ch]")}
    content = hashlib.sha256()
    for file in sorted(files):
        content.update(_source(file).encode())
    return content.hexdigest()[:16]


@cache
def _source(file: Path) -> str:
    return file.read_text(encoding="utf-8")


def _imports(source: str) -> Iterator[str]:
    """The names that a module imports from this package. Not all of them are modules."""
    for package, names, module in _IMPORT.findall(source):
        yield package or module
        yield from (f"{package}.{name}" for name in re.findall(r"\w+", names))
