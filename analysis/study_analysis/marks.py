"""Marks the best entry on each choice of data, and how the others compare with it."""

from collections import defaultdict
from dataclasses import replace

from study.core.statistics.intervals import Comparison, Verdict
from study_analysis import names
from study_analysis.families import Families, ResultFamily
from study_analysis.selection import axes_of, grouped
from study_analysis.tables import Entry, Mark, Table
from study_analysis.wording import procedure_text

_MARKS: dict[Verdict, Mark] = {Verdict.EQUIVALENT: "tied", Verdict.OPEN: "open"}


def with_marks(table: Table, families: Families) -> Table:
    """Entries compete only if they have the same metric and exactly the same data."""
    rows = [replace(row, entries=list(row.entries)) for row in table.rows]
    contests = defaultdict(list)
    for row in rows:
        for column, entry in enumerate(row.entries):
            if entry.by_seed and names.direction(metric := table.metric_of(column)):
                axes = sorted(axis for axis in axes_of(entry.cells) if axis.startswith("data."))
                data = (tuple(axes), frozenset(grouped(entry.cells, axes)))
                contests[entry.cells[0].data_set, metric, data].append((row, column))
    comparisons: list[Comparison] = []
    family, has_untested = None, False
    for (data_set, metric, _), positions in contests.items():
        if len(positions) > 1:
            entries = [row.entries[column] for row, column in positions]
            family = families.get(data_set, metric)
            marks, made = _marks(entries, family)
            comparisons += made
            has_untested |= not made
            for (row, column), entry, mark in zip(positions, entries, marks, strict=True):
                row.entries[column] = replace(entry, mark=mark)
    if not any(comparison.interval for comparison in comparisons):
        # Nothing was tested, so a question mark on every entry would tell the reader nothing.
        for row in rows:
            row.entries[:] = [e if e.mark == "best" else replace(e, mark="") for e in row.entries]
    legend = _legend(family, comparisons, has_untested) if family else ""
    return replace(table, rows=rows, legend=legend)


def _marks(entries: list[Entry], family: ResultFamily) -> tuple[list[Mark], list[Comparison]]:
    """Means over settings are in no family, and so only their best is marked."""
    samples = [sample for entry in entries if (sample := family.sample_of(entry.cells))]
    if len(samples) < len(entries):
        best = max(
            entries,
            key=lambda e: (not any(cell.diverged for cell in e.cells), family.direction * e.mean),
        )
        return ["best" if entry is best else "" for entry in entries], []
    leader = family.leader(samples)
    made = {sample: family.compare(sample, leader) for sample in samples if sample is not leader}
    marks: list[Mark] = [
        "best" if sample is leader else _MARKS.get(made[sample].verdict, "") for sample in samples
    ]
    return marks, list(made.values())


def _legend(family: ResultFamily, comparisons: list[Comparison], has_untested: bool) -> str:
    parts = ["{best}: the best mean."]
    if any(comparison.interval for comparison in comparisons):
        parts.append(
            "{tied}: equivalent to it. ?: open, which needs more seeds. Unmarked: worse than it."
        )
    if comparisons:
        parts.append(procedure_text(family, comparisons))
    if has_untested:
        parts.append("Means over settings are not tested.")
    return " ".join(parts)
