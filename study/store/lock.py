"""The lock by which only one driver at a time trains a study."""

import fcntl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from study.core.errors import StoreError

_FILE = "driver.lock"
_WAIT_SECONDS = 0.5
"""`is_locked` holds the lock for a moment, which must not turn a driver away."""


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Makes the study's folder, and holds its lock for the length of the block."""
    with ExitStack() as exits:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            exits.enter_context(FileLock(folder / _FILE, timeout=_WAIT_SECONDS))
        except Timeout as error:
            raise StoreError(
                f"{folder.name} is being run by another process. Wait for it, or stop it first."
            ) from error
        except OSError as error:
            raise StoreError(f"{folder} cannot be written: {error.strerror}.") from error
        yield


def is_locked(folder: Path) -> bool:
    """Whether a driver holds the study's lock. Unlike `FileLock`, this never writes the file."""
    try:
        with (folder / _FILE).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
