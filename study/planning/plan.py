"""A study's cells and runs."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from study.core.records import Cell, Manifest
from study.core.selection import RULES
from study.core.settings import TrainingSettings
from study.planning.configurations import Configuration, Configurer, Declined, PlannedRun
from study.planning.data_cells import DataChoice, axis_values
from study.planning.spaces import Space
from study.planning.study_file.bundled import find_study
from study.planning.study_file.document import Document
from study.planning.study_file.grid import Grid
from study.planning.study_file.spec import Spec, read_spec
from study.planning.study_file.validation import located


@dataclass(frozen=True)
class Plan:
    """`runs` holds each run of the untuned cells once, and `spaces` each search once."""

    spec: Spec
    manifest: Manifest
    runs: list[PlannedRun]
    spaces: list[Space]


def make_plan(study: str | Path, overrides: Sequence[str] = ()) -> Plan:
    """Checks the study file and its data, and raises an `InputError` at the first mistake."""
    return plan_document(Document.read(*find_study(study), overrides))


def plan_document(document: Document) -> Plan:
    spec = read_spec(document)
    configurer = Configurer(spec)
    source, grids = configurer.data, {}
    for label, block in spec.methods.items():
        with located(document, ("methods", label)):
            grids[label] = Grid(block)
    tuned = [grid for grid in grids.values() if grid.tuned or source.grid.tuned]
    if document.content.get("search") is not None and not tuned:
        problem = "has nothing to tune. Give a setting a range, such as {log_uniform: [1e-3, 0.1]}."
        raise document.error(("search",), problem)
    per_data = sum(g.count() * (spec.search.trials if g in tuned else 1) for g in grids.values())
    searches = sum(grid.count() for grid in tuned)
    spec.check_runs(source.grid.count() * per_data, source.grid.count() * searches)
    choices = []
    for choice in source.choices():
        choices.append(choice)
        spec.check_runs(len(choices) * per_data, len(choices) * searches)

    planner = _Planner(spec, configurer)
    for choice in choices:
        for label, grid in grids.items():
            for values in grid:
                planner.add(label, grid, values, choice)
    return planner.plan()


class _Planner:
    def __init__(self, spec: Spec, configurer: Configurer) -> None:
        self._spec = spec
        self._configurer = configurer
        self._cells: list[Cell] = []
        self._runs: dict[str, list[PlannedRun]] = {}
        self._spaces: dict[str, Space] = {}
        self._idle: dict[tuple[str, str], set[str | None]] = defaultdict(set)
        self._warnings: list[str] = []

    def add(self, label: str, grid: Grid, values: dict[str, Any], choice: DataChoice) -> None:
        data = self._configurer.data.cell(choice.values)
        found = self._configurer(label, data, values)
        axes = choice.axes | axis_values("method", grid, found.component)
        self._warnings += data.cautions
        if isinstance(found, Declined):
            self._cells.append(Cell(label=label, axes=axes, declined=found.reason))
            self._warnings.append(f"{label} declines the data: {found.reason}.")
            return

        self._note_cautions(label, grid, found)
        grids = {"data": self._configurer.data.grid, "method": grid}
        ranges = {f"{b}.{name}": each for b in grids for name, each in grids[b].tuned.items()}
        if ranges:
            blocks = {"data": choice.values, "method": values}
            space = Space(label, axes, ranges, blocks, found, self._configurer)
            space.check(self._spec)
            self._spaces.setdefault(space.id, space)
            ids = {"search_id": space.id}
        else:
            self._runs.setdefault(found.id, found.runs(self._spec.seeds, label, axes))
            ids = {"config_id": found.id}
        self._cells.append(Cell(label=label, axes=axes, protocol=data.settings.protocol(), **ids))

    def _note_cautions(self, label: str, grid: Grid, found: Configuration) -> None:
        settings, shape = found.component.settings, found.data.shape
        self._warnings += [f"{label}: {each}" for each in found.method.cautions(settings, shape)]
        if name := found.cost.unstacked:
            self._warnings.append(
                f"{label}: {name} has no first dimension for the runs, so they train one at a "
                "time. A network made by study.plugins.mlp would stack."
            )
        idle = found.method.idle(settings, shape)
        idle |= settings.idle() if isinstance(settings, TrainingSettings) else {}
        for name in grid.axes:
            self._idle[label, name].add(idle.get(name))

    def plan(self) -> Plan:
        spec, warnings = self._spec, list(dict.fromkeys(self._warnings))
        if not self._runs and not self._spaces:
            raise spec.document.error(("methods",), f"all decline: {' '.join(warnings)}")
        for (label, name), reasons in self._idle.items():
            if None not in reasons:
                warnings.append(
                    f"{label}: the axis {name} can have no effect {min(map(str, reasons))}."
                )
        if RULES[spec.select].reads_truth:
            warnings.append(f"select: {spec.select} reads target labels or true latents.")
        manifest = Manifest(
            name=spec.name,
            select=spec.select,
            seeds=list(spec.seeds),
            cells=self._cells,
            warnings=warnings,
            search=spec.search if self._spaces else None,
            published=spec.published,
            inputs=self._configurer.data.inputs | self._configurer.inputs,
        )
        runs = [run for runs in self._runs.values() for run in runs]
        return Plan(spec, manifest, runs, list(self._spaces.values()))
