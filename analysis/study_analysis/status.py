"""How far a study has got."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from study.core.records import Cell, Search, Status, Trial, run_id, run_name
from study.store.reader import Recorded


@dataclass(frozen=True)
class Note:
    """What some runs have to say: a failure's traceback, or a warning about a result."""

    status: Status
    text: str
    runs: list[str]

    @property
    def gist(self) -> str:
        """The last line, which in a traceback is the error."""
        return self.text.strip().rpartition("\n")[2]


@dataclass(frozen=True)
class StudyStatus:
    """`other_runs` counts runs in the experiment that the study, as last run, does not ask for."""

    name: str
    counts: dict[Status, int]
    notes: list[Note]
    other_runs: int

    @property
    def complete(self) -> bool:
        return all(status.is_result or status == Status.PRUNED for status in self.counts)

    def summary(self) -> str:
        return ", ".join(f"{count:,} {status}" for status, count in self.counts.items())


def wanted_runs(study: Recorded) -> Iterator[tuple[Cell, Trial, int, str]]:
    """Each run that the study asks for so far, with its seed and its id."""
    manifest = study.manifest
    for cell in manifest.cells:
        winner = manifest.searches.get(cell.search_id, Search()).winner
        for trial in manifest.trials(cell):
            seeds = manifest.seeds + manifest.final_seeds * (trial.config_id == winner)
            ids = {seed: run_id(trial.config_id, seed) for seed in seeds}
            states = {seed: study.status(each) for seed, each in ids.items()}
            # A trial that is out of the running needs no seeds that were added later.
            is_out = cell.search_id and {Status.PRUNED, Status.DIVERGED} & set(states.values())
            for seed, each in ids.items():
                if not is_out or states[seed] not in (Status.MISSING, Status.KILLED):
                    yield cell, trial, seed, each


def study_status(study: Recorded) -> StudyStatus:
    manifest = study.manifest
    states: dict[str, Status] = {}
    notes: dict[tuple[Status, str], dict[str, str]] = defaultdict(dict)
    for cell, trial, seed, each in wanted_runs(study):
        is_needed_whole = study.status(each) == Status.PRUNED and not cell.search_id
        states[each] = Status.MISSING if is_needed_whole else study.status(each)
        if (record := study.records.get(each)) and record.note:
            name = run_name(cell.label, cell.axes | trial.values, seed)
            notes[record.status, record.note].setdefault(each, name)
    counts = Counter(states.values())
    for search_id in {cell.search_id for cell in manifest.cells} - {""}:
        search = manifest.searches.get(search_id, Search())
        if manifest.search and not search.closed:
            unasked = max(0, manifest.search.trials - len(search.trials))
            counts[Status.MISSING] += unasked * len(manifest.seeds) + len(manifest.final_seeds)
    return StudyStatus(
        manifest.name,
        {status: counts[status] for status in Status if counts[status]},
        [Note(status, text, list(runs.values())) for (status, text), runs in notes.items()],
        len(study.records.keys() - states.keys()),
    )
