"""A cache on disk for values that are computed from images, keyed by the image's hash."""

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from study.core.errors import StoreError
from study.core.locks import file_lock
from study.core.sqlite import connect
from study.core.tasks import in_batches

_FORMAT = 1
_BATCH, _READ_AT_ONCE = 32, 256
_WAIT_SECONDS = 600
_SCHEMA = "CREATE TABLE IF NOT EXISTS images (digest TEXT PRIMARY KEY, value BLOB NOT NULL)"


def cached(
    cache_name: str,
    description: str,
    digests: Sequence[str],
    compute: Callable[[Sequence[int]], Sequence[bytes | None]],
) -> Iterator[bytes]:
    """Yield the value for each image, and compute and store those that are not cached yet.

    Each batch is committed separately, so an interruption loses one batch at most. Concurrent
    processes take turns batch by batch, and never repeat each other's work.

    Args:
        cache_name: Identifies the computation. Each name has its own database.
        description: The text of the progress bar.
        digests: The hash of each image.
        compute: Returns the values of the images at the given positions in `digests`. A value of
            None is not stored, and is yielded as no bytes.
    """
    path = user_cache_path("latent-study") / f"images-{_FORMAT}-{cache_name}.db"

    def find(positions: Sequence[int], column: str) -> list[Any]:
        query = f"SELECT {column} FROM images WHERE digest = ?"
        with closing(connect(path, _WAIT_SECONDS)) as database, database:
            database.execute(_SCHEMA)
            database.execute("BEGIN")
            return [database.execute(query, (digests[i],)).fetchone() for i in positions]

    def lacking(positions: Sequence[int]) -> list[int]:
        return [i for i, row in zip(positions, find(positions, "1"), strict=True) if not row]

    everything = range(len(digests))
    with _explained(path):
        lock = file_lock(path.with_suffix(".lock"))
        for batch in in_batches(description, lacking(everything), _BATCH):
            with lock:
                if missing := lacking(batch):
                    rows = zip((digests[i] for i in missing), compute(missing), strict=True)
                    stored = [row for row in rows if row[1] is not None]
                    with closing(connect(path, _WAIT_SECONDS)) as database, database:
                        database.executemany("INSERT OR IGNORE INTO images VALUES (?, ?)", stored)
        for start in everything[::_READ_AT_ONCE]:
            found = find(everything[start : start + _READ_AT_ONCE], "value")
            yield from (row[0] if row else b"" for row in found)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        raise StoreError(
            f"The cache {path} cannot be used: {error}. Free some space, delete the file, or set "
            "XDG_CACHE_HOME to another folder."
        ) from error
