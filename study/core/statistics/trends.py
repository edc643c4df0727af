"""Tests how a score changes along an axis whose values have an order."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from study.core.statistics.family import Family, Sample
from study.core.statistics.intervals import Comparison, Verdict


class Turn(NamedTuple):
    """An inner value of the axis whose score is clearly above both ends, or clearly below both.

    Attributes:
        position: Its position on the axis.
        from_first, from_last: Its score minus that at each end.
    """

    position: int
    from_first: Comparison
    from_last: Comparison


def trend(samples: Sequence[Sample], direction: int, margin: float, span: float) -> Comparison:
    """The change of the score from the first sample to the last, along a straight line.

    This is the linear contrast of a design with repeated measures: each seed gets a least-squares
    line over the samples' positions, and the lines' ends get a paired t interval. With two or three
    samples, the change is exactly the last minus the first.
    """
    first, last = samples[0], samples[-1]
    seeds = [seed for seed in first.values if all(seed in sample.values for sample in samples)]
    if len(samples) > 3 and seeds:
        scores = [[sample.values[seed] for seed in seeds] for sample in samples]
        change, start = np.polyfit(np.linspace(0, 1, len(samples)), scores, 1)
        first, last = (
            replace(sample, values=dict(zip(seeds, fitted.tolist(), strict=True)), runs=())
            for sample, fitted in ((first, start), (last, start + change))
        )
    return Family([first, last], direction, margin, span=span).compare(last, first)


def turn(samples: Sequence[Sample], margin: float, span: float) -> Turn | None:
    """The peak or the dip that a trend cannot show, if there is a clear one.

    The highest and the lowest inner sample are compared with both ends, with Bonferroni's
    correction for all the inner samples and both ends.
    """
    inner = sorted(range(1, len(samples) - 1), key=lambda position: samples[position].mean)
    for positions, verdict in ((inner[-1:], Verdict.BETTER), (inner[:1], Verdict.WORSE)):
        for position in positions:
            own = samples[position]
            sides = [
                Family([own, end], 1, margin, 2 * len(inner), span).compare(own, end)
                for end in (samples[0], samples[-1])
            ]
            if all(side.verdict == verdict for side in sides):
                return Turn(position, *sides)
    return None
