"""A cache on disk for values that are computed from images, keyed by the image's hash."""

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager

from filelock import FileLock
from platformdirs import user_cache_path

from study.core.errors import StoreError
from study.core.tasks import in_batches

_FORMAT = 1
_BATCH = 32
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
    with _database(cache_name) as (database, lock):

        def find(position: int) -> bytes | None:
            query = "SELECT value FROM images WHERE digest = ?"
            row = database.execute(query, (digests[position],)).fetchone()
            return row and row[0]

        missing = [i for i in range(len(digests)) if find(i) is None]
        for batch in in_batches(description, missing, _BATCH):
            with lock, database:
                if still_missing := [i for i in batch if find(i) is None]:
                    rows = zip(
                        (digests[i] for i in still_missing), compute(still_missing), strict=True
                    )
                    stored = [row for row in rows if row[1] is not None]
                    database.executemany("INSERT OR IGNORE INTO images VALUES (?, ?)", stored)
        for position in range(len(digests)):
            yield find(position) or b""


@contextmanager
def _database(cache_name: str) -> Iterator[tuple[sqlite3.Connection, FileLock]]:
    path = user_cache_path("latent-study") / f"images-{_FORMAT}-{cache_name}.db"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(path, timeout=600)) as database:
            database.execute(_SCHEMA)
            yield database, FileLock(path.with_suffix(".lock"))
    except (sqlite3.Error, OSError) as error:
        raise StoreError(
            f"The cache {path} cannot be used: {error}. Free some space, delete the file, or set "
            "XDG_CACHE_HOME to another folder."
        ) from error
