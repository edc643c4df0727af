"""Estimates the variance of one comparison from the comparisons that are like it."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

_MOST_FREEDOM = 20
"""A pooled variance is never trusted more than this, because cells do not vary equally."""
_MOST_BORROWED_FREEDOM = 4
"""How much a column may learn from the other columns."""


class Position(NamedTuple):
    """A cell of the table. `averaged` is the number of other columns that it is the mean of."""

    row: Hashable
    column: Hashable
    averaged: int = 1


class PairVariance(NamedTuple):
    """The variance over seeds of the difference between two cells of one column."""

    first: Position
    second: Position
    variance: float
    freedom: int


@dataclass(frozen=True)
class PooledVariance:
    """What the other comparisons say about the variance of one difference.

    Attributes:
        variance: The usual variance for the column, scaled up if either row is noisy throughout.
        freedom: Its degrees of freedom. They are 0 if there is nothing else to pool with.
        excess: How far the noisier of the two cells exceeds the column's usual variance.
    """

    variance: float = 0.0
    freedom: float = 0.0
    excess: float = 0.0


class VariancePool:
    """Pools variances within each column, with a little help from the other columns."""

    def __init__(self, pairs: Iterable[PairVariance]) -> None:
        by_column, by_cell = defaultdict(list), defaultdict(list)
        for pair in pairs:
            by_column[pair.first.column].append(pair)
            by_cell[pair.first].append(pair)
            by_cell[pair.second].append(pair)
        self._cells = {cell: _mean_variance(cell_pairs) for cell, cell_pairs in by_cell.items()}
        self._columns = {
            column: (_mean_variance(column_pairs), _freedom(column_pairs))
            for column, column_pairs in by_column.items()
        }
        # A column of averages repeats what its own columns say, and so lends nothing.
        lenders = [column for column, pairs in by_column.items() if pairs[0].first.averaged == 1]
        self._overall = _mean_variance([pair for column in lenders for pair in by_column[column]])
        self._overall_freedom = sum(self._columns[column][1] for column in lenders)
        self._is_alone = sum(map(len, by_column.values())) < 2
        ratios = defaultdict(list)
        for cell, variance in self._cells.items():
            if cell.averaged == 1:
                ratios[cell.row].append(variance / self._of_column(cell)[0])
        self._row_ratios = {row: fmean(row_ratios) for row, row_ratios in ratios.items()}

    def estimate(self, first: Position, second: Position) -> PooledVariance:
        """The pooled variance of the difference between two cells of one column."""
        variance, freedom = self._of_column(first)
        ratio = max(1, *(self._row_ratios.get(cell.row, 1) for cell in (first, second)))
        noisiest = max(self._cells.get(cell, 0) for cell in (first, second))
        freedom = 0 if self._is_alone else freedom
        return PooledVariance(ratio * variance, freedom, max(0, noisiest - variance))

    def _of_column(self, cell: Position) -> tuple[float, float]:
        """The variance of the cell's column, and its degrees of freedom.

        A quiet column moves towards the others. A noisy one does not, and gains less from them.
        """
        own, freedom = self._columns.get(cell.column, (0.0, 0))
        overall = self._overall / cell.averaged
        others = self._overall_freedom - (freedom if cell.averaged == 1 else 0)
        borrowed = min(others, _MOST_BORROWED_FREEDOM)
        if own > overall:
            return own, min(_MOST_FREEDOM, freedom + borrowed * (overall / own) ** 2)
        blend = (freedom * own + borrowed * overall) / max(1, freedom + borrowed)
        return blend, min(_MOST_FREEDOM, freedom + borrowed)


def _mean_variance(pairs: list[PairVariance]) -> float:
    """The mean of the variances, weighted by their degrees of freedom."""
    freedom = sum(pair.freedom for pair in pairs)
    return sum(pair.variance * pair.freedom for pair in pairs) / max(1, freedom)


def _freedom(pairs: list[PairVariance]) -> int:
    """As in an analysis of variance with seeds as blocks: (rows − 1)(seeds − 1)."""
    by_cell: dict[Position, int] = defaultdict(int)
    for first, second, _, freedom in pairs:
        for cell in (first, second):
            by_cell[cell] = max(by_cell[cell], freedom)
    return sum(by_cell.values()) - max(by_cell.values())
