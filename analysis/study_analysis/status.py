"""How far a study has got."""

from collections import defaultdict
from dataclasses import dataclass, field

from study.core.outdated import outdated_runs, outdated_warnings
from study.core.records import Status, run_name
from study.core.remaining import remaining, required_runs
from study.store.reader import StoredStudy


@dataclass(frozen=True)
class Note:
    """A text that some runs share: the traceback of a failure, or a warning about a result."""

    status: Status
    text: str
    runs: list[str]

    @property
    def gist(self) -> str:
        """The last line, which in a traceback is the error."""
        return self.text.strip().rpartition("\n")[2]


@dataclass(frozen=True)
class StudyStatus:
    """How far a study has got.

    Attributes:
        counts: The number of the study's runs with each status.
        other_runs: The number of stored runs that the study, as it was last run, does not need.
        outdated: For each label, the number of its results whose training code has changed.
    """

    name: str
    counts: dict[Status, int]
    notes: list[Note]
    other_runs: int
    outdated: dict[str, int] = field(default_factory=dict)

    @property
    def warnings(self) -> list[str]:
        return outdated_warnings(self.outdated)

    @property
    def complete(self) -> bool:
        return all(status.is_done for status in self.counts)

    def summary(self) -> str:
        return ", ".join(f"{count:,} {status}" for status, count in self.counts.items())


def study_status(study: StoredStudy) -> StudyStatus:
    """Counts the runs that a study needs by status, and collects their notes."""
    left = remaining(study.manifest, study.records)
    notes: dict[tuple[Status, str], dict[str, str]] = defaultdict(dict)
    for run in required_runs(study.manifest, study.records):
        if (record := study.records.get(run.id)) and record.note:
            name = run_name(run.cell.label, run.cell.axes | run.trial.values, run.seed)
            notes[record.status, record.note].setdefault(run.id, name)
    return StudyStatus(
        study.manifest.name,
        left.counts(),
        [Note(status, text, list(runs.values())) for (status, text), runs in notes.items()],
        len(study.records.keys() - left.statuses.keys()),
        outdated_runs(study.manifest, study.records),
    )
