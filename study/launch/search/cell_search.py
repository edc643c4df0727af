"""One cell's search, through Optuna's ask and tell. Each start rebuilds it from the records."""

import math
import statistics
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import optuna
from optuna import distributions, pruners, samplers
from optuna.trial import TrialState

from study.core.errors import InputError
from study.core.records import Search, SearchSettings, Status, Trial
from study.core.seeds import derive
from study.core.selection import merit, objective, selected
from study.core.settings import TrainingSettings
from study.launch.run_states import Board
from study.planning.configurations import Configuration, PlannedRun
from study.planning.spaces import Space
from study.planning.study_file.ranges import Range

_TRIES = 200
"""Suggestions in a row that may be repeats before the space counts as used up."""
_STARTUP = 8
_SPACING = {"median": 2, "halving": 3}

optuna.logging.set_verbosity(optuna.logging.ERROR)
warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)


@dataclass
class _Open:
    """`rungs` holds the steps at which the pruner has yet to judge the trial, by checkpoint."""

    trial: optuna.Trial
    runs: list[PlannedRun]
    rungs: dict[int, int]


@dataclass
class Decisions:
    """Runs to train, each up to a step, and paused runs to end."""

    train: list[tuple[PlannedRun, float]] = field(default_factory=list)
    prune: list[PlannedRun] = field(default_factory=list)


class CellSearch:
    def __init__(
        self,
        space: Space,
        settings: SearchSettings,
        select: str,
        seeds: Sequence[int],
        earlier: Search,
        board: Board,
    ) -> None:
        self.space = space
        self._settings = settings
        self._select = select
        self._seeds = seeds
        self._board = board
        self._distributions = {name: _distribution(each) for name, each in space.ranges.items()}
        self.study = optuna.create_study(direction="maximize", pruner=_pruner(settings.pruner))
        self._trials = list(earlier.trials)
        self._configurations: dict[int, tuple[Configuration, dict[str, Any]]] = {}
        self._open: list[_Open] = []
        self._exhausted = False
        for trial in earlier.trials[: settings.trials]:
            params = {name: _param(space.ranges[name], each) for name, each in trial.values.items()}
            self.study.enqueue_trial(params)
            found = space.configure(trial.values)
            assert isinstance(found, Configuration)
            self._add(self.study.ask(self._distributions), found, trial.values)

    @property
    def left(self) -> int:
        """The trials that are yet to be asked for."""
        return 0 if self._exhausted else max(0, self._settings.trials - len(self._trials))

    @property
    def in_flight(self) -> int:
        return len(self._open)

    def record(self) -> Search:
        winner = self.winner()
        closed = not self.left and not self._open
        return Search(trials=self._trials, closed=closed, winner=winner[0].id if winner else "")

    def winner(self) -> tuple[Configuration, dict[str, Any]] | None:
        if self.left or self._open or not self.study.get_trials(False, [TrialState.COMPLETE]):
            return None
        return self._configurations[self.study.best_trial.number]

    def ask(self, most: int, slots: int) -> None:
        """Opens up to `most` trials. TPE gets few at a time, as it learns only from ended ones."""
        total = self._settings.trials
        share = total / 4 if self._settings.sampler == "tpe" else total
        for _ in range(min(self.left, most, math.ceil(share / slots))):
            if not self._ask_one():
                self._exhausted = True
                return

    def review(self) -> Decisions:
        """Tells Optuna of each trial whose runs have all ended or paused."""
        decisions = Decisions()
        idle = [t for t in self._open if not any(r.run.id in self._board.active for r in t.runs)]
        # Best first, so that of the trials that arrive together the others are judged against it.
        for each in sorted(idle, key=self._standing, reverse=True):
            paused = [run for run in each.runs if run.run.id not in self._board.ended]
            state = self._state(each)
            if state is None:
                until = min(each.rungs.values(), default=math.inf)
                decisions.train += [(run, until) for run in paused]
                continue
            value = self._value(each) if state == TrialState.COMPLETE else None
            self.study.tell(each.trial, value, state)
            self._open.remove(each)
            decisions.prune += [run for run in paused if run.run.id in self._board.curves]
        return decisions

    def _state(self, each: _Open) -> TrialState | None:
        """None while the trial is to train on."""
        states = {self._board.status(run.run.id) for run in each.runs}
        if Status.FAILED in states:
            return TrialState.FAIL
        if Status.DIVERGED in states:
            # TPE ranks a pruned trial last and keeps away from it, but never sees a failed one.
            return TrialState.PRUNED
        stop = False
        while each.rungs and (value := self._at_rung(each)) is not None:
            checkpoint = min(each.rungs)
            del each.rungs[checkpoint]
            each.trial.report(value, checkpoint)
            stop = each.trial.should_prune()
        if states == {Status.FINISHED}:
            return TrialState.COMPLETE
        return TrialState.PRUNED if stop or Status.PRUNED in states else None

    def _standing(self, each: _Open) -> float:
        value = self._at_rung(each) if each.rungs else None
        return -math.inf if value is None else value

    def _at_rung(self, each: _Open) -> float | None:
        """The mean merit over all seeds at the next rung, if they have all reached it."""
        step, values = min(each.rungs.values()), []
        for run_id in (run.run.id for run in each.runs):
            if curve := self._board.curves.get(run_id):
                metrics = next(iter(curve.values()))
            elif run_id in self._board.ended:
                metrics = selected(self._board.ended[run_id][1], self._select)
            else:
                return None
            rule = objective(self._select, metrics)
            value = self._board.curve(run_id, rule.metric(metrics) or "step").get(step)
            if value is None:
                return None
            values.append(rule.sign * value)
        return statistics.fmean(values)

    def _value(self, each: _Open) -> float:
        picks = (selected(self._board.ended[run.run.id][1], self._select) for run in each.runs)
        return statistics.fmean(merit(self._select, metrics) for metrics in picks)

    def _ask_one(self) -> bool:
        """A suggestion that repeats a configuration, or that the method refuses, is not counted."""
        known, number = {trial.config_id for trial in self._trials}, len(self._trials)
        for attempt in range(_TRIES + number):
            self.study.sampler = self._sampler(number, attempt)
            trial = self.study.ask(self._distributions)
            values = {name: _value(self.space.ranges[name], p) for name, p in trial.params.items()}
            try:
                found = self.space.configure(values)
            except InputError:
                found = None
            if isinstance(found, Configuration) and found.id not in known:
                self._trials.append(Trial(values=values, config_id=found.id))
                self._add(trial, found, values)
                return True
            self.study.tell(trial, state=TrialState.FAIL)
        return False

    def _sampler(self, number: int, attempt: int) -> samplers.BaseSampler:
        """Seeded by the trial's number, so a restart neither repeats nor shifts suggestions."""
        seed = derive(self._settings.seed, f"trial {number}", attempt)
        random = samplers.RandomSampler(seed)
        if self._settings.sampler == "qmc" and attempt < number + 10:
            return samplers.QMCSampler(
                scramble=True,
                seed=derive(self._settings.seed, "sequence"),
                independent_sampler=random,
                warn_independent_sampling=False,
            )
        if self._settings.sampler == "tpe" and attempt < 5:
            return samplers.TPESampler(
                n_startup_trials=_STARTUP, multivariate=True, constant_liar=True, seed=seed
            )
        return random

    def _add(self, trial: optuna.Trial, found: Configuration, values: dict[str, Any]) -> None:
        self._configurations[trial.number] = (found, values)
        runs = found.runs(self._seeds, self.space.label, self.space.axes | values)
        self._open.append(_Open(trial, runs, _rungs(found, self._settings.pruner)))


def _rungs(found: Configuration, pruner: str) -> dict[int, int]:
    """Checkpoints 1, 2, 4... or 1, 3, 9..., while a stop would still save a third of the steps."""
    settings = found.component.settings
    if pruner == "none" or not isinstance(settings, TrainingSettings):
        return {}
    steps = settings.checkpoint_steps()
    counts = (_SPACING[pruner] ** power for power in range(10))
    return {count: steps[count - 1] for count in counts if 3 * count <= 2 * len(steps)}


def _pruner(name: str) -> pruners.BasePruner:
    if name == "median":
        return pruners.MedianPruner(n_startup_trials=2)
    if name == "halving":
        return pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=_SPACING[name])
    return pruners.NopPruner()


def _distribution(each: Range) -> distributions.BaseDistribution:
    """A choice goes by its position, since Optuna takes no list or mapping as one."""
    if each.kind == "choice":
        return distributions.CategoricalDistribution(range(len(each.values)))
    low, high = each.values
    if each.kind == "int":
        return distributions.IntDistribution(low, high)
    return distributions.FloatDistribution(low, high, log=each.kind == "log_uniform")


def _value(each: Range, param: Any) -> Any:
    """Four digits, which a person can copy into a study file and get the same run."""
    if each.kind.endswith("uniform"):
        return min(max(float(f"{param:.4g}"), each.values[0]), each.values[1])
    return each.values[param] if each.kind == "choice" else param


def _param(each: Range, value: Any) -> Any:
    return each.values.index(value) if each.kind == "choice" else value
