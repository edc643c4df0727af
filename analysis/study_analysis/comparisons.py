"""Tables of differences, paired by seed: from a baseline, and from the oracle."""

from collections.abc import Sequence
from dataclasses import replace

from study_analysis import names
from study_analysis.stats import ALPHA, LEAST_SEEDS, Difference, holm, paired
from study_analysis.tables import Entry, Row, Table


def from_baseline(table: Table, baseline: str | None) -> Table | None:
    """Every other row minus the first row with the baseline's label, or the first row of all."""
    measured = [row for row in table.rows if not row.source]
    base = next((row for row in measured if baseline in (None, *row.stubs)), None)
    others = [row for row in measured if row is not base]
    if base is None or not others:
        return None
    title = f"{table.title}, minus {table.name_of(base)}"
    return _differences(table, others, [base] * len(others), title)


def oracle_gap(oracle: Table, selected: Table) -> Table:
    rows = [row for row in selected.rows if not row.source]
    title = f"{selected.title}: what the oracle adds"
    return _differences(oracle, oracle.rows, rows, title)


def _differences(table: Table, rows: Sequence[Row], bases: Sequence[Row], title: str) -> Table:
    found = [
        [paired(a.by_seed, b.by_seed) for a, b in zip(row.entries, base.entries, strict=True)]
        for row, base in zip(rows, bases, strict=True)
    ]
    p_values = [each.p if each else None for row in found for each in row]
    adjusted = iter(holm(p_values))
    metrics = table.metrics * len(rows[0].entries)
    lines = [
        Row(
            row.stubs,
            [
                _entry(each, metric, next(adjusted))
                for each, metric in zip(differences, metrics, strict=False)
            ],
        )
        for row, differences in zip(rows, found, strict=True)
    ]
    tests = sum(p is not None for p in p_values)
    caption = (
        "Mean difference, paired by seed where seeds are shared, with its own 95% t "
        "interval. * Significant at 5% after "
        f"Holm's correction for the {tests} comparisons in this table."
        if tests
        else f"Mean difference, paired by seed. Too few seeds to tell: a test needs {LEAST_SEEDS}."
    )
    return replace(table, title=title, caption=f"{caption} {table.protocol}".strip(), rows=lines)


def _entry(difference: Difference | None, metric: str, p: float) -> Entry:
    if difference is None:
        return Entry("no result")
    text = names.number(difference.mean, metric, "+")
    if difference.margin is None:
        return Entry(f"{text} (n={difference.n})")
    low, high = (names.number(difference.mean + s * difference.margin, metric) for s in (-1, 1))
    return Entry(f"{text} [{low}, {high}]{'*' * (p < ALPHA)}")
