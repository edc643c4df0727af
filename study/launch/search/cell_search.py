"""One cell's search, in rounds. Each start replays it from the records.

The trials of a round are suggested together, and all reach a rung before any is judged there. So
no decision depends on the number of slots, or on the order in which stacks end.
"""

import math
import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from study.core.records import Cell, Manifest, Search, Status, Trial, run_id
from study.core.trials import (
    round_ends,
    search_has_ended,
    search_winner,
    selected_metrics,
    status_of,
    trial_objective,
    trial_status,
)
from study.launch.run_states import RunStates
from study.launch.search import pruners, samplers
from study.launch.search.samplers import Observation
from study.launch.stack_queue import TrainingRequest
from study.planning.configurations import Configuration, PlannedRun
from study.planning.spaces import Space


@dataclass
class Decisions:
    """The runs to train next, and the paused runs to prune.

    Attributes:
        await_run: The id of a queued or training run. The search can go on once that has stopped.
    """

    train: list[TrainingRequest] = field(default_factory=list)
    prune: list[PlannedRun] = field(default_factory=list)
    await_run: str = ""


@dataclass
class _OpenTrial:
    """A trial of the present round, with the step of each rung by checkpoint number."""

    seen: Observation
    runs: list[PlannedRun]
    rungs: dict[int, int]


class CellSearch:
    """The search of one tuned cell. A trial trains one configuration on all the seeds.

    Attributes:
        record: The search as the manifest stores it. Each change makes a new object.
    """

    def __init__(self, space: Space, cell: Cell, manifest: Manifest, states: RunStates) -> None:
        assert manifest.search
        self.space, self._cell, self._manifest, self._states = space, cell, manifest, states
        self._settings, self._seeds = manifest.search, manifest.seeds
        self.record = manifest.searches.get(space.id, Search())
        self._rule = manifest.rule_for(cell)
        self._was_closed = self.record.closed
        self._observations: list[Observation] = []

    @property
    def runs_to_come(self) -> int:
        """The most runs that the search may add to those of its present trials."""
        if self.record.closed:
            return 0
        trials = max(0, self._settings.trials - len(self.record.trials))
        return trials * len(self._seeds) + self._settings.final_seeds

    def decisions(self) -> Iterator[Decisions]:
        """Yields the whole search. Carry out each decision before asking for the next."""
        has_ended = search_has_ended(self._manifest, self._cell, self._states.results)
        trials = self._manifest.trials(self._cell)
        if not (has_ended and self._was_closed) or any(map(self._is_partly_pruned, trials)):
            yield from self._rounds()
        closed = self.record.reopened().model_copy(update={"closed": True})
        manifest = self._manifest.model_copy(update={"searches": {self.space.id: closed}})
        winner = search_winner(manifest, self._cell, self._states.results)
        self.record = closed.model_copy(update={"winner": winner.config_id if winner else ""})
        final_runs = self._runs_of(winner, manifest.final_seeds) if winner else []
        yield Decisions(
            train=[
                TrainingRequest(planned)
                for planned in final_runs
                if not status_of(self._states.results, planned.run.id).is_result
                and planned.run.id not in self._states.active
            ]
        )

    def _rounds(self) -> Iterator[Decisions]:
        settings, seen = self._settings, self._observations
        stored = self.record.trials[: settings.trials]
        is_used_up = not self._manifest.trials_left(self.space.id)
        self.record = self.record.reopened()
        # Without a pruner no stored trial depends on another, so they need not wait for each other.
        ends = [*round_ends(settings, self.space.size), len(stored)]
        for end in sorted(end for end in ends if settings.pruner != "none" or end >= len(stored)):
            trials = stored[len(seen) : end]
            if end > len(stored) and not is_used_up:
                trials = samplers.suggest(self.space, settings, seen, end - len(seen))
                is_used_up = len(seen) + len(trials) < end
                self.record = Search(trials=self.record.trials + trials, is_used_up=is_used_up)
            yield from self._round(trials)

    def _round(self, trials: Sequence[Trial]) -> Iterator[Decisions]:
        """Trains the trials from rung to rung, and notes how each has ended."""
        results = self._states.results
        earlier = [seen for seen in self._observations if seen.status != Status.DIVERGED]
        whole_round = alive = [self._open(trial) for trial in trials]
        for rung in sorted({number for trial in alive for number in trial.rungs}):
            yield from self._train(alive, rung)
            compared = [trial for trial in alive if rung in trial.rungs]
            for trial in compared:
                if (score := self._score(trial, trial.rungs[rung])) is not None:
                    trial.seen.at_rungs[rung] = score
            rivals = [*earlier, *(trial.seen for trial in compared)]
            scores = [seen.at_rungs[rung] for seen in rivals if rung in seen.at_rungs]
            needed = pruners.lowest_kept(self._settings.pruner, scores)
            stopped = [trial for trial in compared if self._must_stop(trial, rung, needed)]
            yield Decisions(prune=[run for trial in stopped for run in self._prunable(trial)])
            stopped_ids = {trial.seen.trial.config_id for trial in stopped}
            alive = [trial for trial in alive if trial.seen.trial.config_id not in stopped_ids]
        yield from self._train(alive, None)
        for seen in (trial.seen for trial in whole_round):
            seen.status = trial_status(results, seen.trial, self._seeds)
            if seen.status == Status.FINISHED:
                by_seed = selected_metrics(results, seen.trial, self._seeds, self._rule)
                seen.objective = trial_objective(by_seed, self._rule)
            self._observations.append(seen)

    def _train(self, trials: Sequence[_OpenTrial], rung: int | None) -> Iterator[Decisions]:
        """Brings every run to the rung, or with None to its end, and waits until all are there."""
        while True:
            active = self._states.active
            requests = [
                TrainingRequest(planned, step)
                for trial in trials
                if self._needs_training(trial, rung)
                for step in [trial.rungs.get(rung or 0, math.inf)]
                for planned in trial.runs
                if planned.run.id not in active
                and not self._states.has_reached(planned.run.id, step)
            ]
            run_ids = [planned.run.id for trial in trials for planned in trial.runs]
            if not requests and active.isdisjoint(run_ids):
                return
            yield Decisions(train=requests)
            for awaited in run_ids:
                while awaited in active:
                    yield Decisions(await_run=awaited)

    def _needs_training(self, trial: _OpenTrial, rung: int | None) -> bool:
        """Whether the trial's runs train on. A failed trial is tried again at the next start.

        When one seed diverges, its stack-mates train on to the next rung. They do so after an
        interruption too, so that it changes nothing. For the same reason, a pruned run whose record
        was lost trains again up to the rung at which the trial's other runs were pruned.
        """
        statuses = {status_of(self._states.results, planned.run.id) for planned in trial.runs}
        if Status.DIVERGED in statuses and self._was_closed:
            return False
        if Status.FAILED in statuses or Status.PRUNED not in statuses:
            return Status.FAILED not in statuses
        return Status.MISSING in statuses and all(
            trial.rungs.get(rung or 0) in self._states.scores(planned.run.id, self._rule)
            for planned in trial.runs
            if status_of(self._states.results, planned.run.id) == Status.PRUNED
        )

    def _is_partly_pruned(self, trial: Trial) -> bool:
        ids = (run_id(trial.config_id, seed) for seed in self._seeds)
        statuses = {status_of(self._states.results, run) for run in ids}
        return statuses == {Status.PRUNED, Status.MISSING}

    def _score(self, trial: _OpenTrial, step: int) -> float | None:
        """The mean objective over the seeds at this step, if all of them have reached it."""
        scores = [
            self._states.scores(planned.run.id, self._rule).get(step) for planned in trial.runs
        ]
        known = [score for score in scores if score is not None]
        return statistics.fmean(known) if len(known) == len(scores) else None

    def _must_stop(self, trial: _OpenTrial, rung: int, needed: float) -> bool:
        if self._status(trial) == Status.FINISHED:
            return False
        return rung not in trial.seen.at_rungs or trial.seen.at_rungs[rung] < needed

    def _prunable(self, trial: _OpenTrial) -> list[PlannedRun]:
        """The paused runs of a trial that stops. Those of a failed one wait for the next start."""
        if self._status(trial) == Status.FAILED:
            return []
        return [planned for planned in trial.runs if self._states.is_paused(planned.run.id)]

    def _status(self, trial: _OpenTrial) -> Status:
        return trial_status(self._states.results, trial.seen.trial, self._seeds)

    def _open(self, trial: Trial) -> _OpenTrial:
        runs = self._runs_of(trial, self._seeds)
        rungs = pruners.rungs(self._settings.pruner, runs[0].run.method.settings)
        return _OpenTrial(Observation(trial), runs, rungs)

    def _runs_of(self, trial: Trial, seeds: Iterable[int]) -> list[PlannedRun]:
        configuration = self.space.configure(trial.values)
        assert isinstance(configuration, Configuration)
        return configuration.runs(seeds, self.space.label, self.space.axes | trial.values)
