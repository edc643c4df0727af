"""Lets the user's code that is running see its own imports and the files that it opens."""

import builtins
import glob
import io
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import cache
from importlib.machinery import ModuleSpec
from importlib.util import source_from_cache
from pathlib import Path
from types import FrameType
from typing import Any, Protocol

from study.core.user_code.compiled_readers import READERS, CompiledReaders
from study.core.user_code.own_files import PACKAGE, is_own

_real_open = builtins.open
_STAND_INS = ("test", "list_files", "status", "names", "entries")
"""These functions of this package only pass a call on."""


class Watcher(Protocol):
    """The code that is running."""

    def find_spec(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        """Returns the module if it is one of its own."""

    def has_module_at(self, path: str) -> bool:
        """Whether the file is that of one of its modules."""

    def opens(self, path: str, to_write: bool) -> str:
        """Notes that it opens a file, and returns the path to open in its place."""

    def looks_for(self, path: str) -> str:
        """Notes that it asks whether a file exists, and returns the path to ask about."""

    def lists(self, pattern: str) -> None:
        """Notes that it lists the files that match a pattern."""

    def brings(self, path: str, found: str) -> None:
        """Puts a copy of the file `found` at `path`, if that is in a folder of the run's own."""


_watchers: list[Watcher] = []
_on_open: list[Callable[[], None]] = []


@contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    """Passes imports and opened files to `watcher`, and to no other, within the block."""
    _add_audit_hook()
    if not _watchers:
        sys.meta_path.insert(0, _Finder)
        for owner, name, _, replacement in _REPLACED:
            setattr(owner, name, replacement)
    _watchers.append(watcher)
    try:
        with _READERS.replaced() if len(_watchers) == 1 else nullcontext():
            yield
    finally:
        _watchers.remove(watcher)
        if not _watchers:
            sys.meta_path.remove(_Finder)
            for owner, name, original, _ in _REPLACED:
                setattr(owner, name, original)


@contextmanager
def calling_on_open(callback: Callable[[], None]) -> Iterator[None]:
    """Calls `callback` whenever the running code opens a file within the block."""
    _on_open.append(callback)
    try:
        yield
    finally:
        _on_open.remove(callback)


def _opens(watcher: Watcher, path: str, to_write: bool) -> str:
    for callback in _on_open:
        callback()
    return watcher.opens(path, to_write)


def usual_spec(name: str, path: Sequence[str] | None = None) -> ModuleSpec | None:
    """The module that Python's own finders give, whether or not it has been imported."""
    finders = (f for f in sys.meta_path.copy() if f is not _Finder and hasattr(f, "find_spec"))
    return next(filter(None, (finder.find_spec(name, path) for finder in finders)), None)


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        spec = next((watcher.find_spec(name, path) for watcher in _watchers[-1:]), None)
        if name in READERS and (spec := spec or usual_spec(name, path)) and not is_own(name, spec):
            _READERS.replace_on_import(spec)
        return spec


def _open(file: Any, mode: str = "r", *arguments: Any, **options: Any) -> Any:
    """`open`, which gives the user's code a file as it was when the study began."""
    return _real_open(_path_for(file, mode), mode, *arguments, **options)


def _path_for(file: Any, mode: str) -> Any:
    """What a stand-in opens in place of `file`. Only the stand-in itself may call this."""
    if not isinstance(file, int) and (watcher := _caller(sys._getframe(1).f_back)):
        path = os.fsdecode(file)
        if (instead := _opens(watcher, path, not set(mode).isdisjoint("wax+"))) != path:
            return instead
    return file


def _watched(exists: Callable[..., bool]) -> Callable[..., bool]:
    """`exists`, which gives the user's code the answer that agrees with `open`."""

    def test(path: Any, **options: Any) -> bool:
        caller = sys._getframe(1).f_code.co_filename
        for watcher in _watchers[-1:] if isinstance(path, str | Path) else ():
            if watcher.has_module_at(caller):
                path = type(path)(watcher.looks_for(str(path))) if path else path
        return exists(path, **options)

    return test


def _noted(listing: Callable[..., Any], pattern: Callable[..., Path]) -> Callable[..., Any]:
    """`listing`, which tells what it looks for if the user's code calls it directly."""

    def list_files(*arguments: Any, **options: Any) -> Any:
        found = listing(*arguments, **options)
        for watcher in _watchers[-1:]:
            if watcher.has_module_at(_past_stand_ins(sys._getframe(1)).f_code.co_filename):
                with suppress(TypeError):  # The folder is given as bytes or as a descriptor.
                    watcher.lists(str(pattern(*arguments, **options)))
        return found

    return list_files


_LISTINGS: list[tuple[Any, str, Callable[..., Path]]] = [
    *(
        (owner, name, lambda path="": Path(path, "*"))
        for owner, name in ((os, "listdir"), (os, "scandir"), (Path, "iterdir"))
    ),
    *(
        (glob, name, lambda pathname, root_dir=None, **_: Path(root_dir or "", pathname))
        for name in ("glob", "iglob")
    ),
    (os, "walk", lambda top, *_, **__: Path(top, "**", "*")),
    (Path, "glob", lambda path, pattern, **_: path / pattern),
    (Path, "rglob", lambda path, pattern, **_: path / "**" / pattern),
]
_READERS = CompiledReaders(_path_for)
_REPLACED: list[tuple[Any, str, Any, Any]] = [
    *((module, "open", _real_open, _open) for module in (builtins, io)),
    *(
        (owner, name, getattr(owner, name), _watched(getattr(owner, name)))
        for owner, name in (
            (os.path, "exists"),
            (os.path, "isfile"),
            (Path, "exists"),
            (Path, "is_file"),
        )
    ),
    *(
        (owner, name, getattr(owner, name), _noted(getattr(owner, name), pattern))
        for owner, name, pattern in _LISTINGS
    ),
]
"""Each function that is replaced while a user's code runs, with the original and its stand-in."""


@cache
def _add_audit_hook() -> None:
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    """Sees the files that are opened without `open`. These cannot be swapped for others."""
    if event != "open" or not _watchers or isinstance(arguments[0], int):
        return
    if watcher := _caller(sys._getframe().f_back):
        path, to_write = os.fsdecode(arguments[0]), bool(arguments[2] & (os.O_WRONLY | os.O_RDWR))
        if Path(path).parent.name == "__pycache__":
            if to_write or not path.endswith(".pyc"):
                return
            path = source_from_cache(path)
        instead = _opens(watcher, path, to_write)
        if not Path(path).exists() and Path(instead).is_file():
            watcher.brings(path, instead)
        elif Path(path).exists() and Path(instead).resolve() != Path(path).resolve():
            raise RuntimeError(
                f"{path} is not as it was for this version of the code. Restore it, or run the "
                "study again."
            )


def is_called_by(watcher: Watcher, frame: FrameType) -> bool:
    """Whether that code made the call in `frame`, itself or through a library."""
    return _caller(frame) is watcher


def _past_stand_ins(frame: FrameType) -> FrameType:
    while (
        frame.f_back
        and frame.f_code.co_name in _STAND_INS
        and frame.f_code.co_filename.startswith(PACKAGE)
    ):
        frame = frame.f_back
    return frame


def _caller(frame: FrameType | None) -> Watcher | None:
    """The running code, if it made this call itself or through a library."""
    for watcher in _watchers[-1:]:
        while frame:
            frame = _past_stand_ins(frame)
            file = frame.f_code.co_filename
            # `linecache` reads source files for tracebacks and warnings.
            if frame.f_globals.get("__name__") == "linecache":
                break
            # A loader's `get_data` reads for its caller, as in `pkgutil.get_data`.
            if file.startswith(PACKAGE) and frame.f_code.co_name != "get_data":
                break
            if watcher.has_module_at(file):
                return watcher
            frame = frame.f_back
    return None
