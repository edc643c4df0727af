"""How much each tuned setting mattered in a search."""

import math
from collections.abc import Mapping, Sequence
from typing import Any


def parameter_importances(
    settings: Sequence[Mapping[str, Any]], objectives: Sequence[float]
) -> dict[str, float]:
    """Optuna's fANOVA importances (Hutter et al., 2014) for finished trials. They sum to 1.

    Numbers are replaced by their ranks, so that it makes no difference whether a range was
    logarithmic. A setting that a trial did not tune is NaN there, and ranks below all others. The
    result is empty if the objective never varied.
    """
    import optuna
    from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution

    if len(set(objectives)) < 2:
        return {}
    distributions: dict[str, BaseDistribution] = {}
    params: list[dict[str, int]] = [{} for _ in settings]
    for name in settings[0]:
        values = [-math.inf if _is_nan(trial[name]) else trial[name] for trial in settings]
        is_numeric = all(type(value) in (int, float) for value in values)
        values = values if is_numeric else list(map(repr, values))
        ranks = {value: rank for rank, value in enumerate(sorted(set(values)))}
        distributions[name] = (
            IntDistribution(0, len(ranks) - 1)
            if is_numeric
            else CategoricalDistribution(range(len(ranks)))
        )
        for trial_params, value in zip(params, values, strict=True):
            trial_params[name] = ranks[value]
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study()
    study.add_trials(
        optuna.trial.create_trial(params=trial_params, distributions=distributions, value=value)
        for trial_params, value in zip(params, objectives, strict=True)
    )
    evaluator = optuna.importance.FanovaImportanceEvaluator(n_trees=16, seed=0)
    return optuna.importance.get_param_importances(study, evaluator=evaluator)


def _is_nan(value: Any) -> bool:
    return isinstance(value, float) and math.isnan(value)
