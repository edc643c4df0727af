"""Finds from a sweep of n_s how many latents must change with the domain. It needs no label."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

_CLEAR, _TRACE = 0.1, 0.25
"""Shares of the way from chance to certainty."""
_MORE_ERRORS, _NOISE = 1.25, 0.01
LEAST_SEEDS = 3


class Probed(NamedTuple):
    """The balanced accuracies with which one run's domain is told from its two blocks."""

    from_content: float
    from_style: float
    chance: float

    def tells(self, accuracy: float, share: float = _CLEAR) -> bool:
        """Whether this accuracy is above chance by more than this share of the way to 1."""
        return accuracy - self.chance > share * (1 - self.chance)


class Recommendation(NamedTuple):
    """What the seeds say.

    Attributes:
        n_s: The value that at least two thirds of three or more seeds choose, or None.
        votes: How many seeds choose each value. None stands for those that choose no value.
        is_blind: Whether most seeds cannot tell the domain from either block, at any value.
    """

    n_s: int | None
    votes: Counter[int | None]
    is_blind: bool


def recommend(by_seed: Mapping[int, Mapping[int, Probed]]) -> Recommendation:
    """Each seed chooses the smallest n_s that is enough.

    A larger n_s holds the domain too, but takes content away from z_c.
    """
    votes = Counter(min(_enough(runs), default=None) for runs in by_seed.values())
    blind = sum(
        not any(run.tells(max(run.from_content, run.from_style)) for run in runs.values())
        for runs in by_seed.values()
    )
    ((n_s, count),), seeds = votes.most_common(1), len(by_seed)
    is_sure = seeds >= LEAST_SEEDS and 3 * count >= 2 * seeds
    return Recommendation(n_s if is_sure else None, votes, 2 * blind > seeds)


def _enough(runs: Mapping[int, Probed]) -> Iterator[int]:
    """The values at which z_s tells the domain about as well as at any, and z_c tells little.

    z_c need not be at chance: an imperfect fit leaves a trace in it even at the true n_s.
    """
    fewest_errors = min(1 - run.from_style for run in runs.values())
    for n_s, run in runs.items():
        is_complete = 1 - run.from_style <= _MORE_ERRORS * fewest_errors + _NOISE
        if is_complete and run.tells(run.from_style) and not run.tells(run.from_content, _TRACE):
            yield n_s
