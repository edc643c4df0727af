"""Names the data and the target of some cells, for captions."""

from collections.abc import Sequence
from pathlib import PurePath

from study.core.records import plain
from study.core.statistics.cells import DATA_SET_AXES, TARGET
from study_analysis import names
from study_analysis.selection import CellResult, grouped
from study_analysis.wording import listed


def data_name(cells: Sequence[CellResult]) -> str:
    """The name of the data's file or folder, or else of its kind. It is empty without a run."""
    own = (r for r in cells if r.records and not r.cell.is_foreign)
    firsts = (same[0].config["data"] for same in grouped(own, ["study", *DATA_SET_AXES]).values())
    found = (PurePath(data.get("path") or data["kind"]).name for data in firsts)
    return listed(list(map(names.shown, dict.fromkeys(found))))


def targets_of(cells: Sequence[CellResult]) -> list[str]:
    """The names of the cells' targets, as far as they have any."""
    if named := list(filter(None, (r.cell.target or r.cell.axes.get(TARGET) for r in cells))):
        return list(dict.fromkeys(map(plain, named)))
    # An older manifest does not name the target, and a search may choose it.
    for result in (r for r in cells if r.records and not r.cell.is_foreign):
        if (target := result.config["data"].get("target")) is not None:
            return [] if TARGET in result.tuned else [names.shown(plain(target))]
        metrics = next(iter(result.by_seed.values()))
        if metrics.keys() & {"information", "target_accuracy", "target_r2"}:
            return ["the last domain"]
    return []


def data_sentence(cells: Sequence[CellResult]) -> str:
    """As in `On PACS, with sketch as the target.` Several targets are left to the headings."""
    # Two data sets of one kind are told apart by longer names.
    known = listed(list(dict.fromkeys(result.data_set for result in cells)))
    if not (name := known or data_name(cells)):
        return ""
    if len(targets := targets_of(cells)) != 1:
        return f"On {name}."
    return (
        f"On {name}, with {'domain ' if targets[0].isdecimal() else ''}{targets[0]} as the target."
    )
