"""Finds from a sweep of n_s how many latents must change with the domain. It needs no label."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

TOLERANCE = 0.1
"""z_c counts as free of the domain up to this share of the way from chance to certainty."""
LEAST_SEEDS = 3


class Probed(NamedTuple):
    """The balanced accuracies with which one run's domain is told from its two blocks."""

    from_content: float
    from_style: float
    chance: float

    def tells(self, accuracy: float) -> bool:
        """Whether this accuracy is clearly above chance."""
        return accuracy - self.chance > TOLERANCE * (1 - self.chance)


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
    """Each seed chooses the smallest n_s at which z_s tells the domain, and z_c does not.

    A larger n_s also frees z_c of the domain, but takes content away from it.
    """
    votes = Counter(
        min(
            (
                n
                for n, run in runs.items()
                if run.tells(run.from_style) and not run.tells(run.from_content)
            ),
            default=None,
        )
        for runs in by_seed.values()
    )
    blind = sum(
        not any(run.tells(max(run.from_content, run.from_style)) for run in runs.values())
        for runs in by_seed.values()
    )
    ((n_s, count),), seeds = votes.most_common(1), len(by_seed)
    is_sure = seeds >= LEAST_SEEDS and 3 * count >= 2 * seeds
    return Recommendation(n_s if is_sure else None, votes, 2 * blind > seeds)
