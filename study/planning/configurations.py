"""Turns the values of a data block and a method block into a configuration and its runs."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from study.core.data import DataShape
from study.core.runs import Component, Run
from study.core.settings import digest
from study.methods.base import Method
from study.methods.registry import METHODS
from study.planning.cost import Cost, estimate
from study.planning.data_cells import DataCell, DataSource
from study.planning.kinds import find_kind
from study.planning.method_settings import method_settings
from study.planning.study_file.spec import Spec
from study.planning.study_file.validation import located


@dataclass(frozen=True)
class Configuration:
    """All of a run but its seed. Runs of one `group` can share a stack."""

    id: str
    method: type[Method]
    component: Component
    data: DataCell
    group: int
    cost: Cost

    def runs(self, seeds: Iterable[int], label: str, axes: dict[str, Any]) -> list["PlannedRun"]:
        parts = (self.data.component, self.component, label, axes)
        return [PlannedRun(Run(self.id, seed, *parts), self) for seed in seeds]


@dataclass(frozen=True)
class Declined:
    component: Component
    reason: str


@dataclass(frozen=True)
class PlannedRun:
    run: Run
    configuration: Configuration


class Configurer:
    """`inputs` holds a hash of each user's file that has been loaded, by its path."""

    def __init__(self, spec: Spec) -> None:
        self._document = spec.document
        self._groups: dict[tuple[str, str, DataShape], tuple[int, Cost]] = {}
        self.data = DataSource(spec)
        self.inputs: dict[str, str] = {}

    def __call__(
        self, label: str, data: DataCell, values: dict[str, Any]
    ) -> Configuration | Declined:
        with located(self._document, ("methods", label)):
            folder = self._document.folder_of(("methods", label, "kind"))
            kind = find_kind(values["kind"], METHODS, Method, folder)
            self.inputs |= kind.inputs
            given = {name: value for name, value in values.items() if name != "kind"}
            settings = method_settings(kind, given, data.shape)
            component = Component(kind.name, settings, kind.source)
            if reason := kind.cls.declines(settings, data.shape):
                return Declined(component, reason)
            key = (kind.identity, settings.shared(), data.shape)
            if key not in self._groups:
                self._groups[key] = (len(self._groups), estimate(kind.cls, settings, data.shape))
        config_id = digest([data.identity, kind.identity, settings.essentials()])
        return Configuration(config_id, kind.cls, component, data, *self._groups[key])
