"""Tables of differences: from a baseline, from a method without one term, and from the oracle."""

from collections.abc import Sequence
from dataclasses import replace

from study.core.statistics.intervals import Comparison
from study_analysis import names
from study_analysis.families import Families, ResultFamily
from study_analysis.pivot import mean_and_spread, origin_marks
from study_analysis.selection import CellResult
from study_analysis.tables import Entry, Row, Table
from study_analysis.wording import comparison_text, procedure_text


def from_baseline(table: Table, baseline: str | None, families: Families) -> Table | None:
    """Each row minus the first row with the baseline's label, or minus the first row of all."""
    measured = [row for row in table.rows if not row.source]
    label = table.header.index("method")
    base = next((row for row in measured if baseline in (None, row.stubs[label])), None)
    if base is None:
        return None
    pairs = [(row.stubs, row, base) for row in measured if row is not base]
    return _differences(table, pairs, f"{table.title}, minus {table.name_of(base)}", families)


def term_gains(table: Table, families: Families) -> Table | None:
    """Each method minus the same method with one loss term off, if the study has such rows."""
    row_of = {result: row for row in table.rows for entry in row.entries for result in entry.cells}
    pairs: dict[tuple[str, ...], tuple[tuple[str, ...], Row, Row]] = {}
    for data_set in dict.fromkeys(result.data_set for result in row_of):
        family = families.get(data_set, table.metrics[0])
        for column in family.columns.values():
            for samples in family.ablations(column):
                whole, ablated = (family.results[sample][0] for sample in samples)
                if whole in row_of and ablated in row_of:
                    stubs = (*row_of[whole].stubs, names.shown(ablated.cell.term))
                    pairs[stubs] = (stubs, row_of[whole], row_of[ablated])
    header = [*table.header[: table.stubs], "term", *table.header[table.stubs :]]
    title = f"{table.title}: what each loss term earns"
    return _differences(replace(table, header=header), list(pairs.values()), title, families)


def oracle_gap(oracle: Table, selected: Table) -> Table:
    """The oracle's results minus those of the study's rule. It is a description, with no test."""
    rows = [
        Row(
            best.stubs,
            [
                _gap(first, second, oracle.metric_of(column))
                for column, (first, second) in enumerate(
                    zip(best.entries, own.entries, strict=True)
                )
            ],
        )
        for best, own in zip(oracle.rows, selected.rows, strict=False)
    ]
    caption = f"Mean ± standard deviation of the difference over seeds. {oracle.protocol}".strip()
    title = f"{selected.title}: what the oracle adds"
    return replace(oracle, title=title, caption=caption, rows=rows, legend="")


def _gap(oracle: Entry, selected: Entry, metric: str) -> Entry:
    if not oracle.by_seed or not selected.by_seed:
        return Entry("no result")
    seeds = [seed for seed in oracle.by_seed if seed in selected.by_seed]
    gaps = [oracle.by_seed[seed] - selected.by_seed[seed] for seed in seeds]
    return Entry(mean_and_spread(gaps, metric, "+") if gaps else "other seeds")


def _differences(
    table: Table, pairs: Sequence[tuple[tuple[str, ...], Row, Row]], title: str, families: Families
) -> Table | None:
    rows, comparisons, family = [], [], None
    for stubs, first, second in pairs:
        entries = []
        for column, (a, b) in enumerate(zip(first.entries, second.entries, strict=True)):
            comparison, metric = Comparison(None, reason="no result"), table.metric_of(column)
            if a.cells and b.cells:
                family = families.get(a.cells[0].data_set, metric)
                comparison = _compare(family, a.cells, b.cells)
            comparisons.append(comparison)
            marks = origin_marks([*a.cells, *b.cells])
            entries.append(Entry(comparison_text(comparison, metric) + marks))
        rows.append(Row(stubs, entries, cells=first.cells + second.cells))
    if family is None:
        return None
    caption = (
        "Mean difference, its interval and the verdict. For an open comparison, the number in "
        f"parentheses estimates the seeds that would settle it. "
        f"{procedure_text(family, comparisons)} {table.protocol}"
    )
    return replace(table, title=title, caption=caption.strip(), rows=rows, legend="")


def _compare(
    family: ResultFamily, first: Sequence[CellResult], second: Sequence[CellResult]
) -> Comparison:
    a, b = family.sample_of(first), family.sample_of(second)
    if a is None or b is None or a.column != b.column:
        return Comparison(None, reason="other data")
    return family.compare(a, b)
