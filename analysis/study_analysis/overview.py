"""What was run: the data, the target, the budget and the selection, each in a line."""

from collections.abc import Iterable, Sequence

from study.core.selection import LAST
from study.core.statistics.cells import DATA_SET_AXES, TARGET
from study.core.words import counted
from study_analysis import names
from study_analysis.data_names import data_name, targets_of
from study_analysis.layouts import Tabulator
from study_analysis.selection import CellResult, grouped
from study_analysis.wording import listed

_MOST_VALUES = 8


def overview(tabulator: Tabulator) -> list[str]:
    """The lines, each after its heading. Until a run has finished, there are none."""
    parts = [part for part in tabulator.by_data_set() if any(r.records for r in part.results)]
    if not parts:
        return []
    return [
        f"Data: {' '.join(dict.fromkeys(map(_data, parts)))}",
        f"Target: {' '.join(dict.fromkeys(map(_target, parts)))}",
        f"Budget: {_budget(tabulator.results)}",
        f"Selection: {tabulator.selection_text(tabulator.results)}",
    ]


def _data(part: Tabulator) -> str:
    phrases = [data_name(part.results)]
    for axis in part.data_axes():
        if axis not in (TARGET, *DATA_SET_AXES):
            phrases.append(f"{names.short(axis)} {_values(part.results, axis)}")
    backbones = dict.fromkeys(r.cell.protocol for r in part.results if r.cell.protocol)
    return "; ".join([*phrases, *backbones]) + "."


def _target(part: Tabulator) -> str:
    if TARGET in part.axes():
        text = f"In turn {_values(part.results, TARGET)}."
    else:
        target = listed(targets_of(part.results)) or "none, as no domain is kept for adaptation"
        text = f"{target}."
    scored_on = dict.fromkeys(r.cell.scored_on for r in part.results if r.cell.scored_on)
    return " ".join([*[f"{part.data_set}:"] * bool(part.data_set), text, *scored_on])


def _budget(results: Sequence[CellResult]) -> str:
    methods = counted(len(grouped(results, ["study", "label"])), "method")
    seeds = _span(result.seeds for result in results)
    text = f"{methods} in {counted(len(results), 'cell')}, each with {seeds} seed"
    text += "s." if seeds != "1" else "."
    runs = (next(iter(result.records.values())) for result in results if result.records)
    if steps := {int(last["step"]) for run in runs if "step" in (last := run.selected[LAST])}:
        text += f" Training steps: {_span(steps)}."
    if trials := {len(r.study.manifest.trials(r.cell)) for r in results if r.cell.search_id}:
        tuned = counted(sum(bool(result.cell.search_id) for result in results), "tuned cell")
        text += f" Trials in each of {tuned}: {_span(trials)}."
    return text


def _span(numbers: Iterable[int]) -> str:
    least, *_, most = sorted([*numbers] * 2)
    return f"{least:,}" if least == most else f"{least:,} to {most:,}"


def _values(results: Sequence[CellResult], axis: str) -> str:
    values = [value for (value,) in grouped(results, [axis]) if value]
    more = len(values) - _MOST_VALUES
    return listed(values[:_MOST_VALUES] + [f"{more:,} more"] * (more > 0))
