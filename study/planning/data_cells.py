"""Reads and checks the data for each value of the data axes."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from study.core.data import DataShape
from study.core.data_summary import DataSummary
from study.core.errors import SettingError
from study.core.runs import Component
from study.core.selection import LEAVE_ONE_OUT
from study.core.settings import Mark, digest
from study.core.statistics.cells import SOURCES, TARGET
from study.core.user_code import names_file
from study.datasets.base import EACH, DataKind, DomainKind, find_domain
from study.datasets.domain import Files
from study.datasets.images.kind import Images
from study.datasets.protocol import UPPER_BOUND_HOLDOUT, Protocol, ProtocolSettings
from study.datasets.registry import DATA_KINDS
from study.datasets.summary import summarise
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
        values: The `data` block that describes it.
    """

    component: Component
    settings: DataKind
    files: Files
    shape: DataShape
    identity: list[Any]
    cautions: list[str]
    values: dict[str, Any]

    @property
    def protocol(self) -> Protocol | None:
        """What its runs may see, if it is a kind of real data."""
        return Protocol.of(self.settings) if isinstance(self.settings, ProtocolSettings) else None

    def gathered(self, use_gpu: bool) -> Files:
        """Returns the files ready for training. The first call may have to extract features."""
        return self.settings.gather(self.files, use_gpu)


class DataReader:
    """Reads the data of a study. It reads each location once, and builds each cell once.

    Attributes:
        inputs: A hash of each file or folder that has been read, by its path.
        summaries: What was read from files, without duplicates.
    """

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._files: dict[tuple[str, str], Files] = {}
        self._cells: dict[str, DataCell] = {}
        self.inputs: dict[str, str] = {}
        self.summaries: list[DataSummary] = []

    def choices(self) -> list[DataChoice]:
        """Lists every combination of the data axes, of which an `each` is one."""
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
                # These can name the cause of what would otherwise fail while the data is built.
                cautions = settings.cautions(files)
                self._cells[key] = DataCell(
                    component=Component(kind.name, settings, kind.source, kind.modules),
                    settings=settings,
                    files=files,
                    shape=settings.shape(files, self._spec.seeds[0]),
                    identity=[kind.identity, settings.identity(files)],
                    cautions=cautions,
                    values=values,
                )
                summary = summarise(settings, files, self._cells[key].shape.features)
                if summary and summary not in self.summaries:
                    self.summaries.append(summary)
        return self._cells[key]

    def upper_bound(self, data: DataCell) -> DataCell:
        """Returns the data for `train_on: target`. Some target rows are then always held out."""
        if data.protocol is None or not data.shape.has_target:
            raise SettingError("train_on", "is target, which needs real data with a target domain.")
        changes: dict[str, Any] = {"train_on": "target", "target_labels": 0, "leave_one_out": False}
        if data.protocol.target_holdout in (0, 1):
            changes["target_holdout"] = UPPER_BOUND_HOLDOUT
        return self.cell(data.values | changes)

    def _expand_targets(self, values: dict[str, Any]) -> Iterator[DataChoice]:
        kind, settings, files = self._read(values)
        axes = axis_values("data", self._spec.data_grid, Component(kind.name, settings))
        if not isinstance(settings, DomainKind):
            yield DataChoice(values, axes)
            return
        names, has_target = settings.names(files), settings.has_target(files)
        if settings.sources == EACH:
            if not has_target:
                raise SettingError("sources", "is each, which needs a target domain.")
            is_each, target = settings.target == EACH, settings.target or names[-1]
            targets = settings.targets(files) if is_each else [find_domain("target", target, names)]
            others = {axis: axes[axis] for axis in axes if axis not in (SOURCES, TARGET)}
            for source in (name for name in names if name not in settings.unlabelled(files)):
                for target in (name for name in targets if name != source):
                    pair = {"sources": [source], "target": target}
                    yield DataChoice(values | pair, others | {SOURCES: source, TARGET: target})
        elif settings.target == EACH and (has_target or not settings.labelled):
            for target in settings.targets(files):
                yield DataChoice(values | {"target": target}, axes | {TARGET: target})
        else:
            yield DataChoice(values, axes)

    def _read(self, values: dict[str, Any]) -> tuple[Kind[DataKind], DataKind, Files]:
        document = self._spec.document
        kind = find_kind(values["kind"], DATA_KINDS, DataKind, document.folder_of(("data", "kind")))
        written = {name: value for name, value in values.items() if name != "kind"}
        if self._spec.select == LEAVE_ONE_OUT:
            if not issubclass(kind.cls, ProtocolSettings):
                raise document.error(("select",), f"is {LEAVE_ONE_OUT}, which needs real data.")
            written = {"leave_one_out": True} | written
        settings = validate(kind.cls, written, kind.name)
        absolute = {
            name: _with_absolute_paths(value, document.folder_of(("data", name)))
            for name, value in settings
        }
        if isinstance(settings, Images) and names_file(settings.backbone):
            folder = document.folder_of(("data", "backbone"))
            absolute["backbone"] = str(folder / Path(settings.backbone).expanduser())
        settings = settings.model_copy(update=absolute)
        location = settings.model_dump_json(include=set(settings.marked(Mark.LOCATION)))
        if (key := (kind.identity, location)) not in self._files:
            files = self._files[key] = settings.load()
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
