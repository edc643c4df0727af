"""The pruners that `search.pruner` can name: where they compare trials, and which they keep.

Optuna's pruners judge one trial at a time, against those that came before it. Here the trials of a
round reach a rung together, so they are ranked together, as in successive halving.
"""

import math
from collections.abc import Mapping, Sequence

from study.core.settings import Settings, TrainingSettings

PRUNERS: Mapping[str, int] = {"none": 1, "median": 2, "halving": 3}
"""A pruner with the factor k keeps the best 1/k of the trials at checkpoints 1, k, k² and so on."""


def rungs(pruner: str, settings: Settings) -> dict[int, int]:
    """The step of each checkpoint at which a trial pauses to be compared, by its number.

    The rungs end where stopping would save less than a third of the trial's steps.
    """
    factor = PRUNERS[pruner]
    if factor == 1 or not isinstance(settings, TrainingSettings):
        return {}
    steps = settings.checkpoint_steps()
    numbers = (factor**power for power in range(10))
    return {number: steps[number - 1] for number in numbers if 3 * number <= 2 * len(steps)}


def lowest_kept(pruner: str, scores: Sequence[float]) -> float:
    """The score that a trial needs to train on, given the scores of all trials at that rung."""
    kept = math.ceil(len(scores) / PRUNERS[pruner])
    return sorted(scores)[-kept] if scores else -math.inf
