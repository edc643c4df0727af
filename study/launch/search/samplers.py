"""The samplers that `search.sampler` can name, and the Optuna distribution of each range."""

import math
from typing import Any

from optuna import distributions, samplers

from study.core.records import SearchSettings
from study.core.seeds import derive
from study.planning.study_file.ranges import Range

_TPE_STARTUP_TRIALS = 8


def make_sampler(settings: SearchSettings, number: int, attempt: int) -> samplers.BaseSampler:
    """The sampler for one attempt at suggesting trial `number`.

    Its seed depends on both, so a restart of the study neither repeats nor shifts suggestions.
    After several attempts that gave known configurations, it is a random sampler.
    """
    seed = derive(settings.seed, f"trial {number}", attempt)
    random = samplers.RandomSampler(seed)
    if settings.sampler == "qmc" and attempt < number + 10:
        return samplers.QMCSampler(
            scramble=True,
            seed=derive(settings.seed, "sequence"),
            independent_sampler=random,
            warn_independent_sampling=False,
        )
    if settings.sampler == "tpe" and attempt < 5:
        return samplers.TPESampler(
            n_startup_trials=_TPE_STARTUP_TRIALS, multivariate=True, constant_liar=True, seed=seed
        )
    return random


def trials_at_once(settings: SearchSettings, slots: int) -> int:
    """The most trials for one of `slots` stacks. TPE gets few, as it learns from ended trials."""
    in_progress = settings.trials / 4 if settings.sampler == "tpe" else settings.trials
    return math.ceil(in_progress / slots)


def distribution_of(tuned: Range) -> distributions.BaseDistribution:
    """Optuna's form of a range. Choices are numbered, since Optuna takes no lists or mappings."""
    if tuned.kind == "choice":
        return distributions.CategoricalDistribution(range(len(tuned.values)))
    low, high = tuned.values
    if tuned.kind == "int":
        return distributions.IntDistribution(low, high)
    return distributions.FloatDistribution(low, high, log=tuned.kind == "log_uniform")


def value_of(tuned: Range, param: Any) -> Any:
    """The setting for an Optuna parameter.

    A real number is rounded to four digits, so that a person can copy it and get the same run.
    """
    if tuned.kind.endswith("uniform"):
        return min(max(float(f"{param:.4g}"), tuned.values[0]), tuned.values[1])
    return tuned.values[param] if tuned.kind == "choice" else param


def param_of(tuned: Range, value: Any) -> Any:
    """The Optuna parameter for a setting: the inverse of `value_of`."""
    return tuned.values.index(value) if tuned.kind == "choice" else value
