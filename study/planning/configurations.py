"""Combines data with a method's settings into a configuration, which gives a run per seed."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from study.core.data import DataShape
from study.core.errors import SettingError
from study.core.runs import Component, Run
from study.core.settings import digest
from study.methods.base import Method
from study.methods.registry import METHODS
from study.planning.cost import Cost, estimate
from study.planning.data_cells import DataCell
from study.planning.kinds import find_kind
from study.planning.method_settings import method_settings
from study.planning.study_file.document import Document
from study.planning.study_file.validation import located, shown

ABLATE = "ablate"
ABLATE_VALUES = ("terms", "none", None)


@dataclass(frozen=True)
class Configuration:
    """Everything that defines a run, except its seed.

    Attributes:
        id: A hash of the data's content, the method and the settings of both.
        method: The method's class.
        component: The method's name and its full settings.
        data: The data to train on.
        group: A number that is equal for configurations whose runs can share a stack.
        cost: The estimated time and memory of one run.
    """

    id: str
    method: type[Method]
    component: Component
    data: DataCell
    group: int
    cost: Cost

    def runs(self, seeds: Iterable[int], label: str, axes: dict[str, Any]) -> list["PlannedRun"]:
        """Returns one run per seed, for the cell with this label and these axis values."""
        return [
            PlannedRun(Run(self.id, seed, self.data.component, self.component, label, axes), self)
            for seed in seeds
        ]


@dataclass(frozen=True)
class Declined:
    """A method that cannot be trained on some data, with the reason that it gives."""

    component: Component
    reason: str


@dataclass(frozen=True)
class PlannedRun:
    """A run together with the configuration that is needed to train it."""

    run: Run
    configuration: Configuration


class ConfigurationBuilder:
    """Builds the configurations of a study, and groups those that can share a stack.

    Attributes:
        inputs: A hash of each user's file that a method was loaded from, by its path.
    """

    def __init__(self, document: Document) -> None:
        self._document = document
        self._groups: dict[tuple[str, str, DataShape], tuple[int, Cost]] = {}
        self.inputs: dict[str, str] = {}

    def build(self, label: str, data: DataCell, values: dict[str, Any]) -> Configuration | Declined:
        """Validates the method `label` on `data`. `values` is its block, without grids."""
        with located(self._document, ("methods", label)):
            folder = self._document.folder_of(("methods", label, "kind"))
            kind = find_kind(values["kind"], METHODS, Method, folder)
            self.inputs |= kind.inputs
            written = {name: value for name, value in values.items() if name != "kind"}
            # A plugin may have a setting of this name, which then keeps its own meaning.
            ablate = None if ABLATE in kind.cls.Settings.model_fields else written.pop(ABLATE, None)
            if ablate not in ABLATE_VALUES:
                raise SettingError(ABLATE, f"is {shown(ablate)}, but should be terms or none.")
            settings = method_settings(kind, written, data.shape)
            component = Component(kind.name, settings, kind.source, kind.modules)
            if reason := kind.cls.declines(settings, data.shape):
                return Declined(component, reason)
            key = (kind.identity, settings.shared(), data.shape)
            if key not in self._groups:
                self._groups[key] = (len(self._groups), estimate(kind.cls, settings, data.shape))
        group, cost = self._groups[key]
        config_id = digest([data.identity, kind.identity, settings.essentials()])
        return Configuration(config_id, kind.cls, component, data, group, cost)
