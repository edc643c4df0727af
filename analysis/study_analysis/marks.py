"""Marks the best entry on each choice of data, and how the others compare with it."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace

from study.core.records import plain
from study.core.scores import SPLIT_AXES, moves_with_split
from study.core.statistics.cells import problem_settings
from study.core.statistics.intervals import Comparison, Verdict
from study_analysis import names
from study_analysis.families import Families, ResultFamily
from study_analysis.selection import CellResult, axes_of, grouped
from study_analysis.tables import Entry, Mark, Table
from study_analysis.wording import procedure_text

_MARKS: dict[Verdict, Mark] = {
    Verdict.EQUIVALENT: "tied",
    Verdict.OPEN: "open",
    Verdict.WORSE: "worse",
}
_MEANINGS: dict[Mark, str] = {
    "best": "{best}: the best mean.",
    "tied": "{tied}: equivalent to it.",
    "worse": "•: clearly worse.",
    "open": "?: open, as the seeds cannot tell.",
    "": "Unmarked: not tested.",
}
NOT_COMPARABLE = "Scores whose chance level moves between the rows are not compared."
_PASSED_OVER = (
    "A better mean is passed over if some of its runs diverged, or if it loses on the shared seeds."
)


def with_marks(table: Table, families: Families) -> Table:
    """Entries compete only if they have the same metric and exactly the same data."""
    rows = [replace(row, entries=list(row.entries)) for row in table.rows]
    contests = defaultdict(list)
    for row in rows:
        for column, entry in enumerate(row.entries):
            competes = entry.by_seed and not any(c.cell.is_upper_bound for c in entry.cells)
            if competes and names.direction(metric := table.metric_of(column)):
                axes = sorted(axis for axis in axes_of(entry.cells) if axis.startswith("data."))
                data = (tuple(axes), frozenset(_data_of(cell, axes) for cell in entry.cells))
                contests[entry.cells[0].data_set, metric, data].append((row, column))
    comparisons: list[Comparison] = []
    family, notes = None, set()
    for (data_set, metric, _), positions in contests.items():
        entries = [row.entries[column] for row, column in positions]
        if _differ_in_chance(entries, metric):
            notes.add(NOT_COMPARABLE)
        elif len(positions) > 1:
            family = families.get(data_set, metric)
            marks, made = _marks(entries, family)
            comparisons += filter(None, made)
            if not any(made):
                notes.add("Means over settings are not tested.")
            best = entries[marks.index("best")]
            if any(family.direction * (entry.mean - best.mean) > 0 for entry in entries):
                notes.add(_PASSED_OVER)
            for (row, column), mark, own in zip(positions, marks, made, strict=True):
                row.entries[column] = replace(row.entries[column], mark=mark, comparison=own)
    table = replace(table, rows=rows)
    if family is None:
        return replace(table, legend=" ".join(notes))
    key = _key(table)
    procedure = [procedure_text(family, comparisons)] if comparisons else []
    gist = f"{table.gist} {key.format(best='*', tied='~')}" if table.gist else ""
    return replace(table, legend=" ".join([key, *procedure, *sorted(notes)]), gist=gist)


def _key(table: Table) -> str:
    """What the marks that the table has mean. A format fills in {best} and {tied}."""
    shown = {entry.mark for row in table.rows for entry in row.entries if entry.by_seed}
    return " ".join(text for mark, text in _MEANINGS.items() if mark in shown and shown != {""})


def _differ_in_chance(entries: list[Entry], metric: str) -> bool:
    """Whether one method stands at several sizes of its blocks, which alone moves this score."""
    if not moves_with_split(metric):
        return False
    sizes = defaultdict(set)
    for entry in entries:
        sizes[entry.cells[0].cell.label].add(frozenset(grouped(entry.cells, SPLIT_AXES)))
    return any(len(own) > 1 for own in sizes.values())


def _data_of(result: CellResult, axes: list[str]) -> Hashable:
    return tuple(plain(result.cell.axes.get(axis)) for axis in axes), problem_settings(result.tuned)


def _marks(
    entries: list[Entry], family: ResultFamily
) -> tuple[list[Mark], list[Comparison | None]]:
    """Means over settings are in no family, and so only their best is marked."""
    samples = [sample for entry in entries if (sample := family.sample_of(entry.cells))]
    if len(samples) < len(entries):
        best = max(
            entries,
            key=lambda e: (not any(cell.diverged for cell in e.cells), family.direction * e.mean),
        )
        return ["best" if entry is best else "" for entry in entries], [None] * len(entries)
    leader = family.leader(samples)
    made = {sample: family.compare(sample, leader) for sample in samples if sample is not leader}
    marks = {sample: _MARKS.get(c.verdict, "") for sample, c in made.items() if c.is_tested}
    level = leader.mean, bool(leader.diverged)
    marks |= {s: "best" for s in samples if s not in marks and (s.mean, bool(s.diverged)) == level}
    return [marks.get(sample, "") for sample in samples], list(map(made.get, samples))
