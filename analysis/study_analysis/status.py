"""How far a study has got."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from study.core.records import Status, run_name
from study_analysis.store import Recorded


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
        return all(status.is_result for status in self.counts)

    def summary(self) -> str:
        return ", ".join(f"{count:,} {status}" for status, count in self.counts.items())


def study_status(recorded: Recorded) -> StudyStatus:
    manifest, wanted = recorded.manifest, recorded.run_ids()
    counts = Counter(map(recorded.status, wanted))
    notes: dict[tuple[Status, str], dict[str, str]] = defaultdict(dict)
    for cell in manifest.cells:
        for seed, run_id in manifest.run_ids(cell).items():
            record = recorded.records.get(run_id)
            if record and record.note:
                name = run_name(cell.label, cell.axes, seed)
                notes[record.status, record.note].setdefault(run_id, name)
    return StudyStatus(
        manifest.name,
        {status: counts[status] for status in Status if counts[status]},
        [Note(status, text, list(runs.values())) for (status, text), runs in notes.items()],
        len(recorded.records.keys() - wanted),
    )
