"""A study's cells and runs."""

from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from study import methods
from study.core.data import DataShape
from study.core.records import Cell, Manifest
from study.core.runs import Component, Run
from study.core.selection import RULES
from study.core.settings import TrainingSettings, digest
from study.methods.base import Method
from study.planning.bundled import find_study
from study.planning.cost import Cost, estimate
from study.planning.data_cells import DataCell, axis_values, build_cell, data_choices
from study.planning.document import Document
from study.planning.grid import Grid
from study.planning.kinds import find_kind
from study.planning.method_settings import method_settings
from study.planning.spec import Spec, read_spec
from study.planning.validation import located


@dataclass(frozen=True)
class PlannedRun:
    """A run with what it takes to train it. Runs of one `group` can share a stack."""

    run: Run
    method: type[Method]
    data: DataCell
    group: int
    cost: Cost


@dataclass(frozen=True)
class Plan:
    """`runs` holds each run once, even where several cells have the same configuration."""

    spec: Spec
    manifest: Manifest
    runs: list[PlannedRun]

    def missing(self, done: Container[str]) -> list[PlannedRun]:
        return [each for each in self.runs if each.run.id not in done]


def make_plan(study: str | Path, overrides: Sequence[str] = ()) -> Plan:
    """Checks the study file and its data, and raises an `InputError` at the first mistake."""
    spec = read_spec(Document(*find_study(study), overrides))
    with located(spec.document, ("data",)):
        data_grid = Grid(spec.data)
    grids = {}
    for label, block in spec.methods.items():
        with located(spec.document, ("methods", label)):
            grids[label] = Grid(block)
    per_data = sum(grid.count() for grid in grids.values())
    spec.check_runs(data_grid.count() * per_data)
    choices = []
    for choice in data_choices(spec, data_grid):
        choices.append(choice)
        spec.check_runs(len(choices) * per_data)

    planner = _Planner(spec)
    for choice in choices:
        data = build_cell(spec, choice)
        planner.warn(data.settings.cautions(data.files))
        for label, grid in grids.items():
            with located(spec.document, ("methods", label)):
                for values in grid:
                    planner.add(label, grid, values, data)
    return planner.plan()


class _Planner:
    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._cells: list[Cell] = []
        self._runs: dict[str, list[PlannedRun]] = {}
        self._groups: dict[tuple[str, str, DataShape], tuple[int, Cost]] = {}
        self._idle: dict[tuple[str, str], set[str | None]] = defaultdict(set)
        self._warnings: dict[str, None] = {}

    def warn(self, warnings: Sequence[str]) -> None:
        self._warnings.update(dict.fromkeys(warnings))

    def add(self, label: str, grid: Grid, values: dict[str, Any], data: DataCell) -> None:
        folder = self._spec.document.folder_of(("methods", label, "kind"))
        kind = find_kind(values.pop("kind"), methods.KINDS, Method, folder)
        method, shape = kind.cls, data.shape
        settings = method_settings(kind, values, shape)
        component = Component(kind.name, settings)
        axes = data.axes | axis_values("method", grid, component)
        if reason := method.declines(settings, shape):
            self._cells.append(Cell(label=label, axes=axes, declined=reason))
            self.warn([f"{label} declines the data: {reason}."])
            return

        self.warn([f"{label}: {caution}" for caution in method.cautions(settings, shape)])
        idle = method.idle(settings, shape)
        idle |= settings.idle() if isinstance(settings, TrainingSettings) else {}
        for name in grid.axes:
            self._idle[label, name].add(idle.get(name))
        key = (kind.identity, settings.shared(), shape)
        if key not in self._groups:
            self._groups[key] = (len(self._groups), estimate(method, settings, shape))
        config_id = digest([data.identity, kind.identity, settings.essentials()])
        self._cells.append(Cell(label=label, axes=axes, config_id=config_id))
        if config_id not in self._runs:
            runs = (
                Run(config_id, s, data.component, component, label, axes) for s in self._spec.seeds
            )
            self._runs[config_id] = [PlannedRun(r, method, data, *self._groups[key]) for r in runs]

    def plan(self) -> Plan:
        spec = self._spec
        if not self._runs:
            raise spec.document.error(("methods",), f"all decline: {' '.join(self._warnings)}")
        for (label, name), reasons in self._idle.items():
            if None not in reasons:
                self.warn(
                    [f"{label}: the axis {name} can have no effect {min(map(str, reasons))}."]
                )
        if RULES[spec.select].reads_truth:
            self.warn([f"select: {spec.select} reads target labels or true latents."])
        manifest = Manifest(
            name=spec.name,
            select=spec.select,
            seeds=list(spec.seeds),
            cells=self._cells,
            warnings=list(self._warnings),
        )
        return Plan(spec, manifest, [run for runs in self._runs.values() for run in runs])
