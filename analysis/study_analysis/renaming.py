"""Gives cells the display names, and the order, of the study file's key `names`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from study.core.records import Cell, plain
from study.core.statistics.cells import DATA_SET_AXES
from study.store.reader import StoredStudy
from study_analysis.selection import CellResult, axes_of


def display_names(studies: Iterable[StoredStudy]) -> dict[str, str]:
    """The names of all the studies. Where they disagree, the first study's name counts."""
    names: dict[str, str] = {}
    for study in studies:
        names |= {key: name for key, name in study.manifest.names.items() if key not in names}
    return names


def renamed(results: Sequence[CellResult], names: Mapping[str, str]) -> list[CellResult]:
    """The cells with their display names. Named values come first, and the others keep their order.

    Labels stay as they are if two would become the same, as they can when studies are combined.
    """
    axes = axes_of(results)
    data_axes = [axis for axis in axes if axis.startswith("data.")]
    order = ["study", *data_axes, "label", *(axis for axis in axes if axis not in data_axes)]
    named = {key: position for position, key in enumerate(names)}
    appearance: dict[tuple[str, str], int] = {}

    def rank(result: CellResult, axis: str) -> tuple[int, int]:
        value = result.coordinates.get(axis)
        value = value[0] if isinstance(value, list) and len(value) == 1 else value
        key = (result.cell.ablation_of or value) if axis == "label" else value
        first = appearance.setdefault((axis, plain(value)), len(appearance))
        return named.get(key, len(named)) if isinstance(key, str) else len(named), first

    ranks = {result: [rank(result, axis) for axis in order] for result in results}
    cells = {result: _renamed(result.cell, names) for result in results}
    if len({cell.label for cell in cells.values()}) < len({r.cell.label for r in results}):
        labels = {result.cell.label for result in results}
        return renamed(results, {key: names[key] for key in names if key not in labels})
    return [
        replace(result, cell=cells[result]) for result in sorted(results, key=ranks.__getitem__)
    ]


def _renamed(cell: Cell, names: Mapping[str, str]) -> Cell:
    def shown(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(shown, value))
        return names.get(value, value) if isinstance(value, str) else value

    label = shown(cell.label)
    if cell.term and cell.label not in names:
        label = f"{shown(cell.ablation_of)} without {shown(cell.term)}"
    axes = {axis: v if axis in DATA_SET_AXES else shown(v) for axis, v in cell.axes.items()}
    changes = {"label": label, "axes": axes, "ablation_of": shown(cell.ablation_of)}
    return cell.model_copy(update=changes | {"target": shown(cell.target)})
