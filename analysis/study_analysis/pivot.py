"""Lays cells out as the rows and columns of a table, with its caption."""

import re
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from study.core.records import Cell, Published, Status, orders_of_drawing
from study.core.statistics.cells import SOURCES, TARGET, averaged_axes
from study.core.words import listed
from study_analysis import names
from study_analysis.data_names import data_sentence
from study_analysis.means import comparable
from study_analysis.selection import CellResult, Key, axes_of, grouped
from study_analysis.tables import Entry, Row, Table
from study_analysis.wording import AVERAGE, column_heading

USES_LABELS, FOREIGN = "‡", "§"
COLLAPSE_NOTE = "† Predictions collapsed to a few classes in a third of the runs or more."
_MOST_VALUES_LISTED = 12
_LONGEST_DRAWS = 160


@dataclass(frozen=True)
class Layout:
    """The axes of a table's rows and columns. Without `columns`, each metric has a column.

    Attributes:
        chosen: The axes that are not shown, and on which each entry has one value of its own.
    """

    metrics: Key
    rows: Key
    columns: Key = ()
    title: str = ""
    chosen: Key = ()


def make_table(
    results: Sequence[CellResult],
    layout: Layout,
    selection: str,
    published: Sequence[Published] = (),
) -> Table:
    """Makes a table without marks. `selection` is the caption's sentence on the selection rule.

    Axes that are neither rows nor columns are averaged within each seed, never chosen from.
    """
    shown = (*layout.rows, *layout.columns)
    results, left_out = comparable(results, shown, layout.chosen)
    stubs = [axis for axis in layout.rows if any(axis in cell.coordinates for cell in results)]
    columns = grouped(results, layout.columns)
    are_pairs = layout.columns == averaged_axes(r.cell for r in results) == (SOURCES, TARGET)
    has_average = (are_pairs or layout.columns == (TARGET,)) and len(columns) > 1
    metrics = layout.metrics * (len(columns) + has_average) if layout.columns else layout.metrics
    header = [column_heading(layout.columns, first) for first, *_ in columns.values()]
    header += [AVERAGE] * has_average
    shows_seeds = len({result.seeds for result in results}) > 1
    rows = []
    for key, cells in grouped(results, stubs).items():
        by_column = grouped(cells, layout.columns)
        groups = [by_column.get(column, []) for column in columns]
        # An average over fewer targets than the other rows have would only seem comparable.
        groups += [cells if all(groups) else []] * has_average
        groups = groups if layout.columns else [cells] * len(metrics)
        pairs = zip(groups, metrics, strict=True)
        entries = [entry_of(group, metric, shows_seeds) for group, metric in pairs]
        rows.append(Row(key, entries, cells=tuple(cells)))

    hidden = [axis for axis in (*axes_of(results), "label") if axis not in (*shown, *layout.chosen)]
    header = header if layout.columns else list(map(names.title, metrics))
    quoted = [row for paper in published if (row := _quoted(paper, header, metrics, len(stubs)))]
    protocol = protocol_of(results)
    averaged = _hidden_axes_text(results, hidden)
    caption = [
        data_sentence(results),
        spread_text(results),
        selection,
        averaged,
        left_out,
        protocol,
    ]
    if any("†" in entry.text for row in rows for entry in row.entries):
        caption.append(COLLAPSE_NOTE)
    if quoted:
        sources = "; ".join(dict.fromkeys(row.source for row in quoted))
        caption.append(f"Rows marked as published are quoted, not measured here: {sources}.")
    title = layout.title or ", ".join(map(names.title, layout.metrics))
    header = [*map(names.short, stubs), *header]
    text = " ".join(filter(None, caption))
    return Table(layout.metrics, title, text, header, rows + quoted, protocol)


def mean_and_spread(
    values: Sequence[float], metric: str, sign: str = "", digits: int | None = None
) -> str:
    """As in `62.0 ± 2.1`. One value has no standard deviation."""
    text = names.number(statistics.fmean(values), metric, sign, digits)
    spread = standard_deviation(values)
    return text if spread is None else f"{text} ± {names.number(spread, metric, digits=digits)}"


def standard_deviation(values: Sequence[float]) -> float | None:
    """The sample standard deviation, or None for one value. `statistics.stdev` is far slower."""
    mean, count = statistics.fmean(values), len(values)
    return (sum((x - mean) ** 2 for x in values) / (count - 1)) ** 0.5 if count > 1 else None


def protocol_of(results: Sequence[CellResult]) -> str:
    """A caption's sentences on the backbones, the scaling, the rows and any target labels."""
    protocols = dict.fromkeys(result.cell.protocol for result in results if result.cell.protocol)
    sentences = [f"Backbone: {'; '.join(protocols)}."] * bool(protocols)
    sentences += [_sources_text(results), _scaling_text(results)]
    sentences += (result.cell.scored_on for result in results)
    sentences += (f"{USES_LABELS} {r.cell.target_labels}" for r in results if r.cell.target_labels)
    sentences += (_imported_text(result.cell) for result in results)
    return " ".join(dict.fromkeys(filter(None, sentences)))


def origin_marks(results: Sequence[CellResult]) -> str:
    """The marks of results that use target labels, and of those that another program made."""
    uses_labels = any(result.cell.target_labels for result in results)
    is_foreign = any(result.cell.is_foreign for result in results)
    return (USES_LABELS if uses_labels else "") + (FOREIGN if is_foreign else "")


def _sources_text(results: Sequence[CellResult]) -> str:
    """Names the sources if all cells have the same, or each seed's if they are drawn and few."""
    cells = [r.cell for r in results if r.cell.sources and r.cell.has_fixed_domains]
    if not (drawn := [cell for cell in cells if cell.drawn]):
        lists = {tuple(cell.sources) for cell in cells}
        return (
            f"Sources: {listed(list(map(names.shown, *lists)), _MOST_VALUES_LISTED)}."
            if len(lists) == 1
            else ""
        )
    seeds = sorted({seed for result in results for seed in result.by_seed})
    draws = "; ".join(
        f"{', '.join(map(names.shown, order))} (seed {seed})"
        for seed, order in zip(seeds, orders_of_drawing(drawn, seeds), strict=True)
    )
    if draws and len(draws) <= _LONGEST_DRAWS:
        skipped = ", without the target" if len({tuple(cell.sources) for cell in drawn}) > 1 else ""
        return f"Sources are added in this order{skipped}: {draws}."
    offered = dict.fromkeys(names.shown(name) for cell in drawn for name in cell.sources)
    pool = listed(
        sorted(offered, key=lambda name: (len(name) if name.isdecimal() else 0, name)),
        _MOST_VALUES_LISTED,
    )
    return f"Each seed draws its sources from {pool}, and runs.csv names them."


def _scaling_text(results: Sequence[CellResult]) -> str:
    labels: dict[str, dict[str, None]] = {}
    for result in results:
        if result.cell.scaling:
            labels.setdefault(result.cell.scaling, {})[result.cell.label] = None
    scalings = sorted(labels, key=lambda scaling: len(labels[scaling]))
    counts = Counter(label for own in labels.values() for label in own)
    if len(scalings) > 1 and max(counts.values()) == 1:
        rows = [listed(list(labels[scaling])) for scaling in scalings]
        rows[-1] = "the others" if len(labels[scalings[-1]]) > 1 else rows[-1]
        scalings = [f"{scaling} for {row}" for scaling, row in zip(scalings, rows, strict=True)]
    return f"Scaling of features: {'; '.join(scalings)}." if scalings else ""


def _imported_text(cell: Cell) -> str:
    if cell.is_foreign:
        return (
            f"{FOREIGN} Imported from {cell.imported}. Its data, training and selection are not "
            "known here."
        )
    return f"{cell.label} is imported from {cell.imported}." if cell.imported else ""


def unfinished_text(cells: Sequence[CellResult]) -> str:
    """As in `1 failed, 2 diverged`. It is empty if all the cells' runs have finished."""
    unfinished = sum((cell.unfinished for cell in cells), Counter[Status]())
    return ", ".join(f"{count} {status}" for status, count in unfinished.items())


def entry_of(cells: Sequence[CellResult], metric: str, shows_seeds: bool) -> Entry:
    """Averages the cells within each seed that they all have, and summarises over those seeds."""
    by_cell = [cell.values(metric) for cell in cells]
    seeds = sorted(set.intersection(*map(set, by_cell))) if by_cell else []
    gaps = unfinished_text(cells)
    if not seeds:
        if any(result.cell.declined for result in cells):
            return Entry("declined", metric=metric)
        return Entry(gaps or ("not measured" if cells else "no such cell"), metric=metric)
    by_seed = {seed: statistics.fmean(values[seed] for values in by_cell) for seed in seeds}
    text = mean_and_spread(list(by_seed.values()), metric)
    text += "†" * (not metric.startswith("source_") and any(cell.has_collapsed for cell in cells))
    text += origin_marks(cells)
    if gaps or shows_seeds:
        text += f" (n={len(seeds)}{'; ' * bool(gaps)}{gaps})"
    return Entry(text, by_seed, cells=tuple(cells), metric=metric)


def _quoted(published: Published, header: list[str], metrics: Key, stubs: int) -> Row | None:
    """The row of a paper's figures, if it has one for every column."""
    entries = []
    for heading, metric in zip(header, metrics, strict=True):
        written = "→".join(map(names.as_written, heading.split("→")))
        spellings = {text.casefold() for text in (heading, written, written.replace("→", "->"))}
        split = (re.split(r"[\s_]+", text) for text in spellings if "→" not in heading)
        words = spellings.union(*split)
        values = [value for key, value in published.values.items() if key.casefold() in words]
        entries.append(Entry(f"{values[0]:g}" if values and metric == published.metric else ""))
    if not all(entry.text for entry in entries):
        return None
    return Row((f"{published.label} (published)", *[""] * (stubs - 1)), entries, published.source)


def spread_text(results: Sequence[CellResult]) -> str:
    counts = sorted({result.seeds for result in results})
    seeds = " or ".join(map(str, counts))
    text = "One seed." if counts == [1] else f"Mean ± standard deviation over n = {seeds} seeds."
    if any(result.study.manifest.max_seeds for result in results):
        text += " Seeds were added where a comparison was open."
    return text


def _hidden_axes_text(results: Sequence[CellResult], axes: Sequence[str]) -> str:
    """Says which of the axes that a table does not show are averaged, and which are fixed."""
    averaged, fixed = [], []
    for axis in axes:
        values = [value for (value,) in grouped(results, [axis]) if value]
        if len(values) > 1:
            shown = values[:_MOST_VALUES_LISTED] + ["..."] * (len(values) > _MOST_VALUES_LISTED)
            averaged.append(f"{names.short(axis)} ({', '.join(shown)})")
        elif values and axis != "label":
            fixed.append(f"{names.short(axis)} {values[0]}")
    parts = [f"Averaged over {' and '.join(averaged)}."] * bool(averaged)
    return " ".join(parts + [f"At {', '.join(fixed)}."] * bool(fixed))
