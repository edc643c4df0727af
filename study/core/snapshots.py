"""Where the driver keeps the snapshots of unfinished runs."""

import json
import os
from pathlib import Path
from typing import NamedTuple

from study.core.errors import StoreError
from study.core.records import GENERATOR, check_format

_HEADER_BYTES = 8


def snapshot_metadata(content: bytes) -> dict[str, str]:
    """From the start of a safetensors file: the header's length, and then the header."""
    end = _HEADER_BYTES + int.from_bytes(content[:_HEADER_BYTES], "little")
    metadata: dict[str, str] = json.loads(content[_HEADER_BYTES:end])["__metadata__"]
    return metadata


class Start(NamedTuple):
    """Where a run goes on from, and with which random generator. A stack's runs share both."""

    step: int = 0
    generator: int = GENERATOR


def start_of(snapshot: bytes) -> Start:
    metadata = snapshot_metadata(snapshot)
    return Start(int(metadata["step"]), int(metadata.get("generator", 1)))


class Snapshots:
    """One file per run, which any device can go on from.

    Generator 1 draws differently on each kind of device, so its files name the device.
    """

    def __init__(self, folder: Path, device: str) -> None:
        self._folder = folder / "checkpoints"
        self._device = device

    def save(self, run_id: str, content: bytes) -> None:
        """The file appears whole or not at all."""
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
        path = self._find(run_id)
        return path.read_bytes() if path else None

    def step(self, run_id: str) -> int:
        """The step from which the run goes on."""
        return self.start(run_id).step

    def start(self, run_id: str) -> Start:
        if (path := self._find(run_id)) is None:
            return Start()
        with path.open("rb") as file:
            length = file.read(_HEADER_BYTES)
            header = length + file.read(int.from_bytes(length[:4], "little"))
        try:
            check_format(int(snapshot_metadata(header)["format"]), str(path))
            return start_of(header)
        except (ValueError, KeyError) as error:
            raise StoreError(f"{path} is damaged. Delete it to train that run anew.") from error

    def discard(self, run_id: str) -> None:
        for device in (None, "cpu", "cuda"):
            self._path(run_id, device).unlink(missing_ok=True)

    def _find(self, run_id: str) -> Path | None:
        paths = (self._path(run_id, device) for device in (None, self._device))
        return next((path for path in paths if path.exists()), None)

    def _path(self, run_id: str, device: str | None) -> Path:
        return self._folder / ".".join(filter(None, (run_id, device, "safetensors")))
