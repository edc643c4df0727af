"""What each source adds: the seeds that drew it, against those that did not."""

from typing import NamedTuple

from study.core.statistics.cells import SOURCES
from study.core.statistics.family import Family, Sample
from study.core.statistics.intervals import Comparison
from study.core.words import counted
from study_analysis import names
from study_analysis.choices import chosen
from study_analysis.featured import featured
from study_analysis.layouts import Tabulator
from study_analysis.pivot import protocol_of
from study_analysis.selection import CellResult, grouped
from study_analysis.tables import Entry, Row, Table
from study_analysis.wording import column_heading, interval_text

_COUNTS = (SOURCES, "data.domains")
_LEAST_DRAWS = 2


class SourceGain(NamedTuple):
    """A cell's score with one source, minus that with another in its place."""

    cell: CellResult
    source: str
    column: str
    comparison: Comparison


def source_gains(tabulator: Tabulator) -> list[SourceGain]:
    """The gains of the leading method, at the count that divides the seeds most evenly."""
    drawn = [r for r in tabulator.results if r.cell.drawn and r.cell.has_fixed_domains]
    if not tabulator.scores() or not any(result.by_seed for result in drawn):
        return []
    leader = featured(tabulator, 1).cells[0]
    cells = [r for r in drawn if (r.study, r.cell.label) == (leader.study, leader.cell.label)]
    if not (cells := [result for result in chosen(cells, tabulator.rule) if not result.unfinished]):
        return []
    count = min(cells, key=lambda r: abs(2 * r.cell.drawn - len(r.cell.sources))).cell.drawn
    family = tabulator.family(tabulator.scores()[0])
    axes = tuple(axis for axis in tabulator.data_axes() if axis not in _COUNTS)
    sides = []
    for result, *_ in grouped((r for r in cells if r.cell.drawn == count), axes).values():
        values = result.values(family.metric)
        draws = {seed: result.cell.sources_of(seed) for seed in values}
        for source in result.cell.sources:
            pair = [
                Sample(has, "", {s: values[s] for s in values if (source in draws[s]) == has})
                for has in (True, False)
            ]
            if min(len(sample.values) for sample in pair) >= _LEAST_DRAWS:
                sides.append((result, source, pair))
    limits = family.direction, family.margin, len(sides), family.span
    return [
        SourceGain(
            result,
            names.shown(source),
            column_heading(axes, result) if axes else "",
            Family(pair, *limits).compare(*pair),
        )
        for result, source, pair in sides
    ]


def sources_table(tabulator: Tabulator) -> Table | None:
    """A row for each source that enough seeds have drawn, and enough have not."""
    if not (gains := source_gains(tabulator)):
        return None
    metric, cell = tabulator.scores()[0], gains[0].cell.cell
    columns = list(dict.fromkeys(gain.column for gain in gains))
    texts = {(g.source, g.column): interval_text(g.comparison, metric) for g in gains}
    rows = [
        Row((source,), [Entry(texts.get((source, column), "–")) for column in columns])
        for source in sorted({gain.source for gain in gains})
    ]
    protocol = protocol_of([gain.cell for gain in gains])
    caption = (
        f"{names.title(metric)} of {cell.label} with {counted(cell.drawn, 'source')}: the mean of "
        "the seeds that drew a source, minus that of the seeds that drew another in its place. It "
        f"needs {_LEAST_DRAWS} seeds of each kind, and 3 for an unpaired 95% t interval, with "
        f"Bonferroni's correction for all {len(gains):,}. {protocol}"
    )
    header = ["source", *(column or names.title(metric) for column in columns)]
    return Table(
        (metric,), tabulator.titled("What each source adds"), caption, header, rows, protocol
    )
