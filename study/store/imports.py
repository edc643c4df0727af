"""Adds to a study's cells the rows and the seeds that `study import` has brought in.

They are found from the runs each time, so a run that is deleted in MLflow leaves the tables.
"""

from collections import defaultdict
from collections.abc import Mapping
from itertools import chain, count
from typing import Any

from study.core.records import Cell, Manifest, Tag, cell_name, run_id
from study.core.settings import digest
from study.store.run_record import RunRecord


def with_imports(manifest: Manifest, records: Mapping[str, RunRecord]) -> Manifest:
    """The manifest that a report uses. An imported row joins only if it is on the study's data."""
    imported = {
        run: record
        for run, record in records.items()
        if Tag.IMPORTED in record.tags and record.status.is_result
    }
    if not imported:
        return manifest
    seed_of = {run: int(record.config["seed"]) for run, record in imported.items()}
    seeds = sorted(set(seed_of.values()))
    # Where rounds add seeds, an imported run counts once its round has come.
    more = [] if manifest.max_seeds else [seed for seed in seeds if seed not in manifest.seeds]
    cells = [
        cell.model_copy(update={"imported_seeds": found})
        if cell.config_id and (found := [s for s in more if run_id(cell.config_id, s) in imported])
        else cell
        for cell in manifest.cells
    ]
    rows: dict[str, Cell] = {}
    runs_of: dict[str, list[str]] = defaultdict(list)
    own = {cell.config_id for cell in manifest.cells}
    for run, record in imported.items():
        if (note := record.imported) and note.cell and note.cell.config_id not in own:
            rows[note.cell.config_id] = note.cell.model_copy(update={"imported": note.source})
            runs_of[note.cell.config_id].append(run)
    placer = _Placer(manifest, records)
    for config_id, row in rows.items():
        runs = runs_of[config_id]
        if placed := placer.place(row, imported[runs[0]]):
            cells.append(
                placed.model_copy(update={"imported_seeds": sorted(map(seed_of.__getitem__, runs))})
            )
    return manifest.model_copy(update={"cells": cells})


def data_axes(cell: Cell) -> dict[str, Any]:
    return {axis: value for axis, value in cell.axes.items() if axis.startswith("data.")}


class _Placer:
    """Gives each imported row the study's data axes, and a label that means one method."""

    def __init__(self, manifest: Manifest, records: Mapping[str, RunRecord]) -> None:
        self._has_cells = bool(manifest.cells)
        self._axes = {cell.data_id: data_axes(cell) for cell in manifest.cells if cell.data_id}
        self._choices = {digest(data_axes(cell)) for cell in manifest.cells}
        self._taken = {cell_name(cell.label, cell.axes) for cell in manifest.cells}
        self._recipes: dict[tuple[str, str], str] = {}
        for cell in manifest.cells:
            runs = (run_id(cell.config_id, seed) for seed in manifest.seeds)
            record = next((records[run] for run in runs if run in records), None)
            self._note(cell, _recipe(cell, record) if record else "not trained")

    def place(self, row: Cell, record: RunRecord) -> Cell | None:
        axes = self._axes.get(row.data_id, data_axes(row))
        is_on_own_data = row.data_id in self._axes if row.data_id else digest(axes) in self._choices
        if self._has_cells and not is_on_own_data:
            return None
        axes = axes | {k: v for k, v in row.axes.items() if k.startswith("method.")}
        numbered = (f"{row.label} ({row.imported}, {number})" for number in count(2))
        recipe = _recipe(row, record)
        for label in chain([row.label, f"{row.label} ({row.imported})"], numbered):
            cell = row.model_copy(update={"label": label, "axes": axes})
            # Defaults depend on the data, so a recipe is compared with one on the same data.
            known = self._recipes.get((label, digest(data_axes(cell))), recipe)
            if known == recipe and cell_name(label, axes) not in self._taken:
                break
        self._taken.add(cell_name(cell.label, axes))
        self._note(cell, recipe)
        return cell

    def _note(self, cell: Cell, recipe: str) -> None:
        self._recipes.setdefault((cell.label, digest(data_axes(cell))), recipe)


def _recipe(cell: Cell, record: RunRecord) -> str:
    """A hash of all that makes a row's method, apart from the values of its axes."""
    axes = sorted(axis for axis in cell.axes if axis.startswith("method."))
    method = record.config["method"]
    settings = {key: value for key, value in method.items() if f"method.{key}" not in axes}
    code = record.code.get("method")
    return digest(
        [axes, settings, code and code.version, record.revisions, cell.is_foreign and cell.imported]
    )
