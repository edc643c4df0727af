"""Heat maps of a score over two of a method's axes."""

import statistics
from collections.abc import Iterator
from dataclasses import replace

from study_analysis import names
from study_analysis.charts import Chart, HeatMap
from study_analysis.featured import featured
from study_analysis.layouts import Tabulator
from study_analysis.pivot import (
    Layout,
    make_table,
    standard_deviation,
)
from study_analysis.selection import CellResult, axes_of, grouped
from study_analysis.tables import Entry

_MOST_MAPS = 4
_SCALE_IN_DEVIATIONS, _SCALE_IN_MARGINS = 6, 5
"""A heat map's colours span at least this much, so that noise does not look like a pattern."""


def _spread(entry: Entry) -> float:
    return (entry.by_seed and standard_deviation(list(entry.by_seed.values()))) or 0.0


def heat_maps(tabulator: Tabulator) -> Iterator[Chart]:
    """The main score over the first two axes of each method that has two, the leader's first."""
    metric = tabulator.headline()[0]
    leaders = {result.cell.label for result in featured(tabulator, 1).leaders}
    methods = [
        (label, cells, axes[:2])
        for (_, label), cells in grouped(tabulator.results, ["study", "label"]).items()
        if len(axes := [axis for axis in axes_of(cells) if axis.startswith("method.")]) > 1
        and (not cells[0].cell.term or label in leaders)
    ]
    methods.sort(key=lambda method: method[0] not in leaders)
    charts = (_heat_map(tabulator, metric, *method) for method in methods[:_MOST_MAPS])
    for number, chart in enumerate(filter(None, charts), 1):
        yield replace(chart, name=f"heat-map-{number}")


def _heat_map(
    tabulator: Tabulator, metric: str, label: str, cells: list[CellResult], axes: list[str]
) -> Chart | None:
    layout, scale = Layout((metric,), (axes[0],), (axes[1],)), names.scale(metric)
    table = make_table(cells, layout, tabulator.selection_text(cells))
    grid = [row.entries for row in table.rows]
    if not (measured := [entry for row in grid for entry in row if entry.by_seed]):
        return None
    low, high = min(entry.mean for entry in measured), max(entry.mean for entry in measured)
    noise = statistics.median(map(_spread, measured))
    least = max(_SCALE_IN_DEVIATIONS * noise, _SCALE_IN_MARGINS * tabulator.family(metric).margin)
    room = max(0, least - (high - low)) / 2
    heading = f"{names.short(axes[1])} "
    heat_map = HeatMap(
        title=label,
        x_label=names.short(axes[1]),
        y_label=names.short(axes[0]),
        columns=[name.removeprefix(heading) for name in table.header[1:]],
        rows=[row.stubs[0] for row in table.rows],
        values=[[scale * e.mean if e.by_seed else None for e in row] for row in grid],
        texts=[[_cell_text(entry, metric) for entry in row] for row in grid],
        notes=[[entry.text for entry in row] for row in grid],
        scale=(names.title(metric), scale * (low - room), scale * (high + room)),
    )
    sentences = [
        f"{names.title(metric)} of {label}.",
        table.caption.replace(" ± standard deviation", ""),
        f"The standard deviation is typically {names.number(noise, metric)}." * bool(noise),
        "The colours span more than the means do, so that noise stays faint." * bool(room),
        "A grey cell with a cross has no result." * (len(measured) < len(grid) * len(grid[0])),
        "* lacks some runs." * any(cell.unfinished for entry in measured for cell in entry.cells),
    ]
    return Chart("", " ".join(filter(None, sentences)), [heat_map])


def _cell_text(entry: Entry, metric: str) -> str:
    if not entry.by_seed:
        return ""
    marks = "".join(mark for mark in "†‡§" if mark in entry.text)
    return names.number(entry.mean, metric) + marks + "*" * any(c.unfinished for c in entry.cells)
