"""Runs the searches of a study's tuned cells side by side, so that they share slots and stacks."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from study.core.records import Manifest, Search
from study.launch.run_states import RunStates
from study.launch.stack_queue import TrainingRequest
from study.planning.configurations import PlannedRun
from study.planning.spaces import Space

if TYPE_CHECKING:
    from study.launch.search.cell_search import CellSearch, Decisions


class Searches:
    """All the searches of a study. Each is looked at only when the run that it awaits stops."""

    def __init__(self, manifest: Manifest, spaces: Sequence[Space], states: RunStates) -> None:
        self._manifest, self._states = manifest, states
        self._searches: list[CellSearch] = []
        if spaces:
            # A study that tunes nothing is spared the import of Optuna.
            from study.launch.search import cell_search

            cells = {cell.search_id: cell for cell in manifest.cells}
            self._searches = [
                cell_search.CellSearch(space, cells[space.id], manifest, states) for space in spaces
            ]
        self._ready = [(search, search.decisions()) for search in self._searches]
        self._awaiting: dict[str, list[tuple[CellSearch, Iterator[Decisions]]]] = defaultdict(list)
        self._changed: dict[str, Search] = {}

    @property
    def manifest(self) -> Manifest:
        """The study's manifest, with every trial so far. It is a new object after a change."""
        if self._changed:
            searches, self._changed = self._manifest.searches | self._changed, {}
            self._manifest = self._manifest.model_copy(update={"searches": searches})
        return self._manifest

    @property
    def changed_share(self) -> float:
        """The share of the searches that have changed since `manifest` was last read."""
        return len(self._changed) / max(1, len(self._searches))

    @property
    def work_to_come(self) -> float:
        """The most work that the searches may add, in the units of `Cost.work`."""
        return sum(search.runs_to_come * search.space.first.cost.work for search in self._searches)

    def review(
        self, stopped: Iterable[PlannedRun], prune: Callable[[Sequence[PlannedRun]], None]
    ) -> list[TrainingRequest]:
        """Goes on with the searches that awaited these runs, and returns the runs to train next.

        The runs to be pruned are passed to `prune`.
        """
        ready, self._ready, requests = self._ready, [], []
        for planned in stopped:
            ready += self._awaiting.pop(planned.run.id, [])
        for search, steps in ready:
            record = search.record
            for decisions in steps:
                if decisions.prune:
                    prune(decisions.prune)
                for request in decisions.train:
                    self._states.activate(request.planned.run.id)
                requests += decisions.train
                if decisions.await_run:
                    self._awaiting[decisions.await_run].append((search, steps))
                    break
            if search.record is not record:
                self._changed[search.space.id] = search.record
        return requests
