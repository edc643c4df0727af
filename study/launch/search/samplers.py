"""Suggests the trials of one round with Optuna, as a pure function of the earlier trials."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import optuna
from optuna import distributions, samplers
from optuna.trial import FrozenTrial, TrialState

from study.core.errors import InputError
from study.core.records import SearchSettings, Status, Trial
from study.core.seeds import derive
from study.core.trials import RANDOM_TRIALS
from study.planning.configurations import Configuration
from study.planning.spaces import Space
from study.planning.study_file.ranges import DependentRange, Range

_MOST_REPEATS = 200
"""After this many suggestions in a row that are not new, the search space counts as used up."""

optuna.logging.set_verbosity(optuna.logging.ERROR)
warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)


@dataclass
class Observation:
    """What a search has learned about one trial.

    Attributes:
        objective: The trial's score, if it has finished.
        at_rungs: Its score at each rung that it has reached, by checkpoint number.
    """

    trial: Trial
    status: Status = Status.MISSING
    objective: float | None = None
    at_rungs: dict[int, float] = field(default_factory=dict)


def suggest(
    space: Space, settings: SearchSettings, earlier: Sequence[Observation], count: int
) -> list[Trial]:
    """Returns `count` new trials that the method accepts, or fewer if the space has no more."""
    parameters = {
        _parameter(space, name, ancestors): _distribution(tuned)
        for name in space.ranges
        for ancestors, tuned in space.cases(name)
    }
    study = optuna.create_study(direction="maximize", sampler=samplers.RandomSampler(0))
    usable = [seen for seen in earlier if seen.status != Status.FAILED]
    name = settings.sampler
    if name == "tpe":
        study.add_trials(_as_optuna_trial(space, seen) for seen in usable)
        name = "tpe" if len(usable) >= RANDOM_TRIALS else "random"
    elif name == "qmc" and earlier:
        # Optuna draws a study's first trial at random, and starts the sequence with the second.
        study.ask(parameters)

    known, trials = {seen.trial.config_id for seen in earlier}, []
    for number in range(len(earlier), len(earlier) + count):
        for attempt in range(_MOST_REPEATS + number):
            # A sampler that keeps giving known configurations hands over to a random one.
            used = name if attempt < (number + 10 if name == "qmc" else 5) else "random"
            study.sampler = _sampler(used, settings.seed, number, attempt)
            asked = study.ask(parameters)
            values = _values(space, asked.params)
            if (config_id := _config_id(space, values)) and config_id not in known:
                known.add(config_id)
                trials.append(Trial(values=values, config_id=config_id, sampler=used))
                break
            study.tell(asked, state=TrialState.FAIL)
        else:
            break
    return trials


def _sampler(name: str, search_seed: int, number: int, attempt: int) -> samplers.BaseSampler:
    """The sampler for one attempt at trial `number`. A restart neither repeats nor shifts it."""
    seed = derive(search_seed, f"trial {number}", attempt)
    if name == "tpe":
        # The constant liar keeps the trials of one round apart. Groups model dependent ranges.
        return samplers.TPESampler(
            n_startup_trials=0, multivariate=True, group=True, constant_liar=True, seed=seed
        )
    if name == "qmc":
        return samplers.QMCSampler(
            scramble=True,
            seed=derive(search_seed, "sequence"),
            independent_sampler=samplers.RandomSampler(seed),
            warn_independent_sampling=False,
        )
    return samplers.RandomSampler(seed)


def _config_id(space: Space, values: Mapping[str, Any]) -> str:
    """The id of the configuration with these values, or "" if the method does not accept them."""
    try:
        configuration = space.configure(values)
    except InputError:
        return ""
    return configuration.id if isinstance(configuration, Configuration) else ""


def _parameter(space: Space, name: str, values: Mapping[str, Any]) -> str:
    """Optuna's name for a setting. Each case of a dependent range is a parameter of its own."""
    tuned = space.ranges[name]
    return f"{name} if {values[tuned.parent]}" if isinstance(tuned, DependentRange) else name


def _distribution(tuned: Range) -> distributions.BaseDistribution:
    """Optuna's form of a range. Choices are numbered, since Optuna takes no lists or mappings."""
    if tuned.kind == "choice":
        return distributions.CategoricalDistribution(range(len(tuned.values)))
    low, high = tuned.values
    if tuned.kind == "int":
        return distributions.IntDistribution(low, high)
    return distributions.FloatDistribution(low, high, log=tuned.kind == "log_uniform")


def _values(space: Space, params: Mapping[str, Any]) -> dict[str, Any]:
    """The tuned settings for Optuna's parameters.

    A real number is rounded to four digits, so that a person can copy it and get the same run.
    """
    values: dict[str, Any] = {}
    for name, tuned in space.ranges.items():
        if active := tuned.under(values):
            param = params[_parameter(space, name, values)]
            if active.kind.endswith("uniform"):
                param = min(max(float(f"{param:.4g}"), active.values[0]), active.values[1])
            values[name] = active.values[param] if active.kind == "choice" else param
    return values


def _as_optuna_trial(space: Space, seen: Observation) -> FrozenTrial:
    """A trial that has ended. One that diverged is pruned without a score, and so ranks last."""
    values, params, ranges = seen.trial.values, {}, {}
    for name, tuned in space.ranges.items():
        if active := tuned.under(values):
            parameter, value = _parameter(space, name, values), values[name]
            params[parameter] = active.values.index(value) if active.kind == "choice" else value
            ranges[parameter] = _distribution(active)
    return optuna.trial.create_trial(
        state=TrialState.PRUNED if seen.objective is None else TrialState.COMPLETE,
        params=params,
        distributions=ranges,
        value=seen.objective,
        intermediate_values={} if seen.status == Status.DIVERGED else seen.at_rungs,
    )
