"""Writes a paper's files. It never overwrites or removes one that it did not write itself."""

import zlib
from collections.abc import Mapping
from pathlib import Path

from study.core.errors import InputError, StoreError
from study.core.words import listed


def write_output(folder: Path, files: Mapping[str, bytes], owner: str) -> None:
    """Also removes the files that the paper file named `owner` wrote before, and no longer names.

    A file that has not changed is not touched, so that a build tool has nothing to do.
    """
    record = folder / f".{owner}.written"
    try:
        lines = record.read_text("utf-8").splitlines() if record.exists() else []
        written = {name: check for check, _, name in (line.partition(" ") for line in lines)}
        found = {
            path.name: _check(path.read_bytes())
            for path in (folder.iterdir() if folder.exists() else ())
            if path.name in files or path.name in written
        }
        checks = {name: _check(content) for name, content in files.items()}
        foreign = [n for n in files if n in found and found[n] not in (written.get(n), checks[n])]
        if foreign:
            raise InputError(
                f"{listed(foreign)} in {folder} would be overwritten, and `study paper` did not "
                "write what is there now. Move or delete that, or give the key output another "
                "folder. Nothing was written."
            )
        folder.mkdir(parents=True, exist_ok=True)
        for name in found.keys() - files.keys():
            if found[name] == written[name]:
                (folder / name).unlink()
        for name, content in files.items():
            if found.get(name) != checks[name]:
                (folder / name).write_bytes(content)
        record.write_text("".join(f"{checks[name]} {name}\n" for name in sorted(checks)), "utf-8")
    except OSError as error:
        raise StoreError(f"The paper cannot be written to {folder}: {error.strerror}.") from error


def _check(content: bytes) -> str:
    """A checksum that holds when git changes the ends of lines."""
    unchanged = content.replace(b"\r", b"")
    return f"{zlib.crc32(unchanged):08x}"
