"""A curve of each score against every axis whose values are numbers."""

from collections.abc import Iterator, Sequence

from study.core.scores import SEPARATION
from study_analysis import names
from study_analysis.charts import Chart, Plot, in_groups, paged, with_shared_ranges
from study_analysis.choices import chosen, chosen_axes, chosen_text
from study_analysis.featured import featured
from study_analysis.figures.sweeps import LINES_AT_ONCE, Line, Sweep
from study_analysis.layouts import Tabulator
from study_analysis.means import comparable
from study_analysis.pivot import (
    origin_marks,
    protocol_of,
    spread_text,
)
from study_analysis.profiles import is_numeric, profile
from study_analysis.selection import CellResult, axes_of, grouped

_PANELS_AT_ONCE = 4


def curves(tabulator: Tabulator) -> Iterator[Chart]:
    """For each axis, a panel for the main score and for the scores against the true latents."""
    recorded = tabulator.scores()
    of_latents = [name for name in (SEPARATION, "mcc", "r2") if name in recorded]
    metrics = list(dict.fromkeys([*tabulator.headline(), *of_latents]))
    axes = numeric_axes(tabulator)
    for axis in axes:
        sweep, notes = sweep_of(tabulator, axis)
        pages: list[list[Plot]] = []
        for lines in in_groups(len(sweep.lines), LINES_AT_ONCE):
            plots = [sweep.plot(metric, lines) for metric in metrics]
            pages += (plots[panels] for panels in in_groups(len(plots), _PANELS_AT_ONCE))
        name = axis.partition(".")[2]
        name = (
            axis.replace(".", "-")
            if axis.startswith("data.") and f"method.{name}" in axes
            else name
        )
        notes += sweep.notes(metrics, [plot for page in pages for plot in page])
        caption = _caption(tabulator, axis, metrics, sweep.is_log, notes)
        yield from paged(f"by-{name}", caption, with_shared_ranges(pages))


def numeric_axes(tabulator: Tabulator) -> list[str]:
    """The axes that have two or more values, all numbers, and some result."""
    axes = []
    for axis in tabulator.axes():
        cells = [result for result in _drawn(tabulator) if axis in result.cell.axes]
        values = [result.cell.axes[axis] for result in cells]
        if is_numeric(axis, values) and len(set(values)) > 1 and any(r.by_seed for r in cells):
            axes.append(axis)
    return axes


def _drawn(tabulator: Tabulator) -> list[CellResult]:
    """The rows of `ablate: terms` have their own table, and are drawn only if they lead."""
    leaders = {result.cell.label for result in featured(tabulator, 1).leaders}
    return [r for r in tabulator.results if not r.cell.term or r.cell.label in leaders]


def sweep_of(tabulator: Tabulator, axis: str) -> tuple[Sweep, list[str]]:
    """The methods along one axis, and sentences on the settings that are chosen or left out."""
    lines, notes = list[Line](), []
    methods = grouped(_drawn(tabulator), tabulator.method_axes())
    groups = in_groups(len(methods), LINES_AT_ONCE)
    styles = [style for group in groups for style in range(group.stop - group.start)]
    for style, (key, cells) in zip(styles, methods.items(), strict=True):
        name, has_axis = ": ".join(key) + origin_marks(cells), axis in axes_of(cells)
        if has_axis:
            along = profile(tabulator, cells, axis)
            points, left_out = along.cells, along.left_out
            name += f" at {along.at}" if along.at else ""
        else:
            fixed = chosen_axes(cells, tabulator.rule)
            own, left_out = comparable(chosen(cells, tabulator.rule), (), fixed)
            points = {"": own}
        is_chosen = not has_axis or axis.startswith("data.")
        notes += [chosen_text(cells, tabulator.rule) if is_chosen else "", left_out]
        lines.append(Line(name, style, points))
    return Sweep(axis, lines), notes


def _caption(
    tabulator: Tabulator, axis: str, metrics: Sequence[str], is_log: bool, notes: list[str]
) -> str:
    """Says what is drawn, what is averaged and what is chosen."""
    cells = _drawn(tabulator)
    fixed = tabulator.chosen_axes(cells) if axis.startswith("data.") else ()
    averaged = [
        other
        for other in axes_of(r for r in cells if axis in r.cell.axes)
        if other in tabulator.axes() and other not in (axis, *fixed)
    ]
    sentences = [
        f"{', '.join(map(names.title, metrics))} against {names.short(axis)}"
        + (", on a log scale." if is_log else "."),
        spread_text(cells).replace("standard deviation", "standard error"),
        f"Averaged over {', '.join(map(names.short, averaged))}." if averaged else "",
        *notes,
        tabulator.selection_text(cells),
        protocol_of(cells),
    ]
    return " ".join(dict.fromkeys(filter(None, sentences)))
