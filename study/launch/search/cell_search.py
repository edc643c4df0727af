"""One cell's search, through Optuna's ask and tell. Each start rebuilds it from the records."""

import math
import statistics
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field

import optuna
from optuna.trial import TrialState

from study.core.errors import InputError
from study.core.records import Manifest, Search, Status, Trial
from study.core.selection import objective, selected
from study.core.trials import selected_metrics, trial_objective, trial_status
from study.launch.run_states import RunStates
from study.launch.search import pruners, samplers
from study.launch.stack_queue import TrainingRequest
from study.planning.configurations import Configuration, PlannedRun
from study.planning.spaces import Space

_MOST_REPEATS = 200
"""After this many suggestions in a row that are not new, the search space counts as used up."""

optuna.logging.set_verbosity(optuna.logging.ERROR)
warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)


@dataclass
class _OpenTrial:
    """A trial whose result Optuna has not been told.

    Attributes:
        rungs: The steps at which the pruner has yet to compare it, by checkpoint number.
    """

    trial: Trial
    optuna_trial: optuna.Trial
    runs: list[PlannedRun]
    rungs: dict[int, int]


@dataclass
class Decisions:
    """The runs to train next, and the paused runs to prune."""

    train: list[TrainingRequest] = field(default_factory=list)
    prune: list[PlannedRun] = field(default_factory=list)


class CellSearch:
    """Suggests trials for one tuned cell. A trial trains one configuration on all the seeds."""

    def __init__(self, space: Space, manifest: Manifest, states: RunStates) -> None:
        assert manifest.search
        self.space = space
        self._settings, self._rule, self._seeds = manifest.search, manifest.select, manifest.seeds
        self._states = states
        self._distributions = {
            name: samplers.distribution_of(tuned) for name, tuned in space.ranges.items()
        }
        pruner = pruners.PRUNERS[self._settings.pruner].make()
        self.study = optuna.create_study(direction="maximize", pruner=pruner)
        self._trials = list(manifest.searches.get(space.id, Search()).trials)
        self._open: list[_OpenTrial] = []
        self.trials_left = manifest.trials_left(space.id)
        for trial in self._trials[: self._settings.trials]:
            values = trial.values.items()
            self.study.enqueue_trial(
                {name: samplers.param_of(space.ranges[name], value) for name, value in values}
            )
            self._open_trial(trial, self.study.ask(self._distributions))

    @property
    def trials_in_progress(self) -> int:
        return len(self._open)

    def record(self, winner: str = "") -> Search:
        """The search as the manifest stores it."""
        closed = not self.trials_left and not self._open
        return Search(trials=self._trials, closed=closed, winner=winner)

    def runs_of(self, trial: Trial, seeds: Iterable[int]) -> list[PlannedRun]:
        """The runs that train a trial's configuration on these seeds."""
        configuration = self.space.configure(trial.values)
        assert isinstance(configuration, Configuration)
        return configuration.runs(seeds, self.space.label, self.space.axes | trial.values)

    def suggest(self, most: int, slots: int) -> None:
        """Opens up to `most` new trials, for one of the `slots` that this search may use."""
        for _ in range(min(self.trials_left, most, samplers.trials_at_once(self._settings, slots))):
            if not self._suggest_one():
                self.trials_left = 0
                return
            self.trials_left -= 1

    def review(self) -> Decisions:
        """Decides on each trial whose runs have all ended or paused, and tells Optuna."""
        decisions, states = Decisions(), self._states
        idle = [t for t in self._open if not any(r.run.id in states.active for r in t.runs)]
        # The best goes first, so that trials which reach a rung together are compared with it.
        for trial in sorted(idle, key=self._rung_priority, reverse=True):
            paused = [planned for planned in trial.runs if planned.run.id not in states.results]
            state = self._optuna_state(trial)
            if state is None:
                until = min(trial.rungs.values(), default=math.inf)
                decisions.train += [TrainingRequest(planned, until) for planned in paused]
                continue
            value = self._objective(trial.trial) if state == TrialState.COMPLETE else None
            self.study.tell(trial.optuna_trial, value, state)
            self._open.remove(trial)
            # A failed trial is tried again at the next start, so its other runs stay paused.
            if state != TrialState.FAIL:
                decisions.prune += [run for run in paused if run.run.id in states.curves]
        return decisions

    def _optuna_state(self, trial: _OpenTrial) -> TrialState | None:
        """How the trial has ended, or None if it is to train on."""
        status = trial_status(self._states.results, trial.trial, self._seeds)
        if status == Status.FAILED:
            return TrialState.FAIL
        if status == Status.DIVERGED:
            # TPE ranks a pruned trial last and keeps away from it, but ignores a failed one.
            return TrialState.PRUNED
        should_prune = False
        while trial.rungs and (value := self._value_at_next_rung(trial)) is not None:
            checkpoint = min(trial.rungs)
            del trial.rungs[checkpoint]
            trial.optuna_trial.report(value, checkpoint)
            should_prune = trial.optuna_trial.should_prune()
        if status == Status.FINISHED:
            return TrialState.COMPLETE
        return TrialState.PRUNED if should_prune or status == Status.PRUNED else None

    def _rung_priority(self, trial: _OpenTrial) -> float:
        value = self._value_at_next_rung(trial) if trial.rungs else None
        return -math.inf if value is None else value

    def _value_at_next_rung(self, trial: _OpenTrial) -> float | None:
        """The mean objective over the seeds at the next rung, if they have all reached it."""
        step, values = min(trial.rungs.values()), []
        for run_id in (planned.run.id for planned in trial.runs):
            if curve := self._states.curves.get(run_id):
                metrics = next(iter(curve.values()))
            elif run_id in self._states.results:
                metrics = selected(self._states.results[run_id].selected, self._rule)
            else:
                return None
            rule = objective(self._rule, metrics)
            value = self._states.curve(run_id, rule.metric(metrics) or "step").get(step)
            if value is None:
                return None
            values.append(rule.sign * value)
        return statistics.fmean(values)

    def _objective(self, trial: Trial) -> float:
        by_seed = selected_metrics(self._states.results, trial, self._seeds, self._rule)
        return trial_objective(by_seed, self._rule)

    def _suggest_one(self) -> bool:
        """Opens a trial that is new and that the method accepts. Returns False if there is none."""
        known, number = {trial.config_id for trial in self._trials}, len(self._trials)
        for attempt in range(_MOST_REPEATS + number):
            self.study.sampler = samplers.make_sampler(self._settings, number, attempt)
            optuna_trial = self.study.ask(self._distributions)
            values = {
                name: samplers.value_of(self.space.ranges[name], param)
                for name, param in optuna_trial.params.items()
            }
            try:
                configuration = self.space.configure(values)
            except InputError:
                configuration = None
            if isinstance(configuration, Configuration) and configuration.id not in known:
                self._trials.append(Trial(values=values, config_id=configuration.id))
                self._open_trial(self._trials[-1], optuna_trial)
                return True
            self.study.tell(optuna_trial, state=TrialState.FAIL)
        return False

    def _open_trial(self, trial: Trial, optuna_trial: optuna.Trial) -> None:
        runs = self.runs_of(trial, self._seeds)
        rungs = pruners.rungs(self._settings.pruner, runs[0].run.method.settings)
        self._open.append(_OpenTrial(trial, optuna_trial, runs, rungs))
