"""Reads and checks the data for each value of the data axes."""

import os
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from study.core.data import Dataset, DataShape
from study.core.data_summary import DataSummary
from study.core.draws import drawn_sources
from study.core.errors import SettingError
from study.core.migrations import columns_key
from study.core.past import Past
from study.core.revisions import revisions_of
from study.core.runs import Component
from study.core.selection import LEAVE_ONE_OUT
from study.core.settings import Mark, digest
from study.core.statistics.cells import SOURCES, TARGET
from study.core.user_code.code import names_file
from study.core.user_code.loader import running
from study.datasets.base import EACH, DataKind, DomainKind, find_domain
from study.datasets.domain import Files
from study.datasets.images.kind import Images
from study.datasets.observed import ObservedKind
from study.datasets.protocol import UPPER_BOUND_HOLDOUT, Protocol, ProtocolSettings
from study.datasets.registry import DATA_KINDS
from study.datasets.summary import summarise
from study.datasets.synthetic.rotated_digits import RotatedDigits
from study.planning.kinds import Kind, KindFinder, check_redeclared, found_code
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
class Draw:
    """How each seed gets its sources, when `sources` is a number.

    Attributes:
        whole: The same data with all the sources on offer.
        cell: Returns the data with the sources that a seed has drawn.
    """

    whole: "DataCell"
    count: int
    cell: Callable[[tuple[str, ...]], "DataCell"]


@dataclass(frozen=True)
class DataCell:
    """A choice of data that has been built once, and so is known to work.

    Attributes:
        component: The kind's name and settings, as they are recorded.
        settings: The validated settings, which also build the data set.
        files: What was read from disk, by domain.
        shape: The sizes that a method may know before training.
        identity: The data's part of a run id.
        identities: All that it may be in a stored run, also in a study of an earlier format.
        id: A hash of the data and its revision, which is the same in every study.
        cautions: Warnings about this data.
        values: The `data` block that describes it.
        draw: If seeds draw the sources, how. The settings and the shape are then those of one draw,
            and the identity is that of all.
    """

    component: Component
    settings: DataKind
    files: Files
    shape: DataShape
    identity: list[Any]
    identities: list[list[Any]]
    id: str
    cautions: list[str]
    values: dict[str, Any]
    draw: Draw | None = None

    @cached_property
    def _in_use(self) -> list[str]:
        if not isinstance(self.settings, DomainKind):
            return []
        with running(self.component.code):
            return self.settings.in_use(self.files)

    @property
    def sources(self) -> list[str]:
        """The names of the sources in use. There are none if the data has no named domains."""
        return self._in_use[:-1] if self.shape.has_target else self._in_use

    @property
    def target(self) -> str:
        """The name of the target, or "" if the data has none or does not name it."""
        return self._in_use[-1] if self.shape.has_target and self._in_use else ""

    def of_seed(self, seed: int) -> "DataCell":
        """Returns the data with the sources of this seed."""
        if not (draw := self.draw):
            return self
        return draw.cell(tuple(drawn_sources(draw.whole.sources, draw.count, seed)))

    @property
    def protocol(self) -> Protocol | None:
        """What its runs may see, if it is a kind of real data."""
        return Protocol.of(self.settings) if isinstance(self.settings, ProtocolSettings) else None

    @property
    def scales_by_target(self) -> bool:
        """Whether the target's rows are among those to which the scaling is fitted."""
        settings, shape = self.settings, self.shape
        if not isinstance(settings, ObservedKind) or not shape.has_target or shape.hides_target:
            return False
        return settings.scale in ("per_domain", "pooled") and not shape.finetune

    @cached_property
    def rows_in_words(self) -> str:
        """A caption's sentences on the rows that are trained on and scored."""
        if not isinstance(self.settings, ObservedKind):
            return ""
        if self.draw:
            return self.draw.whole.rows_in_words
        with running(self.component.code):
            return self.settings.rows_in_words(self.files)

    def gathered(self, use_gpu: bool) -> Files:
        """Returns the files ready for training. The first call may have to extract features."""
        with running(self.component.code):
            return self.settings.gather(self.files, use_gpu)

    def built(self, seed: int, use_gpu: bool = False) -> Dataset:
        """Returns the data set of one run."""
        own = self.of_seed(seed)
        with running(self.component.code):
            return own.settings.build(own.gathered(use_gpu), seed)


class DataReader:
    """Reads the data of a study. It reads each location once, and builds each cell once.

    Attributes:
        inputs: A hash of each file or folder that has been read, by its path.
        summaries: What was read from files, without duplicates.
    """

    def __init__(self, spec: Spec, past: Past) -> None:
        self._spec, self._past = spec, past
        self._find_kind = KindFinder(DATA_KINDS, DataKind, past.find_code)
        self._files: dict[tuple[type, str], Files] = {}
        self._cells: dict[str, DataCell] = {}
        self._summarised: set[tuple[int, str | None]] = set()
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
                with running(kind.code):
                    cell = self._drawn(kind, settings, files, values)
                    cell = self._cells[key] = cell or self._cell(kind, settings, files, values)
                    # Only shared_classes makes the summary depend on the domains in use.
                    summary, read = None, (id(files), getattr(settings, "backbone", None))
                    if read not in self._summarised or values.get("shared_classes"):
                        self._summarised.add(read)
                        summary = summarise(settings, files, cell.shape.features)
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

    def rescaled(self, data: DataCell, scale: str) -> DataCell:
        """Returns the same data with another scaling."""
        return self.cell(data.values | {"scale": scale})

    def _drawn(
        self, kind: Kind[DataKind], settings: DataKind, files: Files, values: dict[str, Any]
    ) -> DataCell | None:
        """Returns seed 0's data if the seeds draw their sources, after checking each seed's."""
        if not isinstance(settings, DomainKind) or not isinstance(count := settings.sources, int):
            return None
        if not self._past.draws_sources:
            return None
        # `source_rows` has to suit each draw, and need not suit all the sources together.
        rows = getattr(settings, "source_rows", None)
        whole = self.cell(values | {"sources": None} | ({"source_rows": None} if rows else {}))
        amounts = [count, rows] if rows else [count]
        if count >= len(whole.sources):
            return None

        @cache
        def cell(sources: tuple[str, ...]) -> DataCell:
            with located(self._spec.document, ("data",)), running(kind.code):
                own = self._cell(kind, settings.with_drawn(sources), files, values)
            return replace(
                own,
                identity=[*whole.identity, *amounts],
                identities=[[*identity, *amounts] for identity in whole.identities],
                id=digest([whole.id, *amounts]),
                draw=Draw(whole, count, cell),
            )

        first = cell(tuple(drawn_sources(whole.sources, count, 0)))
        cautions = (text for seed in self._spec.all_seeds for text in first.of_seed(seed).cautions)
        return replace(first, cautions=list(dict.fromkeys(cautions)))

    def _cell(
        self, kind: Kind[DataKind], settings: DataKind, files: Files, values: dict[str, Any]
    ) -> DataCell:
        # These can name the cause of what would otherwise fail while the data is built.
        cautions = settings.cautions(files)
        shape, content = settings.shape(files, self._spec.seeds[0]), settings.identity(files)
        identity = [kind.identity, content]
        # A model finds its inputs by the names of their columns and categories.
        distinct = {id(d.columns): d.columns for d in files.values() if d.columns}
        columns = sorted(set(map(columns_key, distinct.values())))
        is_unnamed = not columns or set(columns) <= set(self._past.former_columns())
        backbone = settings.backbone_code if isinstance(settings, Images) else None
        return DataCell(
            component=kind.component(settings, backbone),
            settings=settings,
            files=files,
            shape=shape,
            identity=identity if is_unnamed else [*identity, columns],
            identities=[[k, content, *named] for k in kind.identities for named in ([], [columns])],
            id=digest([identity, columns, [revisions_of([k])[k] for k in kind.built_on]]),
            cautions=cautions,
            values=values,
        )

    def _expand_targets(self, values: dict[str, Any]) -> Iterator[DataChoice]:
        kind, settings, files = self._read(values)
        axes = axis_values("data", self._spec.data_grid, kind.component(settings))
        if not isinstance(settings, DomainKind):
            yield DataChoice(values, axes)
            return
        if isinstance(settings, RotatedDigits) and "data.domains" in axes and not settings.sources:
            # Each count would have other angles and rows, so all draw from those of the largest.
            blocks = (block for block in self._spec.data_grid if block["kind"] == values["kind"])
            most = max(getattr(self._read(block)[1], "domains", 0) for block in blocks)
            values = values | {"domains": most, "sources": settings.domains - 1}
            settings = settings.model_copy(update={"domains": most})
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
        kind = self._find_kind(values["kind"], document.folder_of(("data", "kind")))
        written = {name: value for name, value in values.items() if name != "kind"}
        if self._spec.select == LEAVE_ONE_OUT:
            if not issubclass(kind.cls, ProtocolSettings):
                raise document.error(("select",), f"is {LEAVE_ONE_OUT}, which needs real data.")
            written = {"leave_one_out": True} | written
        with running(kind.code):
            settings = validate(kind.cls, written, kind.name)
        check_redeclared(settings)
        absolute = {
            name: _with_absolute_paths(value, document.folder_of(("data", name)))
            for name, value in settings
        }
        settings = settings.model_copy(update=absolute)
        if isinstance(settings, Images) and names_file(backbone := settings.backbone):
            folder = document.folder_of(("data", "backbone"))
            code = found_code(self._past.find_code, "backbone", backbone, folder)
            settings = settings.with_backbone(code, str(folder / Path(backbone).expanduser()))
        location = settings.model_dump_json(include=set(settings.marked(Mark.LOCATION)))
        if (key := (kind.cls, location)) not in self._files:
            with kind.code.reading_data(_places_in(absolute)) if kind.code else nullcontext():
                files = self._files[key] = settings.load()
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


def _places_in(value: Any) -> Iterator[Path]:
    """The files and folders that settings may name."""
    if isinstance(value, dict | tuple | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _places_in(item)
    elif isinstance(value, Path | str) and os.path.exists(value):  # noqa: PTH110, as Path may raise
        yield Path(value)


def axis_values(block: str, grid: Grid, component: Component) -> dict[str, Any]:
    """Returns the component's validated value on each axis of `grid`, by dotted name."""
    described = component.described()
    return {f"{block}.{name}": described[name] for name in grid.axes}
