"""Keeps the snapshots of unfinished runs on the driver's disk, so that they can resume."""

import json
import os
from pathlib import Path
from typing import NamedTuple

from study.core.errors import StoreError
from study.core.records import GENERATOR, check_format

_HEADER_BYTES = 8


def snapshot_metadata(content: bytes) -> dict[str, str]:
    """Reads the metadata of a safetensors file, which starts with a length and a JSON header."""
    end = _HEADER_BYTES + int.from_bytes(content[:_HEADER_BYTES], "little")
    metadata: dict[str, str] = json.loads(content[_HEADER_BYTES:end])["__metadata__"]
    return metadata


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
        """Returns where a run resumes. It reads only the header of the snapshot."""
        if (path := self._find(run_id)) is None:
            return Start()
        with path.open("rb") as file:
            length = file.read(_HEADER_BYTES)
            header = length + file.read(int.from_bytes(length[:4], "little"))
        try:
            check_format(int(snapshot_metadata(header)["format"]), str(path))
            return start_of(header)
        except (ValueError, KeyError) as error:
            remedy = "Delete it to train that run from the start."
            raise StoreError(f"{path} is damaged. {remedy}") from error

    def discard(self, run_id: str) -> None:
        """Deletes a run's snapshots, for every device."""
        for device in (None, "cpu", "cuda"):
            self._path(run_id, device).unlink(missing_ok=True)

    def _find(self, run_id: str) -> Path | None:
        paths = (self._path(run_id, device) for device in (None, self._device))
        return next((path for path in paths if path.exists()), None)

    def _path(self, run_id: str, device: str | None) -> Path:
        return self._folder / ".".join(filter(None, (run_id, device, "safetensors")))
