"""A Ray actor on the driver's node, from which trials fetch their jobs and any missing images."""

import time
from pathlib import Path
from typing import Any


class JobServer:
    """Holds each stack's job while it trains.

    A job can hold weights, and Tune never frees a trial's configuration, so that cannot carry it.
    """

    def __init__(self) -> None:
        self._jobs: dict[int, tuple[list[Any], float]] = {}

    def put(self, number: int, job: list[Any]) -> None:
        """Stores an object reference to a job. It is in a list so that Ray does not fetch it."""
        self._jobs[number] = job, time.monotonic()

    def get(self, number: int) -> tuple[list[Any], float] | None:
        """The job, and the seconds for which it has waited. Nodes' clocks need not agree."""
        if number not in self._jobs:
            return None
        job, queued = self._jobs[number]
        return job, time.monotonic() - queued

    def drop(self, number: int) -> None:
        del self._jobs[number]

    def read_files(self, paths: list[str]) -> list[bytes]:
        """The contents of files on the driver's node."""
        return [Path(path).read_bytes() for path in paths]
