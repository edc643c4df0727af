"""Combines data with a method's settings into a configuration, which gives a run per seed."""

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from study.core.data import DataShape
from study.core.errors import SettingError
from study.core.past import Past
from study.core.revisions import FUNCTIONS, MODULES, revisions_of
from study.core.runs import Component, Run
from study.core.settings import digest
from study.core.user_code.loader import LoadedCode, running
from study.datasets.images.kind import Images
from study.datasets.observed import ObservedKind
from study.datasets.scaling import SCALES
from study.methods.base import Method
from study.methods.padding import padded_key, part_key
from study.methods.registry import METHODS
from study.planning.auto import AUTO, choose_method
from study.planning.cost import BackboneCost, Cost, backbone_cost, estimate
from study.planning.data_cells import DataCell, DataReader
from study.planning.kinds import Kind, KindFinder, found_code
from study.planning.method_settings import method_settings
from study.planning.own_networks import OwnNetworks, network_codes
from study.planning.stacking import Stacking, small, stacking_of
from study.planning.study_file.document import Document
from study.planning.study_file.validation import located, shown

ABLATE, TRAIN_ON = "ablate", "train_on"
STUDY_KEYS = {ABLATE: ("terms", "none", None), TRAIN_ON: ("target", "sources", None)}
"""The keys that every method takes beside its own settings, with their values."""
SCALE = "scale"
"""A method may have its own `data.scale` under this key, unless it has a setting of that name."""


class Groups(NamedTuple):
    """Numbers that are equal for the configurations whose runs can share a stack.

    Attributes:
        alike: Equal if the settings that shape the model, and the data's sizes, are the same.
        same_weights: Equal also if the data's sizes differ, as long as the weights' do not.
        padded: Equal also if the weights must be padded to one shape.
    """

    alike: int
    same_weights: int
    padded: int


@dataclass(frozen=True)
class Configuration:
    """Everything that defines a run, except its seed.

    Attributes:
        id: A hash of the data's content, the method, the settings of both and the revisions.
        kind: The method.
        component: The method's name and its full settings.
        data: The data to train on.
        groups: The numbers by which its runs are packed into stacks.
        cost: The estimated time and memory of one run.
        given: The method's keys that the study file gives. The others are at their defaults.
        place: Returns `groups` and `cost` on data of a shape, which a draw of sources changes.
        stacking: The class that is trained, and whether its runs stack.
    """

    id: str
    kind: Kind[Method]
    component: Component
    data: DataCell
    groups: Groups
    cost: Cost
    given: frozenset[str]
    place: Callable[[DataShape], tuple[Groups, Cost]]
    stacking: Stacking

    @property
    def method(self) -> type[Method]:
        """The method's class."""
        return self.stacking.method

    @property
    def ids(self) -> set[str]:
        """Every id that a stored run of it may have, also in a study of an earlier format."""
        essentials = _essentials(self.component, self.data.shape)
        built_on = self.data.component.built_on + self.component.built_on
        # Most runs from before these parts had a revision can still be repeated.
        allowed = {built_on, tuple(part for part in built_on if part not in (FUNCTIONS, MODULES))}
        return {
            digest([data, method, essentials, *_raised_revisions(parts)])
            for parts in allowed
            for data in self.data.identities
            for method in self.kind.identities
        }

    def runs(self, seeds: Iterable[int], label: str, axes: dict[str, Any]) -> list["PlannedRun"]:
        """Returns one run per seed, for the cell with this label and these axis values."""
        return [
            PlannedRun(Run(self.id, seed, own.data.component, self.component, label, axes), own)
            for seed in seeds
            for own in [self._of_seed(seed)]
        ]

    def _of_seed(self, seed: int) -> "Configuration":
        if (data := self.data.of_seed(seed)) is self.data:
            return self
        groups, cost = self.place(data.shape)
        return replace(self, data=data, groups=groups, cost=cost)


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
    """Builds the configurations of a study, and groups those that can share a stack."""

    def __init__(self, document: Document, reader: DataReader, past: Past) -> None:
        self._document, self._reader = document, reader
        self._find_kind = KindFinder(METHODS, Method, past.find_code)
        self._find_code, self._has_stacks = past.find_code, past.has_stacks
        self._own_networks: dict[tuple[Any, ...], OwnNetworks] = {}
        self._stackings: dict[tuple[Any, ...], Stacking] = {}
        self._places: dict[tuple[Any, ...], tuple[Groups, Cost]] = {}
        self._numbers: dict[tuple[Any, ...], int] = {}
        self._chosen: dict[str, dict[str, Any]] = {}

    def build(
        self, label: str, data: DataCell, values: dict[str, Any], source_only: bool = False
    ) -> Configuration | Declined:
        """Validates the method `label` on `data`. `values` is its block, without grids.

        With `source_only`, the default scaling is fitted to the sources alone.
        """
        with located(self._document, ("methods", label)):
            given = frozenset(values)
            if values["kind"] == AUTO:
                chosen = self._choose(data)
                values = chosen | values | {"kind": chosen["kind"]}
            folder = self._document.folder_of(("methods", label, "kind"))
            kind = self._find_kind(values["kind"], folder)
            written = {name: value for name, value in values.items() if name != "kind"}
            for name, (first, second, _) in STUDY_KEYS.items():
                if name in kind.cls.Settings.model_fields:
                    problem = f"has a setting {name}, which is a key of every method. Rename it."
                    raise SettingError("kind", problem)
                if (value := written.pop(name, None)) not in STUDY_KEYS[name]:
                    problem = f"is {shown(value)}, but should be {first} or {second}."
                    raise SettingError(name, problem)
                if (name, value) == (TRAIN_ON, "target"):
                    data = self._reader.upper_bound(data)
            is_own = SCALE in kind.cls.Settings.model_fields
            if (scale := None if is_own else written.pop(SCALE, None)) not in (None, *SCALES):
                problem = f"is {shown(scale)}, but should be {' or '.join(SCALES)}."
                raise SettingError(SCALE, problem)
            reason = ""
            if scale and not isinstance(data.settings, ObservedKind):
                reason = "it has its own scale, and only real data is scaled"
            elif scale == "per_domain" and data.shape.hides_target:
                reason = "its scale needs target rows, and target_holdout hides them all"
            elif scale := scale or _default_scale(kind.cls, data, source_only):
                data = self._reader.rescaled(data, scale)
            own = self._networks_of(label, kind, written)
            with running(kind.code):
                settings = method_settings(kind, written, data.shape, own)
            with (component := kind.component(settings)).running():
                return self._configure(kind, component, data, given, reason)

    def _networks_of(self, label: str, kind: Kind[Method], written: dict[str, Any]) -> OwnNetworks:
        def find(role: str, name: str) -> LoadedCode:
            folder = self._document.folder_of(("methods", label, role))
            return found_code(self._find_code, role, name, folder)

        codes = network_codes(kind.cls.Settings, written, find)
        if (key := (kind.cls.Settings, *codes.items())) not in self._own_networks:
            self._own_networks[key] = OwnNetworks(kind.cls.Settings, codes)
        return self._own_networks[key]

    def _configure(
        self,
        kind: Kind[Method],
        component: Component,
        data: DataCell,
        given: frozenset[str],
        reason: str | None,
    ) -> Configuration | Declined:
        settings = component.settings
        if reason := reason or kind.cls.declines(settings, data.shape):
            return Declined(component, reason)
        if data.shape.hides_target and kind.cls.batches_hold_target(settings):
            return Declined(component, "it needs target rows, and target_holdout hides them all")
        key = (kind.cls, type(settings), settings.shared(), small(data.shape))
        if key not in self._stackings:
            with kind.code.files.training() if kind.code else nullcontext():
                self._stackings[key] = stacking_of(kind.cls, settings, key[-1], self._has_stacks)
        if (stacking := self._stackings[key]).draws:
            component = replace(component, built_on=(*component.built_on, MODULES))
        place = partial(self._place, stacking, component, _backbone_cost(data))
        groups, cost = place(data.shape)
        parts = [
            data.identity,
            kind.identity,
            _essentials(component, data.shape),
            *_raised_revisions(data.component.built_on + component.built_on),
        ]
        return Configuration(
            digest(parts), kind, component, data, groups, cost, given, place, stacking
        )

    def _place(
        self, stacking: Stacking, component: Component, backbone: BackboneCost, shape: DataShape
    ) -> tuple[Groups, Cost]:
        method, settings = stacking.method, component.settings
        alike = part_key(settings, shape)
        if (place := (method, type(settings), alike, backbone)) not in self._places:
            with component.running():
                keys = [alike, *(padded_key(method, settings, shape, p) for p in (False, True))]
                cost = estimate(stacking, settings, shape, backbone)
            numbers = self._numbers
            groups = (numbers.setdefault((*place[:2], key), len(numbers)) for key in keys)
            self._places[place] = Groups(*groups), cost
        return self._places[place]

    def _choose(self, data: DataCell) -> dict[str, Any]:
        """Returns what `auto` stands for. Seed 0 draws the data, whatever the study's seeds."""
        if (key := digest(data.identity)) not in self._chosen:
            self._chosen[key] = choose_method(data.shape, lambda: data.built(0).train.x)
        return self._chosen[key]


def _backbone_cost(data: DataCell) -> BackboneCost:
    if not (data.shape.finetune and isinstance(data.settings, Images)):
        return BackboneCost()
    images = data.settings.fine_tuning(None)
    return backbone_cost(images.backbone, images.first_block)


def _default_scale(method: type[Method], data: DataCell, source_only: bool) -> str | None:
    """The scaling that replaces the data's default for this method, if one does."""
    if not data.scales_by_target or SCALE in data.values:
        return None
    return "source" if source_only else method.default_scale


def _essentials(method: Component, shape: DataShape) -> dict[str, Any]:
    """The settings' part of an id. A user's network counts by its code, and not by its file."""
    own = {role: f"{code.name} version {code.version}" for role, code in method.networks.items()}
    return method.settings.essentials() | own | ({"row shape": shape.row_shape} if own else {})


def _raised_revisions(built_on: tuple[str, ...]) -> list[dict[str, int]]:
    """The part of an id for the revisions. There is none while all of them are 1."""
    revisions = revisions_of(built_on)
    raised = {part: revision for part, revision in revisions.items() if revision > 1}
    return [raised] if raised else []
