"""The data at each value of the data axes, read and checked."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from study.core.data import DataShape
from study.core.errors import SettingError
from study.core.runs import Component
from study.core.settings import Mark, digest
from study.datasets.base import EACH, DataKind, DomainKind
from study.datasets.domain import Files
from study.datasets.registry import DATA_KINDS
from study.planning.kinds import find_kind
from study.planning.study_file.grid import Grid
from study.planning.study_file.spec import Spec
from study.planning.study_file.validation import located, validate


@dataclass(frozen=True)
class DataChoice:
    """The data block at one value of every data axis."""

    values: dict[str, Any]
    axes: dict[str, Any]


@dataclass(frozen=True)
class DataCell:
    """A choice of data that has been built once, and so is known to work."""

    component: Component
    settings: DataKind
    files: Files
    shape: DataShape
    identity: list[Any]
    cautions: list[str]

    def gathered(self, use_gpu: bool) -> Files:
        """The files ready for training, which may mean extracting features the first time."""
        return self.settings.gather(self.files, use_gpu)


class DataSource:
    """Reads each location once, and builds each choice once.

    Attributes:
        inputs: A hash of each file or folder that has been read, by its path.
    """

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        with located(spec.document, ("data",)):
            self.grid = Grid(spec.data)
            if fixed := {"kind", "target", "seed"} & set(self.grid.tuned):
                raise SettingError(min(fixed), "sets the problem, so cannot be tuned. Use a grid.")
        self._read: dict[tuple[str, str], Files] = {}
        self._cells: dict[str, DataCell] = {}
        self.inputs: dict[str, str] = {}

    def choices(self) -> Iterator[DataChoice]:
        """`target: each` becomes an axis here."""
        with located(self._spec.document, ("data",)):
            for values in self.grid:
                component, settings, files, _ = self._open(values)
                axes = axis_values("data", self.grid, component)
                if isinstance(settings, DomainKind) and settings.target == EACH:
                    for target in settings.targets(files):
                        yield DataChoice(
                            values | {"target": target}, axes | {"data.target": target}
                        )
                else:
                    yield DataChoice(values, axes)

    def cell(self, values: dict[str, Any]) -> DataCell:
        if (key := digest(values)) not in self._cells:
            with located(self._spec.document, ("data",)):
                component, settings, files, kind = self._open(values)
                shape = settings.shape(files, self._spec.seeds[0])
                identity = [kind, settings.identity(files)]
                cautions = settings.cautions(files)
            self._cells[key] = DataCell(component, settings, files, shape, identity, cautions)
        return self._cells[key]

    def _open(self, values: dict[str, Any]) -> tuple[Component, DataKind, Files, str]:
        document = self._spec.document
        kind = find_kind(values["kind"], DATA_KINDS, DataKind, document.folder_of(("data", "kind")))
        settings = validate(kind.cls, {k: v for k, v in values.items() if k != "kind"}, kind.name)
        paths = {
            name: _resolved(each, document.folder_of(("data", name))) for name, each in settings
        }
        settings = settings.model_copy(update=paths)
        place = kind.identity, settings.model_dump_json(include=set(settings.marked(Mark.LOCATION)))
        if place not in self._read:
            files = self._read[place] = settings.read()
            self.inputs |= kind.inputs
            if files and "path" in paths:
                content = {name: domain.fingerprint for name, domain in files.items()}
                self.inputs[str(paths["path"])] = digest(content)
        return (
            Component(kind.name, settings, kind.source),
            settings,
            self._read[place],
            kind.identity,
        )


def _resolved(value: Any, folder: Path) -> Any:
    """`value` with each path in it made absolute."""
    if isinstance(value, dict):
        return {key: _resolved(each, folder) for key, each in value.items()}
    if isinstance(value, tuple):
        return tuple(_resolved(each, folder) for each in value)
    return folder / value.expanduser() if isinstance(value, Path) else value


def axis_values(block: str, grid: Grid, component: Component) -> dict[str, Any]:
    """The component's place on the grid's axes, by dotted name and with the settings' types."""
    described = component.described()
    return {f"{block}.{name}": described[name] for name in grid.axes}
