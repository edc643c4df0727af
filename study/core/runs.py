"""Defines a run, in the form that planning passes to training and to the store."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from study.core.records import run_id
from study.core.settings import Settings


@dataclass(frozen=True)
class Component:
    """The method or the data of a run.

    Attributes:
        kind: Its `kind` in the study file.
        settings: All its settings, including the defaults.
        source: For a class in a user's file, `file.py:Class` with an absolute path.
        modules: The modules of this package that define its class, for the code version.
    """

    kind: str
    settings: Settings
    source: str = ""
    modules: tuple[str, ...] = ()

    def described(self) -> dict[str, Any]:
        """Returns the kind and all the settings as JSON values."""
        return {"kind": self.kind, **self.settings.model_dump(mode="json")}


@dataclass(frozen=True)
class Run:
    """One full configuration with one seed.

    Several cells may share a run. `label` and `axes` are then those of the first such cell.
    """

    config_id: str
    seed: int
    data: Component
    method: Component
    label: str
    axes: dict[str, Any]

    @cached_property
    def id(self) -> str:
        """The run id, made from the configuration's id and the seed."""
        return run_id(self.config_id, self.seed)
