"""A run, as planning hands it to training and to tracking."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from study.core.records import run_id
from study.core.settings import Settings


@dataclass(frozen=True)
class Component:
    """A method or a kind of data: its name in the study file, and all its settings.

    `source` finds a class in a user's file from any folder.
    """

    kind: str
    settings: Settings
    source: str = ""

    def described(self) -> dict[str, Any]:
        return {"kind": self.kind, **self.settings.model_dump(mode="json")}


@dataclass(frozen=True)
class Run:
    """One full configuration with one seed. `label` and `axes` are of the first cell to need it."""

    config_id: str
    seed: int
    data: Component
    method: Component
    label: str
    axes: dict[str, Any]

    @cached_property
    def id(self) -> str:
        return run_id(self.config_id, self.seed)
