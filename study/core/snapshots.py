"""Where the driver keeps the snapshots of unfinished runs."""

import json
import os
from pathlib import Path

from study.core.errors import StoreError
from study.core.records import check_format

_HEADER_BYTES = 8


def snapshot_metadata(content: bytes) -> dict[str, str]:
    """From the start of a safetensors file: the header's length, and then the header."""
    end = _HEADER_BYTES + int.from_bytes(content[:_HEADER_BYTES], "little")
    metadata: dict[str, str] = json.loads(content[_HEADER_BYTES:end])["__metadata__"]
    return metadata


class Snapshots:
    """One file per run. A GPU's random streams cannot go on on a CPU, so it names the device."""

    def __init__(self, folder: Path, device: str) -> None:
        self._folder = folder / "checkpoints"
        self._device = device

    def save(self, run_id: str, content: bytes) -> None:
        """The file appears whole or not at all."""
        partial = self._path(run_id).with_suffix(".partial")
        try:
            self._folder.mkdir(exist_ok=True)
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(self._path(run_id))
        except OSError as error:
            partial.unlink(missing_ok=True)
            raise StoreError(f"{partial.parent} cannot be written: {error.strerror}.") from error

    def load(self, run_id: str) -> bytes | None:
        path = self._path(run_id)
        return path.read_bytes() if path.exists() else None

    def step(self, run_id: str) -> int:
        """The step from which the run goes on."""
        path = self._path(run_id)
        if not path.exists():
            return 0
        with path.open("rb") as file:
            length = file.read(_HEADER_BYTES)
            try:
                metadata = snapshot_metadata(
                    length + file.read(int.from_bytes(length[:4], "little"))
                )
            except (ValueError, KeyError) as error:
                raise StoreError(f"{path} is damaged. Delete it to train that run anew.") from error
        check_format(int(metadata["format"]), str(path))
        return int(metadata["step"])

    def discard(self, run_id: str) -> None:
        for device in ("cpu", "cuda"):
            self._path(run_id, device).unlink(missing_ok=True)

    def _path(self, run_id: str, device: str | None = None) -> Path:
        return self._folder / f"{run_id}.{device or self._device}.safetensors"
