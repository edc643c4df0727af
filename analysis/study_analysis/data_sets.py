"""Tells which cells are on the same data set. Others are never compared or averaged."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import Any

from study.core.settings import digest
from study_analysis.selection import CellResult, grouped


def with_data_sets(results: Sequence[CellResult]) -> list[CellResult]:
    """Gives each cell the name of its data set, if there are several.

    Cells are on the same data set if they read the same content, and their data settings differ
    only in axes. A setting that one study sweeps and another fixes becomes an axis of both.
    """
    settings = _data_settings(results)
    by_source = defaultdict(list)
    for result in results:
        path = settings[result].get("data.path")
        content = result.study.manifest.inputs.get(str(path), path)
        by_source[digest([settings[result].get("data.kind"), content])].append(result)
    data_sets: list[list[CellResult]] = []
    for cells in by_source.values():
        swept = {axis for result in cells for axis in result.cell.axes} | {"data.path"}
        # A release may add a setting, which older studies then lack.
        fixed = sorted(set.intersection(*(set(settings[result]) for result in cells)) - swept)
        by_settings = defaultdict(list)
        for result in cells:
            by_settings[digest([settings[result][name] for name in fixed])].append(result)
        data_sets += by_settings.values()

    placed = {}
    for cells, name in zip(data_sets, _names(data_sets, settings), strict=True):
        axes = list(dict.fromkeys(axis for result in cells for axis in result.cell.axes))
        for result in cells:
            known = {axis: settings[result].get(axis) for axis in axes}
            filled = {axis: value for axis, value in known.items() if value is not None}
            cell = result.cell.model_copy(update={"axes": filled | result.cell.axes})
            placed[result] = replace(result, cell=cell, data_set=name)
    return [placed[result] for result in results]


def by_data_set(results: Sequence[CellResult]) -> dict[str, list[CellResult]]:
    """Groups cells by the name of their data set."""
    groups = defaultdict(list)
    for result in results:
        groups[result.data_set].append(result)
    return groups


def _data_settings(results: Sequence[CellResult]) -> dict[CellResult, dict[str, Any]]:
    """Each cell's data settings by dotted name, from its axes and from a run on the same kind."""
    settings = {}
    for (study, kind), cells in grouped(results, ["study", "data.kind"]).items():
        shared: dict[str, Any] = {"data.kind": kind or study}
        # An upper bound changes the data's settings for itself.
        ranked = sorted(cells, key=lambda result: result.cell.is_upper_bound)
        if finished := next((result for result in ranked if result.records), None):
            config = finished.config["data"]
            shared = {f"data.{key}": value for key, value in config.items()}
            # The values that searches chose are told apart within the family of comparisons.
            shared |= {name: None for name in finished.tuned if name in shared}
        for result in cells:
            axes = result.cell.axes.items()
            settings[result] = shared | {k: v for k, v in axes if k.startswith("data.")}
    return settings


def _names(
    data_sets: Sequence[Sequence[CellResult]], settings: dict[CellResult, dict[str, Any]]
) -> list[str]:
    """The name of each data set's folder or kind or, where those repeat, something longer."""
    if len(data_sets) == 1:
        return [""]
    firsts = [settings[cells[0]] for cells in data_sets]
    sources = [str(first.get("data.path") or first["data.kind"]) for first in firsts]
    short = [PurePath(source).name for source in sources]
    with_study = [
        f"{name} of {cells[0].study.manifest.name}"
        for name, cells in zip(short, data_sets, strict=True)
    ]
    numbered = [f"{source} ({number})" for number, source in enumerate(sources, 1)]
    return next(names for names in (short, with_study, numbered) if len(set(names)) == len(names))
