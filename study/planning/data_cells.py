"""The data at each value of the data axes, read and checked."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from study import datasets
from study.core.data import DataShape
from study.core.runs import Component
from study.core.settings import Mark
from study.datasets.base import EACH, DataKind, DomainKind, Files
from study.planning.grid import Grid
from study.planning.kinds import Kind, find_kind
from study.planning.spec import Spec
from study.planning.validation import located, validate


@dataclass(frozen=True)
class DataChoice:
    """The data settings at one value of every data axis."""

    kind: Kind[DataKind]
    settings: DataKind
    files: Files
    axes: dict[str, Any]


@dataclass(frozen=True)
class DataCell:
    """A choice of data that has been built once, and so is known to work."""

    component: Component
    settings: DataKind
    files: Files
    axes: dict[str, Any]
    shape: DataShape
    identity: list[Any]


def data_choices(spec: Spec, grid: Grid) -> Iterator[DataChoice]:
    """Reads each location once. `target: each` becomes an axis here."""
    document = spec.document
    read: dict[tuple[str, str], Files] = {}
    with located(document, ("data",)):
        for values in grid:
            folder = document.folder_of(("data", "kind"))
            kind = find_kind(values.pop("kind"), datasets.KINDS, DataKind, folder)
            settings = validate(kind.cls, values, kind.name)
            axes = axis_values("data", grid, Component(kind.name, settings))
            paths = {
                name: document.folder_of(("data", name)) / value.expanduser()
                for name, value in settings
                if isinstance(value, Path)
            }
            settings = settings.model_copy(update=paths)
            place = settings.model_dump_json(include=set(settings.marked(Mark.LOCATION)))
            if (kind.identity, place) not in read:
                read[kind.identity, place] = settings.read()
            files = read[kind.identity, place]

            if isinstance(settings, DomainKind) and settings.target == EACH:
                for target in settings.targets(files):
                    one = settings.model_copy(update={"target": target})
                    yield DataChoice(kind, one, files, axes | {"data.target": target})
            else:
                yield DataChoice(kind, settings, files, axes)


def build_cell(spec: Spec, choice: DataChoice) -> DataCell:
    with located(spec.document, ("data",)):
        shape = choice.settings.build(choice.files, spec.seeds[0]).shape
        identity = [choice.kind.identity, choice.settings.identity(choice.files)]
    component = Component(choice.kind.name, choice.settings)
    return DataCell(component, choice.settings, choice.files, choice.axes, shape, identity)


def axis_values(block: str, grid: Grid, component: Component) -> dict[str, Any]:
    """The component's place on the grid's axes, by dotted name and with the settings' types."""
    described = component.described()
    return {f"{block}.{name}": described[name] for name in grid.axes}
