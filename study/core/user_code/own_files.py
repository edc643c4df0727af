"""Tells a user's own files and modules from those of Python, libraries and the system."""

import ast
import glob
import hashlib
import os
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib.machinery import ModuleSpec
from importlib.util import resolve_name
from pathlib import Path
from types import ModuleType

from study.core.user_code.code import ABSENT, Code, file_digest

PACKAGE = str(Path(__file__).parents[2]) + os.sep
MAX_FILE_BYTES, MAX_READ_BYTES = 10**6, 4 * 10**6
"""A file that the code reads is stored up to the first size, and all of them up to the second."""
LISTING = " (listing)"
"""After a pattern, it makes a path whose content is the names of the files that match."""
_STANDARD_LIBRARY = tuple(sysconfig.get_path(name) + os.sep for name in ("stdlib", "platstdlib"))
_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/run/", "/usr/", "/System/", "/Library/")
_NEVER_OWN = ("study", "study_analysis", "__main__", "__mp_main__", "sitecustomize")
_others: dict[str, object] = {}
"""The modules that are known not to be the user's. There are thousands."""


@cache
def is_installed(path: str) -> bool:
    """Whether an absolute path is in Python itself, in an installed package, or in this one."""
    if (path + os.sep).startswith((PACKAGE, *_STANDARD_LIBRARY)):
        return True
    return not {"site-packages", "dist-packages"}.isdisjoint(Path(path).parts)


def is_hidden(path: str) -> bool:
    """Whether a relative path has a hidden part, as those of keys and of caches have."""
    return any(part.startswith(".") and part != os.pardir for part in Path(path).parts)


def is_input(path: str, folders: Sequence[str]) -> bool:
    """Whether a file that code in `folders` opens may be an input, and not a library's state."""
    if is_installed(path):
        return False
    if path.startswith(tuple(folder + os.sep for folder in folders)):
        return True
    return not path.startswith((*_SYSTEM, sys.prefix + os.sep)) and not is_hidden(
        os.path.relpath(path, folders[0])
    )


def is_own(name: str, spec: ModuleSpec | None) -> bool:
    """Whether a module, or a package without `__init__.py`, is the user's own."""
    if spec is None or (top := name.partition(".")[0]) in _NEVER_OWN:
        return False
    if spec.has_location:
        return _is_own_place(top, str(spec.origin))
    with suppress(KeyError):  # Python looks for the parent package, which may be set aside.
        return any(_is_own_place(top, place) for place in spec.submodule_search_locations or ())
    return False


def own_modules() -> list[str]:
    """The names of the user's modules that this process has imported, except for compiled ones."""
    own, modules = [], sys.modules.copy()
    for name in {name for name, _ in modules.items() ^ _others.items()}:
        _others.pop(name, None)
        module = modules.get(name)
        # A module that loads lazily would load if it were asked for an attribute.
        is_module = issubclass(type(module), ModuleType)
        spec = object.__getattribute__(module, "__dict__").get("__spec__") if is_module else None
        if spec and is_own(name, spec) and (not spec.has_location or spec.origin.endswith(".py")):
            own.append(name)
        elif name in modules:
            _others[name] = module
    return own


def read_file(path: str, room: int) -> tuple[str, bytes | None]:
    """Returns a file's digest, and its content if that is at most `room` bytes."""
    if path.endswith(LISTING):
        names = os.fsencode("\n".join(matches(path)[1]))
        return file_digest("", names) if names else ABSENT, names if 0 < len(
            names
        ) <= room else None
    if not (file := Path(path)).is_file():
        return ABSENT, None
    if (size := file.stat().st_size) <= room or path.endswith(".py"):
        return file_digest(path, content := file.read_bytes()), content if size <= room else None
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:16], None


def matches(listing: str) -> tuple[Path, list[str]]:
    """The folder that a `LISTING` starts from, and what it finds there. A folder ends with `/`."""
    pattern = Path(os.path.normpath(listing.removesuffix(LISTING)))
    folder = next(parent for parent in pattern.parents if parent.is_dir())
    # Unlike `Path.glob`, this leaves out hidden files, such as an editor's.
    found = glob.glob(str(pattern.relative_to(folder)), root_dir=folder, recursive=True)  # noqa: PTH207
    names = (name for name in found if "__pycache__" not in name)
    return folder, sorted(name + "/" * (folder / name).is_dir() for name in names)


def edited_files(code: Code) -> list[str]:
    """The files that differ from what the code had. There are none if its folder is not here."""
    if not Path(code.folder, code.modules.get(code.entry, "")).is_file():
        return []
    now = {key: read_file(f"{code.folder}/{key}", 0)[0] for key in code.digests}
    return [key for key, digest in code.digests.items() if digest != now[key]]


def package_digest(spec: ModuleSpec) -> str:
    """A hash of the Python files of an installed package or module."""
    folders = map(Path, spec.submodule_search_locations or ())
    files = [file for folder in folders for file in sorted(folder.rglob("*.py"))]
    digests = (read_file(str(file), 0)[0] for file in files or [Path(str(spec.origin))])
    return file_digest("", "".join(digests).encode())


def imported_names(source: bytes, package: str) -> Iterator[str]:
    """The dotted names that a module imports anywhere. Not all of them are modules."""
    # Python will report a broken file if the code does import it.
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                with suppress(ImportError):
                    parent = resolve_name("." * node.level + (node.module or ""), package)
                    yield from (f"{parent}.{alias.name}" for alias in node.names)


@cache
def _is_own_place(top: str, place: str) -> bool:
    """`pip install --target` leaves a package's metadata beside it, in a folder of any name."""
    if not Path(place).is_absolute() or is_installed(place):
        return False
    root, found, _ = place.rpartition(f"{os.sep}{top}{os.sep}")
    return not (found and any(Path(root or os.sep).glob(f"{top}-*.dist-info")))
