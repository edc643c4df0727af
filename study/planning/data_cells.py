"""Reads and checks the data for each value of the data axes."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from study.core.data import DataShape
from study.core.runs import Component
from study.core.settings import Mark, digest
from study.datasets.base import EACH, DataKind, DomainKind
from study.datasets.domain import Files
from study.datasets.registry import DATA_KINDS
from study.planning.kinds import Kind, find_kind
from study.planning.study_file.grid import Grid
from study.planning.study_file.spec import Spec
from study.planning.study_file.validation import located, validate


@dataclass(frozen=True)
class DataChoice:
    """The `data` block at one value of every data axis.

    Attributes:
        values: The block's settings, with one value in place of each grid.
        axes: The value of each data axis, by dotted name.
    """

    values: dict[str, Any]
    axes: dict[str, Any]


@dataclass(frozen=True)
class DataCell:
    """A choice of data that has been built once, and so is known to work.

    Attributes:
        component: The kind's name and settings, as they are recorded.
        settings: The validated settings, which also build the data set.
        files: What was read from disk, by domain.
        shape: The sizes that a method may know before training.
        identity: The data's part of a run id.
        cautions: Warnings about this data.
    """

    component: Component
    settings: DataKind
    files: Files
    shape: DataShape
    identity: list[Any]
    cautions: list[str]

    def gathered(self, use_gpu: bool) -> Files:
        """Returns the files ready for training. The first call may have to extract features."""
        return self.settings.gather(self.files, use_gpu)


class DataReader:
    """Reads the data of a study. It reads each location once, and builds each cell once.

    Attributes:
        inputs: A hash of each file or folder that has been read, by its path.
    """

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._files: dict[tuple[str, str], Files] = {}
        self._cells: dict[str, DataCell] = {}
        self.inputs: dict[str, str] = {}

    def choices(self) -> list[DataChoice]:
        """Lists every combination of the data axes, of which `target: each` is one."""
        choices = []
        with located(self._spec.document, ("data",)):
            for values in self._spec.data_grid:
                for choice in self._expand_targets(values):
                    choices.append(choice)
                    # Only the data says how many targets there are, so the limit is checked again.
                    self._spec.check_runs(len(choices))
        return choices

    def cell(self, values: dict[str, Any]) -> DataCell:
        """Builds and checks the data that a `data` block without grids describes."""
        if (key := digest(values)) not in self._cells:
            with located(self._spec.document, ("data",)):
                kind, settings, files = self._read(values)
                self._cells[key] = DataCell(
                    component=Component(kind.name, settings, kind.source, kind.modules),
                    settings=settings,
                    files=files,
                    shape=settings.shape(files, self._spec.seeds[0]),
                    identity=[kind.identity, settings.identity(files)],
                    cautions=settings.cautions(files),
                )
        return self._cells[key]

    def _expand_targets(self, values: dict[str, Any]) -> Iterator[DataChoice]:
        kind, settings, files = self._read(values)
        axes = axis_values("data", self._spec.data_grid, Component(kind.name, settings))
        if isinstance(settings, DomainKind) and settings.target == EACH:
            for target in settings.targets(files):
                yield DataChoice(values | {"target": target}, axes | {"data.target": target})
        else:
            yield DataChoice(values, axes)

    def _read(self, values: dict[str, Any]) -> tuple[Kind[DataKind], DataKind, Files]:
        document = self._spec.document
        kind = find_kind(values["kind"], DATA_KINDS, DataKind, document.folder_of(("data", "kind")))
        written = {name: value for name, value in values.items() if name != "kind"}
        settings = validate(kind.cls, written, kind.name)
        absolute = {
            name: _with_absolute_paths(value, document.folder_of(("data", name)))
            for name, value in settings
        }
        settings = settings.model_copy(update=absolute)
        location = settings.model_dump_json(include=set(settings.marked(Mark.LOCATION)))
        if (key := (kind.identity, location)) not in self._files:
            files = self._files[key] = settings.read()
            self.inputs |= kind.inputs
            if files and "path" in absolute:
                content = {name: domain.fingerprint for name, domain in files.items()}
                self.inputs[str(absolute["path"])] = digest(content)
        return kind, settings, self._files[key]


def _with_absolute_paths(value: Any, folder: Path) -> Any:
    if isinstance(value, dict):
        return {key: _with_absolute_paths(item, folder) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(_with_absolute_paths(item, folder) for item in value)
    return folder / value.expanduser() if isinstance(value, Path) else value


def axis_values(block: str, grid: Grid, component: Component) -> dict[str, Any]:
    """Returns the component's validated value on each axis of `grid`, by dotted name."""
    described = component.described()
    return {f"{block}.{name}": described[name] for name in grid.axes}
