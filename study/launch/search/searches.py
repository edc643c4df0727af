"""Shares the slots among the searches of a study's tuned cells, and trains their winners again."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from study.core.records import Manifest
from study.core.trials import search_winner, status_of
from study.launch.run_states import RunStates
from study.launch.stack_queue import TrainingRequest
from study.planning.configurations import PlannedRun
from study.planning.spaces import Space
from study.planning.stacks import Allocation, capacity

if TYPE_CHECKING:
    from study.launch.search.cell_search import CellSearch


class Searches:
    """All the searches of a study.

    Attributes:
        manifest: The study's manifest, with every trial so far. Each change makes a new object.
    """

    def __init__(self, manifest: Manifest, spaces: Sequence[Space], states: RunStates) -> None:
        self.manifest = manifest
        self._states = states
        self._cells = {cell.search_id: cell for cell in manifest.cells}
        self._winners: dict[str, str] = {}
        self.cell_searches: list[CellSearch] = []
        if spaces:
            # A study that tunes nothing is spared the import of Optuna.
            from study.launch.search import cell_search

            self.cell_searches = [cell_search.CellSearch(s, manifest, states) for s in spaces]

    @property
    def can_suggest(self) -> bool:
        """Whether any search has trials left."""
        return any(search.trials_left for search in self.cell_searches)

    def suggest(self, allocation: Allocation) -> None:
        """Starts trials in the search that has the fewest in progress."""
        search = min(
            (search for search in self.cell_searches if search.trials_left),
            key=lambda search: (search.trials_in_progress, -search.trials_left),
        )
        per_stack = capacity(search.space.first.cost, allocation) // len(self.manifest.seeds)
        slots = math.ceil(max(1, allocation.slots) / len(self.cell_searches))
        search.suggest(max(1, per_stack), slots)

    def review(self, prune: Callable[[Sequence[PlannedRun]], None]) -> list[TrainingRequest]:
        """Passes the runs to be pruned to `prune`, and returns the runs to be trained next."""
        requests = []
        for search in self.cell_searches:
            decisions = search.review()
            prune(decisions.prune)
            self._record(search)
            for request in [*decisions.train, *self._train_winner(search)]:
                self._states.activate(request.planned.run.id)
                requests.append(request)
        return requests

    def _train_winner(self, search: "CellSearch") -> list[TrainingRequest]:
        """The winner's runs on the final seeds, the first time that the search has a winner."""
        space, states = search.space, self._states
        if space.id in self._winners or not self.manifest.searches[space.id].closed:
            return []
        winner = search_winner(self.manifest, self._cells[space.id], states.results)
        self._winners[space.id] = winner.config_id if winner else ""
        self._record(search)
        return [
            TrainingRequest(planned)
            for planned in (search.runs_of(winner, self.manifest.final_seeds) if winner else ())
            if not status_of(states.results, planned.run.id).is_result
            and planned.run.id not in states.active
        ]

    def _record(self, search: "CellSearch") -> None:
        record = search.record(self._winners.get(search.space.id, ""))
        if record != self.manifest.searches.get(search.space.id):
            searches = self.manifest.searches | {search.space.id: record}
            self.manifest = self.manifest.model_copy(update={"searches": searches})
