"""Keeps the snapshots of unfinished runs on the driver's disk, so that they can resume."""

import json
import os
from pathlib import Path
from typing import NamedTuple

from study.core.errors import StoreError
from study.core.notices import warn_once
from study.core.records import GENERATOR, check_format

_HEADER_BYTES = 8


def snapshot_metadata(content: bytes) -> dict[str, str]:
    """Reads the metadata of a safetensors file, which starts with a length and a JSON header."""
    end = _HEADER_BYTES + int.from_bytes(content[:_HEADER_BYTES], "little")
    metadata: dict[str, str] = json.loads(content[_HEADER_BYTES:end])["__metadata__"]
    return metadata


def is_whole(header: bytes, file_bytes: int) -> bool:
    """Tells whether a safetensors file has a readable header, and the size given there."""
    end = _HEADER_BYTES + int.from_bytes(header[:_HEADER_BYTES], "little")
    try:
        entries = json.loads(header[_HEADER_BYTES:end])
        del entries["__metadata__"]
        sizes = [entry["data_offsets"][1] for entry in entries.values()]
    except (ValueError, KeyError, TypeError):
        return False
    return file_bytes == end + max(sizes, default=0)


class Start(NamedTuple):
    """The step at which a run resumes, and its generator's version. A stack's runs share both."""

    step: int = 0
    generator: int = GENERATOR


def start_of(snapshot: bytes) -> Start:
    """Reads from a snapshot where its run resumes."""
    metadata = snapshot_metadata(snapshot)
    return Start(int(metadata["step"]), int(metadata.get("generator", 1)))


class Snapshots:
    """The folder of a study's snapshots, with one file per run. Any device can resume from them.

    The exception is random generator 1, which draws different numbers on each kind of device. Its
    files therefore have the device in their name.
    """

    def __init__(self, folder: Path, device: str) -> None:
        self._folder = folder / "checkpoints"
        self._device = device

    def save(self, run_id: str, content: bytes) -> None:
        """Writes a run's snapshot atomically, so that a crash never leaves half a file."""
        path = self._path(run_id, self._device if start_of(content).generator == 1 else None)
        partial = path.with_suffix(".partial")
        try:
            self._folder.mkdir(exist_ok=True)
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        except OSError as error:
            partial.unlink(missing_ok=True)
            raise StoreError(f"{partial.parent} cannot be written: {error.strerror}.") from error

    def load(self, run_id: str) -> bytes | None:
        """Returns a run's snapshot, or None if it has none."""
        path = self._find(run_id)
        return path.read_bytes() if path else None

    def step(self, run_id: str) -> int:
        """Returns the step at which a run resumes, which is 0 if it has no snapshot."""
        return self.start(run_id).step

    def start(self, run_id: str) -> Start:
        """Returns where a run resumes. A damaged snapshot is deleted, and the run starts anew."""
        if (path := self._find(run_id)) is None:
            return Start()
        with path.open("rb") as file:
            length = file.read(_HEADER_BYTES)
            header = length + file.read(int.from_bytes(length[:4], "little"))
        if not is_whole(header, path.stat().st_size):
            warn_once(f"The snapshot {path} is damaged, so its run trains again from the start.")
            path.unlink()
            return self.start(run_id)
        check_format(int(snapshot_metadata(header)["format"]), str(path))
        return start_of(header)

    def discard(self, run_id: str) -> None:
        """Deletes a run's snapshots, for every device."""
        for device in (None, "cpu", "cuda"):
            self._path(run_id, device).unlink(missing_ok=True)

    def _find(self, run_id: str) -> Path | None:
        paths = (self._path(run_id, device) for device in (None, self._device))
        return next((path for path in paths if path.exists()), None)

    def _path(self, run_id: str, device: str | None) -> Path:
        return self._folder / ".".join(filter(None, (run_id, device, "safetensors")))
