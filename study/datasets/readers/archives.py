"""Opens files that may be compressed, and finds their size without holding their content."""

import bz2
import codecs
import gzip
import io
import lzma
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any
from zipfile import ZipFile

from study.core.errors import InputError, SettingError, StoreError

_STREAMS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


@contextmanager
def open_inflated(path: Path) -> Iterator[IO[bytes]]:
    """Open a file, or the one file inside it if its name ends in .gz, .bz2, .xz or .zip."""
    if path.suffix.lower() != ".zip":
        with _STREAMS.get(path.suffix.lower(), open)(path, "rb") as file:
            yield file
        return
    with ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/")]
        names = [name for name in names if not Path(name).name.startswith(".")]
        if len(names) != 1:
            problem = f"has {path.name}, an archive of {len(names)} files. Unpack it first."
            raise SettingError("path", problem)
        with archive.open(names[0]) as file:
            yield file


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[IO[str]]:
    """Open a text file that may be compressed. UTF-8 may start with a byte-order mark."""
    try:
        codec = codecs.lookup(encoding).name
    except LookupError:
        raise SettingError("encoding", f"is {encoding}, which is unknown. Try cp1252.") from None
    codec = "utf-8-sig" if codec == "utf-8" else codec
    try:
        with open_inflated(path) as binary, io.TextIOWrapper(binary, codec) as file:
            yield file
    except UnicodeError as error:
        raise SettingError(
            "encoding",
            f"is {encoding}, and {path.name} cannot be decoded with it: {error}. Save it as UTF-8, "
            "or give its encoding, such as cp1252 or utf-16. If it is not text, set format.",
        ) from error


def inflated_size(path: Path, limit: int, is_zip: bool = False) -> int:
    """Return the number of bytes in the file once it is inflated. Counting stops above `limit`."""
    if is_zip or path.suffix.lower() == ".zip":
        # ZipFile never returns more of a member than the size that the archive declares.
        with ZipFile(path) as archive:
            return sum(member.file_size for member in archive.infolist())
    if path.suffix.lower() not in _STREAMS:
        return path.stat().st_size
    size = 0
    with open_inflated(path) as file:
        while size <= limit and (block := file.read(2**20)):
            size += len(block)
    return size


@contextmanager
def reporting_damage(path: Path, remedy: str) -> Iterator[None]:
    """Turn a library's failure to read this file into an error that names it."""
    try:
        yield
    except (InputError, StoreError):
        raise
    except Exception as error:  # A damaged file can raise nearly anything inside a parser.
        cause = str(error).rstrip(".") or type(error).__name__
        problem = f"holds {path.name}, which cannot be read: {cause[:200]}. {remedy}"
        raise SettingError("path", problem) from error
