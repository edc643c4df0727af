"""Lets a training function find the user's files by relative paths, from a folder of its own.

Runs must not see or overwrite each other's files, so each writes to its own folder. What is not
there is looked for beside the study file, and then beside the script. `hooks` does this for `open`,
and this module for everything that tests or lists files.
"""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, Self
from unittest.mock import patch

from study.core.user_code import hooks
from study.core.user_code.loader import LoadedCode

_MOST_FOLDERS, _MOST_ENTRIES = 100, 1000


def copy_empty_folders(code: LoadedCode, work: Path) -> None:
    """Makes the nearest of the user's folders in `work`, for a script that writes to them."""
    waiting = deque([Path()])
    for _ in range(_MOST_FOLDERS):
        if not waiting:
            return
        (work / (folder := waiting.popleft())).mkdir(exist_ok=True)
        for place in code.files.places_of(str(folder)):
            with suppress(OSError), os.scandir(place) as entries:
                names = (e.name for e in islice(entries, _MOST_ENTRIES) if e.is_dir())
                waiting += (folder / name for name in sorted(names) if name[0] not in "._")


@contextmanager
def seeing_own_files(code: LoadedCode) -> Iterator[None]:
    """Use it within `code.running()`, when the working folder is the run's own."""
    files, scandir = code.files, os.scandir

    def elsewhere(path: Any) -> list[str]:
        """The user's files or folders that a path of the code may mean."""
        if not isinstance(path, str | Path) or not hooks.is_called_by(code, sys._getframe(1)):
            return []
        if not files.is_in_own_folder or Path(path := files.in_run_folder(str(path))).is_absolute():
            return []
        places = [place for place in files.places_of(str(path)) if Path(place).exists()]
        if any(map(os.path.isdir, places)):
            Path(path).mkdir(parents=True, exist_ok=True)  # The code may now write there.
        return places

    def status(original: Callable[..., Any], path: Any, **options: Any) -> Any:
        try:
            return original(path, **options)
        except FileNotFoundError:
            if options.get("dir_fd") is not None or not (places := elsewhere(path)):
                raise
        # The user's file is never removed.
        return None if original in removers else original(places[0], **options)

    def entries(path: Any = os.curdir) -> Any:
        if not (folders := elsewhere(path)):
            return scandir(path)
        return _Entries([*map(scandir, folders[::-1]), scandir(path)])

    def names(original: Callable[..., Any], path: Any = os.curdir) -> Any:
        return [entry.name for entry in entries(path)] if elsewhere(path) else original(path)

    removers = (os.remove, os.unlink)
    stand_ins: Any = {"listdir": partial(names, os.listdir), "scandir": partial(entries)}
    for name in ("stat", "lstat", "remove", "unlink"):
        stand_ins[name] = partial(status, getattr(os, name))
    with patch.multiple(os, **stand_ins), patch.object(files, "run_folder", Path.cwd()):
        yield


class _Entries:
    """What `os.scandir` returns, for several folders. The last one to have a name gives it."""

    def __init__(self, folders: Iterable[Iterable[os.DirEntry[str]]]) -> None:
        by_name = {entry.name: entry for folder in folders for entry in folder}
        self._entries = iter(by_name.values())

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> os.DirEntry[str]:
        return next(self._entries)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        pass

    def close(self) -> None:
        """Nothing is open."""
