"""Defines a run, in the form that planning passes to training and to the store."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from study.core.records import run_id
from study.core.revisions import revisions_of
from study.core.settings import Settings
from study.core.user_code.loader import LoadedCode, running

NETWORKS = ("encoder", "decoder", "classifier")
"""The keys of a method that may name a user's module."""


@dataclass(frozen=True)
class Component:
    """The method or the data of a run.

    Attributes:
        kind: Its `kind` in the study file.
        settings: All its settings, including the defaults.
        code: The user's code that `kind` names, unless it is built in.
        built_on: The built-in kinds that it is, or inherits from.
        backbone: For data, the user's code that builds its backbone, if there is any.
    """

    kind: str
    settings: Settings
    code: LoadedCode | None = None
    built_on: tuple[str, ...] = ()
    backbone: LoadedCode | None = None

    @property
    def networks(self) -> dict[str, LoadedCode]:
        """For a method, the user's code of each of the `NETWORKS` that is not built in."""
        return {role: own.code for role, own in getattr(self.settings, "own_networks", {}).items()}

    def running(self) -> AbstractContextManager[None]:
        """Lets the user's code import its modules and open its files within the block."""
        return running(self.code or next(iter(self.networks.values()), None))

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

    @property
    def code(self) -> dict[str, LoadedCode]:
        """The user's code that it needs, by role."""
        by_role = {"method": self.method.code, "data": self.data.code}
        by_role["backbone"] = self.data.backbone
        return {role: code for role, code in by_role.items() if code} | self.method.networks

    @property
    def revisions(self) -> dict[str, int]:
        """The present revisions of the engine and of the built-in kinds that it uses."""
        return revisions_of(self.data.built_on + self.method.built_on)
