"""The pruners that `search.pruner` can name, and the checkpoints at which they compare trials."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from optuna import pruners

from study.core.settings import Settings, TrainingSettings


@dataclass(frozen=True)
class Pruner:
    """An Optuna pruner, which compares trials at checkpoints 1, `spacing`, `spacing`² and so on."""

    make: Callable[[], pruners.BasePruner]
    spacing: int | None


PRUNERS: Mapping[str, Pruner] = {
    "none": Pruner(pruners.NopPruner, None),
    "median": Pruner(lambda: pruners.MedianPruner(n_startup_trials=2), 2),
    "halving": Pruner(lambda: pruners.SuccessiveHalvingPruner(1, reduction_factor=3), 3),
}


def rungs(pruner: str, settings: Settings) -> dict[int, int]:
    """The step of each checkpoint at which a trial pauses to be compared, by its number.

    The rungs end where stopping would save less than a third of the trial's steps.
    """
    spacing = PRUNERS[pruner].spacing
    if spacing is None or not isinstance(settings, TrainingSettings):
        return {}
    steps = settings.checkpoint_steps()
    numbers = (spacing**power for power in range(10))
    return {number: steps[number - 1] for number in numbers if 3 * number <= 2 * len(steps)}
