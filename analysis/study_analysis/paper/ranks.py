"""Adds to a table each row's average rank over its data sets."""

from collections.abc import Sequence
from dataclasses import replace
from math import inf

from study.core.errors import SettingError
from study.core.statistics.ranks import LEVEL, Ranking, ranking
from study_analysis import names
from study_analysis.selection import Key
from study_analysis.tables import Entry, Mark, Row, Table

RANK = "rank"


def with_ranks(table: Table, overall: Sequence[Table]) -> tuple[Table, str, str]:
    """Returns the table, and a short and a full sentence on the test.

    Args:
        overall: For each data set, a table with the same rows and one score for each.
    """
    stubs = table.header[: table.stubs]
    by_data_set = [_merits(own, stubs) for own in overall]
    ranked = [row.stubs for row in table.rows if all(row.stubs in own for own in by_data_set)]
    if len(ranked) < 2:
        problem = "needs two rows that every data set has. Give their methods the same labels."
        raise SettingError(RANK, problem)
    result = ranking([[own[key] for own in by_data_set] for key in ranked])
    entries = {
        key: Entry(f"{result.ranks[number]:.2f}", mark=_mark(result, number))
        for number, key in enumerate(ranked)
    }
    rows = [
        replace(row, entries=[*row.entries, entries.get(row.stubs, Entry("–"))])
        for row in table.rows
    ]
    p = "p < 0.001" if result.p < 0.001 else f"p = {result.p:.2g}"
    in_full = (
        f"The rank is the average over the {len(overall)} data sets, among the {len(ranked)} rows "
        "that all of them have. Rows with diverged runs come last. Friedman's test gives "
        f"{p}, from {'all' if result.is_exact else 'a sample of the'} permutations of the ranks. "
        f"A rank is clearly worse if p is under {LEVEL} and it is further from the best than "
        f"Nemenyi's critical difference, {result.critical_difference:.2f} (Demšar, JMLR 2006)."
    )
    table = replace(
        table,
        header=[*table.header, RANK],
        rows=rows,
        metrics=(*table.metrics, RANK),
        groups=(*table.groups, "") if table.groups else (),
    )
    return table, f"Ranks: Friedman's {p}.", in_full


def _mark(result: Ranking, method: int) -> Mark:
    if result.ranks[method] == min(result.ranks):
        return "best"
    return "worse" if result.is_worse(method) else "open"


def _merits(table: Table, stubs: Sequence[str]) -> dict[Key, float]:
    """By the stubs of the whole table, a number that is higher for a better row."""
    if not (direction := names.direction(table.metrics[0])):
        raise SettingError(RANK, f"needs to know whether a higher {table.metrics[0]} is better.")
    orders = {
        tuple(dict(zip(table.header, row.stubs, strict=False)).get(s, "") for s in stubs): order
        for row in table.rows
        if (order := _order(row, direction))
    }
    places = sorted(set(orders.values()))
    return {key: places.index(order) for key, order in orders.items()}


def _order(row: Row, direction: int) -> tuple[bool, float] | None:
    """The runs that survive may be the lucky ones, so a row with diverged runs is behind others."""
    (entry,), has_diverged = row.entries, any(result.diverged for result in row.cells)
    if any(result.cell.is_upper_bound for result in row.cells):
        return None
    if entry.by_seed:
        return not has_diverged, round(direction * entry.mean, 12)
    return (False, -inf) if has_diverged else None
