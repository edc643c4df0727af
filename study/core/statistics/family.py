"""A family of comparisons: every pair of rows within each column of a table of samples."""

import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import fmean

from study.core.statistics.intervals import (
    LEAST_SEEDS,
    Comparison,
    Judge,
    Uncertainty,
    Verdict,
)
from study.core.statistics.pooling import PairVariance, Position, VariancePool

_PAIRS_PER_ROW = 20
"""In a long column, the pooled variance is estimated from about this many pairs for each row."""
_ROUNDING = 1e-12


@dataclass(frozen=True, eq=False)
class Sample:
    """The scores of one row in one column. Only samples of the same column are compared.

    Attributes:
        values: The score of each finished run, by seed.
        diverged: The seeds whose runs diverged.
        runs: Identifies the runs. Two samples with the same non-empty value are the same.
        averaged: The number of other columns that this sample is the mean of, or 1.
        looks: If its seeds are added in rounds, the number of seeds after each round.
        is_upper_bound: Whether it is only there for reference, and so does not lead.
    """

    row: Hashable
    column: Hashable
    values: Mapping[int, float]
    diverged: frozenset[int] = frozenset()
    runs: tuple[str, ...] = ()
    averaged: int = 1
    looks: Sequence[int] = ()
    is_upper_bound: bool = False

    @property
    def mean(self) -> float:
        return fmean(self.values.values())


@dataclass(frozen=True)
class _Difference:
    """The mean and the variance of a difference, as though it were measured once per seed."""

    mean: float
    variance: float
    seeds: int
    paired: bool
    diverged: tuple[bool, bool]


class Family:
    """Compares samples so that, with 95% confidence, all intervals of the family hold at once.

    The family has every pair within a column. So its intervals hold also for a pair that is chosen
    after seeing the scores, such as the best row and another.
    """

    def __init__(
        self,
        samples: Sequence[Sample],
        direction: int,
        margin: float,
        size: int | None = None,
        span: float = math.inf,
    ) -> None:
        """Pools the variances of the samples' differences.

        Args:
            direction: 1 if a higher score is better, and -1 if a lower one is.
            margin: The largest difference that counts as equivalent.
            size: The number of comparisons to correct for, if it is not that of the pairs.
            span: The largest difference that the score can have.
        """
        self.direction, self.margin, self.span = direction, margin, span
        self.rounds = max((len(sample.looks) for sample in samples), default=0)
        self.columns: dict[Hashable, list[Sample]] = defaultdict(list)
        for sample in samples:
            if sample.values:
                self.columns[sample.column].append(sample)
        self.size = size or sum(math.comb(len(column), 2) for column in self.columns.values())
        self._positions: dict[Sample, Position] = {}
        variances: dict[bool, list[PairVariance]] = {True: [], False: []}
        for first, second in self._pairs_to_pool():
            difference = self._difference(first, second)
            if difference.variance and difference.seeds > 1:
                cells = self._positions[first], self._positions[second]
                pair = PairVariance(*cells, difference.variance, difference.seeds - 1)
                variances[difference.paired].append(pair)
        # Pairing removes what the seeds have in common, so unpaired differences vary more.
        self._pools = {paired: VariancePool(pairs) for paired, pairs in variances.items()}
        self._comparisons: dict[tuple[Sample, Sample], Comparison] = {}

    def compare(self, first: Sample, second: Sample) -> Comparison:
        """The first sample minus the second, with its interval and its verdict."""
        if (first, second) not in self._comparisons:
            self._comparisons[first, second] = self._compare(first, second)
        return self._comparisons[first, second]

    def leader(self, samples: Sequence[Sample]) -> Sample:
        """The sample with the best mean. One with diverged runs leads only if all have some."""
        samples = [sample for sample in samples if not sample.is_upper_bound] or samples
        ranked = sorted(samples, key=lambda s: (bool(s.diverged), -self.direction * s.mean))
        # A mean over more seeds can lead and yet be worse on the seeds that both samples have.
        unbeaten = (
            sample
            for sample in ranked
            if all(self.compare(other, sample).verdict != Verdict.BETTER for other in ranked)
        )
        return next(unbeaten, ranked[0])

    def _compare(self, first: Sample, second: Sample) -> Comparison:
        if not first.values or not second.values:
            return Comparison(None, reason="no result")
        difference = self._difference(first, second)
        mean, seeds = difference.mean, difference.seeds
        result = Comparison(mean, seeds, difference.paired)
        if first.runs and first.runs == second.runs:
            return replace(
                result, interval=(0.0, 0.0), verdict=Verdict.EQUIVALENT, reason="the same runs"
            )
        judge = Judge(self.direction, self.margin, difference.diverged, self.span)
        uncertainty = self._uncertainty(first, second, difference)
        if seeds < LEAST_SEEDS:
            needed = judge.seeds_needed(mean, uncertainty, seeds) if uncertainty.variance else None
            return replace(result, seeds_needed=needed, reason="too few seeds")
        if not difference.variance:
            return replace(result, reason="seeds do not vary")
        interval = judge.interval(mean, uncertainty.half_width(seeds))
        verdict = judge.verdict(interval)
        needed = judge.seeds_needed(mean, uncertainty, seeds) if verdict == Verdict.OPEN else None
        result = replace(result, among=self._among(first, second), seeds_needed=needed)
        is_pooled = uncertainty.is_pooled(seeds)
        return replace(result, interval=interval, verdict=verdict, is_pooled=is_pooled)

    def _among(self, first: Sample, second: Sample) -> tuple[int, str]:
        """The number of comparisons that hold together with this one, and what they are."""
        return max(1, self.size), ""

    def _uncertainty(self, first: Sample, second: Sample, difference: _Difference) -> Uncertainty:
        pooled = self._pools[difference.paired].estimate(
            self._positions[first], self._positions[second]
        )
        variance = difference.variance if difference.seeds > 1 else pooled.variance
        looks = max(1, len({*first.looks, *second.looks}))
        return Uncertainty(variance, pooled, self._among(first, second)[0], looks)

    def _difference(self, first: Sample, second: Sample) -> _Difference:
        """Pairs the samples by seed, unless they were trained on different seeds."""
        limit = self._last_look(first, second)
        a, b = ({s: v for s, v in x.values.items() if s < limit} for x in (first, second))
        if not a or not b:
            a, b = dict(first.values), dict(second.values)
        diverged = bool(first.diverged), bool(second.diverged)
        shared = [seed for seed in a if seed in b]
        seeds = min(len(a), len(b))
        if len(shared) < min(seeds, LEAST_SEEDS):
            variance = seeds * sum(_variance(x.values()) / len(x) for x in (a, b))
            mean = fmean(a.values()) - fmean(b.values())
            return _Difference(mean, variance, seeds, False, diverged)
        differences = [a[seed] - b[seed] for seed in shared]
        # A score that moves in steps, as accuracy does, can give the same difference for every
        # seed by chance. The variance is then taken as though one more seed differed by one step.
        variance = _variance(differences) or _smallest_step(a, b) ** 2 / (len(shared) + 1)
        return _Difference(fmean(differences), variance, len(shared), True, diverged)

    def _last_look(self, first: Sample, second: Sample) -> float:
        """The seeds of the last round that both samples completed. Later seeds are not used yet."""
        completed = (
            look
            for look in sorted({*first.looks, *second.looks}, reverse=True)
            if all(s in x.values or s in x.diverged for x in (first, second) for s in range(look))
        )
        return next(completed, math.inf)

    def _pairs_to_pool(self) -> Iterator[tuple[Sample, Sample]]:
        """Samples of the same runs take part only once, and share a position."""
        for column in self.columns.values():
            distinct: dict[Hashable, Sample] = {}
            for sample in column:
                first = distinct.setdefault(sample.runs or sample, sample)
                self._positions[sample] = Position(first.row, first.column, first.averaged)
            stride = 1 + len(distinct) // (2 * _PAIRS_PER_ROW)
            # Every `stride`th of all pairs, without going through the others.
            samples, skipped = list(distinct.values()), 0
            for row, first in enumerate(samples, 1):
                yield from ((first, second) for second in samples[row + skipped :: stride])
                skipped = (row + skipped - len(samples)) % stride


def _variance(values: Collection[float]) -> float:
    """The sample variance. It is 0 for a single value, and for values equal but for rounding."""
    if max(values) - min(values) <= _ROUNDING:
        return 0.0
    mean = fmean(values)
    return math.fsum((value - mean) ** 2 for value in values) / (len(values) - 1)


def _smallest_step(*samples: Mapping[int, float]) -> float:
    """The smallest gap between two different values of one sample, or 0 if there is none."""
    gaps = (b - a for sample in samples for a, b in pairwise(sorted(sample.values())))
    return min((gap for gap in gaps if gap > _ROUNDING), default=0.0)
