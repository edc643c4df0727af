"""A score against the number of domains, sources or tasks, and over two of a method's axes."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace

from study.core.statistics.cells import TARGET
from study_analysis import names
from study_analysis.charts import Chart, HeatMap, Plot, Series, in_groups, paged, with_shared_ranges
from study_analysis.featured import featured
from study_analysis.layouts import Tabulator
from study_analysis.means import comparable
from study_analysis.pivot import (
    Layout,
    make_table,
    origin_marks,
    protocol_of,
    spread_text,
    standard_deviation,
)
from study_analysis.selection import CellResult, axes_of, grouped
from study_analysis.tables import Entry

_COUNTS = ("data.domains", "data.sources", "data.tasks")
_MOST_PANELS, _MOST_MAPS = 12, 4
_PANELS_AT_ONCE, _LINES_AT_ONCE = 3, 8
_SCALE_IN_DEVIATIONS, _SCALE_IN_MARGINS = 6, 5
"""A heat map's colours span at least this much, so that noise does not look like a pattern."""


def against_counts(tabulator: Tabulator) -> Iterator[Chart]:
    """A line for each method, against each data axis that counts domains, sources or tasks."""
    # The rows of `ablate: terms` have their own table, and are drawn only if they lead.
    leaders = {result.cell.label for result in featured(tabulator, 1).leaders}
    drawn = [r for r in tabulator.results if not r.cell.term or r.cell.label in leaders]
    for axis in _COUNTS:
        cells = [r for r in drawn if isinstance(r.cell.axes.get(axis), int)]
        if len(grouped(cells, [axis])) > 1 and any(result.by_seed for result in cells):
            yield from _against_count(tabulator, axis, cells)


def _against_count(tabulator: Tabulator, axis: str, cells: list[CellResult]) -> Iterator[Chart]:
    splitting = set(tabulator.data_axes()) - {axis, TARGET}
    others = [a for a in axes_of(cells) if a in splitting]
    parts = list(grouped(cells, others).values())
    metrics = tabulator.headline()[: 1 if others else None]
    methods = list(grouped(cells, tabulator.method_axes()).values())
    pages: list[list[Plot]] = []
    for lines in in_groups(len(methods), _LINES_AT_ONCE):
        plots = [
            _plot(tabulator, metric, axis, others, part, methods[lines])
            for metric in metrics
            for part in parts[:_MOST_PANELS]
        ]
        pages += (plots[panels] for panels in in_groups(len(plots), _PANELS_AT_ONCE))
    averaged = [a for a in axes_of(cells) if a == TARGET or a.startswith("method.")]
    by_line = (group for part in parts for group in grouped(part, ["study", "label"]).values())
    series = [line for page in pages for plot in page for line in plot.series]
    sentences = [
        f"{', '.join(map(names.title, metrics))} against the number of {names.short(axis)}.",
        spread_text(cells),
        f"Averaged over {', '.join(map(names.short, averaged))}." * bool(averaged),
        *dict.fromkeys(comparable(line, (axis, *others))[1] for line in by_line),
        "A hollow point lacks some runs." * any(line.hollow for line in series),
        "A line breaks off where there is no result." * any(None in line.y for line in series),
        f"There is no room for {len(parts) - _MOST_PANELS} more panels."
        * (len(parts) > _MOST_PANELS),
        tabulator.selection_text(cells),
        protocol_of(cells),
    ]
    caption = " ".join(filter(None, sentences))
    yield from paged(f"by-{axis.removeprefix('data.')}", caption, with_shared_ranges(pages))


def _plot(
    tabulator: Tabulator,
    metric: str,
    axis: str,
    others: Sequence[str],
    part: Sequence[CellResult],
    methods: Sequence[Sequence[CellResult]],
) -> Plot:
    counts, in_part = sorted({result.cell.axes[axis] for result in part}), set(part)
    series, stubs = [], tuple(tabulator.method_axes())
    for style, method in enumerate(methods):
        if cells := [result for result in method if result in in_part]:
            (row,) = make_table(cells, Layout((metric,), stubs, (axis, *others)), "").rows
            places = (first.cell.axes[axis] for first, *_ in grouped(row.cells, [axis]).values())
            entries = dict(zip(places, row.entries, strict=True))
            points = [entries.get(count, Entry("no such cell")) for count in counts]
            name = ": ".join(row.stubs) + origin_marks(cells)
            series.append(_line(name, style, counts, points, metric))
    finished = next((result for result in part if result.records), None)
    n_s = finished and next(iter(finished.records.values())).config["data"].get("n_s")
    threshold = (2 * n_s + 1, "2 n_s + 1 domains") if n_s and axis == "data.domains" else None
    ((values, _),) = grouped(part, others).items()
    title = ", ".join(f"{names.short(a)} {v}" for a, v in zip(others, values, strict=True))
    return Plot(title, names.short(axis), names.title(metric), series, counts, threshold=threshold)


def _line(name: str, style: int, x: list[float], entries: Sequence[Entry], metric: str) -> Series:
    scale = names.scale(metric)
    means = [scale * entry.mean if entry.by_seed else None for entry in entries]
    spreads = [scale * _spread(entry) for entry in entries]
    low, high = (
        [None if m is None else m + sign * s for m, s in zip(means, spreads, strict=True)]
        for sign in (-1, 1)
    )
    hollow = [i for i, entry in enumerate(entries) if any(c.unfinished for c in entry.cells)]
    notes = [entry.text for entry in entries]
    return Series(name, style, x, means, notes, low=low, high=high, hollow=hollow)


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
        "– has no result." * (len(measured) < len(grid) * len(grid[0])),
        "* lacks some runs." * any(cell.unfinished for entry in measured for cell in entry.cells),
    ]
    return Chart("", " ".join(filter(None, sentences)), [heat_map])


def _cell_text(entry: Entry, metric: str) -> str:
    if not entry.by_seed:
        return "–"
    marks = "".join(mark for mark in "†‡§" if mark in entry.text)
    return names.number(entry.mean, metric) + marks + "*" * any(c.unfinished for c in entry.cells)
