"""An actor beside the driver, from which trials fetch their orders and any images they lack."""

from pathlib import Path
from typing import Any


class Depot:
    """Tune keeps each trial's configuration for good, so orders, which hold weights, go here."""

    def __init__(self) -> None:
        self._orders: dict[int, list[Any]] = {}

    def put(self, number: int, order: list[Any]) -> None:
        """`order` holds a reference, and the list keeps Ray from fetching it here."""
        self._orders[number] = order

    def get(self, number: int) -> list[Any] | None:
        return self._orders.get(number)

    def drop(self, number: int) -> None:
        del self._orders[number]

    def read(self, paths: list[str]) -> list[bytes]:
        return [Path(path).read_bytes() for path in paths]
