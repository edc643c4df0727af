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
from study.planning.auto import AUTO, choose_method
from study.planning.cost import Cost, estimate
from study.planning.data_cells import DataCell, DataReader
from study.planning.kinds import find_kind
from study.planning.method_settings import method_settings
from study.planning.study_file.document import Document
from study.planning.study_file.validation import located, shown

ABLATE, TRAIN_ON = "ablate", "train_on"
STUDY_KEYS = {ABLATE: ("terms", "none", None), TRAIN_ON: ("target", "sources", None)}
"""The keys that every method takes beside its own settings, with their values."""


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

    def __init__(self, document: Document, reader: DataReader) -> None:
        self._document, self._reader = document, reader
        self._groups: dict[tuple[str, str, DataShape], tuple[int, Cost]] = {}
        self._chosen: dict[str, dict[str, Any]] = {}
        self.inputs: dict[str, str] = {}

    def build(self, label: str, data: DataCell, values: dict[str, Any]) -> Configuration | Declined:
        """Validates the method `label` on `data`. `values` is its block, without grids."""
        with located(self._document, ("methods", label)):
            if values["kind"] == AUTO:
                chosen = self._choose(data)
                values = chosen | values | {"kind": chosen["kind"]}
            folder = self._document.folder_of(("methods", label, "kind"))
            kind = find_kind(values["kind"], METHODS, Method, folder)
            self.inputs |= kind.inputs
            written = {name: value for name, value in values.items() if name != "kind"}
            # A plugin may have a setting of such a name, which then keeps its own meaning.
            for name in STUDY_KEYS.keys() - kind.cls.Settings.model_fields.keys():
                value, (first, second, _) = written.pop(name, None), STUDY_KEYS[name]
                if value not in STUDY_KEYS[name]:
                    raise SettingError(
                        name, f"is {shown(value)}, but should be {first} or {second}."
                    )
                if (name, value) == (TRAIN_ON, "target"):
                    data = self._reader.upper_bound(data)
            settings = method_settings(kind, written, data.shape)
            component = Component(kind.name, settings, kind.source, kind.modules)
            if reason := kind.cls.declines(settings, data.shape):
                return Declined(component, reason)
            if data.shape.hides_target and kind.cls.batches_hold_target(settings):
                return Declined(
                    component, "it needs target rows, and target_holdout hides them all"
                )
            key = (kind.identity, settings.shared(), data.shape)
            if key not in self._groups:
                self._groups[key] = (len(self._groups), estimate(kind.cls, settings, data.shape))
        group, cost = self._groups[key]
        config_id = digest([data.identity, kind.identity, settings.essentials()])
        return Configuration(config_id, kind.cls, component, data, group, cost)

    def _choose(self, data: DataCell) -> dict[str, Any]:
        """Returns what `auto` stands for. Seed 0 draws the data, whatever the study's seeds."""
        if (key := digest(data.identity)) not in self._chosen:
            self._chosen[key] = choose_method(
                data.shape, lambda: data.settings.build(data.gathered(False), 0).train.x
            )
        return self._chosen[key]
