"""How far a study has got."""

from collections import Counter, defaultdict
from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime

from study.core.errors import StoreError
from study.core.outdated import outdated_runs, outdated_warnings
from study.core.output import OUTPUT, last_lines
from study.core.records import Status, run_name
from study.core.remaining import remaining, required_runs
from study.core.tracebacks import gist
from study.core.user_code.code import Code
from study.core.user_code.own_files import edited_files
from study.core.user_code.versions import SHOWN_DIGITS
from study.core.words import counted, listed
from study.store.lock import is_locked
from study.store.lost_files import REMEDY, lost_at_a_glance, parsed_file
from study.store.reader import StoredStudy
from study.store.run_record import start_of
from study.store.stored_code import holders_by_version


@dataclass(frozen=True)
class Note:
    """A text that some runs share: the traceback of a failure, or a warning about a result.

    Attributes:
        run_id: The id of the first of those runs.
        output: If that run failed or diverged, the last lines that it printed.
    """

    status: Status
    text: str
    runs: list[str]
    run_id: str = ""
    output: Sequence[str] = ()

    @property
    def gist(self) -> str:
        """The text in one line."""
        return gist(self.text)


@dataclass(frozen=True)
class CodeVersion:
    """One stored version of a user's method, kind of data or backbone.

    Attributes:
        kind: What a study file writes to use it, as in `mine.py:Mine@3f2a91c0`.
        stored: When its first run was stored.
        runs: The number of its runs that have a result.
        files: The files that it imported or read.
        is_used: Whether the study, as it was last run, uses it.
        edited: If that run read it from its files, those that have changed since.
    """

    kind: str
    stored: datetime
    runs: int
    files: list[str]
    is_used: bool
    edited: list[str]


@dataclass(frozen=True)
class StudyStatus:
    """How far a study has got.

    Attributes:
        counts: The number of the study's runs with each status.
        other_runs: The number of stored runs that the study, as it was last run, does not need.
        outdated: For each label, the number of its results that are of an older revision.
        lost_files: For each run that is known to have lost a file, what is wrong with that file.
        is_training: Whether `study run` is training the study from this folder now.
        is_recorded: Whether MLflow answers, and has taken or refused every result.
        store_warnings: What was not read from MLflow, or could not be read at all.
        versions: The stored versions of the user's code, oldest first.
        imported: By source, the number of the study's runs that `study import` brought in.
    """

    name: str
    counts: dict[Status, int]
    notes: list[Note]
    other_runs: int
    outdated: dict[str, int] = field(default_factory=dict)
    lost_files: list[str] = field(default_factory=list)
    is_training: bool = False
    is_recorded: bool = True
    store_warnings: list[str] = field(default_factory=list)
    versions: list[CodeVersion] = field(default_factory=list)
    imported: dict[str, int] = field(default_factory=dict)

    @property
    def warnings(self) -> list[str]:
        """What the reader should know about outdated runs, lost files and the store."""
        warnings = outdated_warnings(self.outdated)
        warnings += [
            f"{listed(version.edited)} changed after the study was last run, so its results are "
            f"those of {version.kind}. `study run` trains the present code."
            for version in self.versions
            if version.edited
        ]
        if self.lost_files:
            warnings.append(
                f"{counted(len(self.lost_files), 'run')} lost weights, latents or predicted labels."
                f" No score is affected. {self.lost_files[0]} {REMEDY}"
            )
        return warnings + self.store_warnings

    @property
    def complete(self) -> bool:
        return (
            self.is_recorded and not self.outdated and all(status.is_done for status in self.counts)
        )

    def summary(self) -> str:
        """The counts in words. While the study trains, its missing runs are only waiting."""
        words = {Status.MISSING: "waiting"} if self.is_training else {}
        return ", ".join(f"{n:,} {words.get(status, status)}" for status, n in self.counts.items())


def study_status(study: StoredStudy, with_output: bool = False) -> StudyStatus:
    """Counts the runs that a study needs by status, and collects their notes."""
    history, runs = study.history, list(required_runs(study.manifest, study.records))
    left = remaining(study.manifest, study.records, runs)
    notes: dict[tuple[Status, str], dict[str, str]] = defaultdict(dict)
    for run in runs:
        if (record := study.records.get(run.id)) and record.note:
            name = run_name(run.cell.label, run.cell.axes | run.trial.values, run.seed)
            notes[record.status, record.note].setdefault(run.id, name)
    finished = [
        study.records[run] for run, status in left.statuses.items() if status == Status.FINISHED
    ]
    used = [study.records[run] for run in left.statuses if run in study.records]
    is_training = is_locked(history.workspace.folder(history.name))
    unread = [
        f"The report lacks what {counted(len(study.unread_files), 'file')} held, such as latents "
        f"or predicted labels. No score is affected. {problem}"
        for problem in study.unread_files[:1]
    ]
    return StudyStatus(
        study.manifest.name,
        left.counts(),
        [_note(study, *key, names, with_output) for key, names in notes.items()],
        len(study.records.keys() - left.statuses.keys()),
        outdated_runs(study.manifest, study.records),
        list((lost_at_a_glance(history, finished) | study.lost_files).values()),
        is_training,
        not (history.outage or history.undelivered),
        history.warnings(is_training) + unread,
        _versions(study, left.statuses.keys()),
        dict(Counter(note.source for run in used if (note := run.imported))),
    )


def _note(
    study: StoredStudy, status: Status, text: str, names: dict[str, str], with_output: bool
) -> Note:
    record, output = study.records[next(iter(names))], []
    if with_output and status in (Status.FAILED, Status.DIVERGED) and OUTPUT in record.files:
        with suppress(StoreError):
            output = parsed_file(study.history, record, OUTPUT, last_lines)
    return Note(status, text, list(names.values()), record.run_id, output)


def _edited(study: StoredStudy, code: Code) -> list[str]:
    """The last run may have found the same code in another folder, or under another name."""
    if (last := study.manifest.present_code.get(code.version)) is None:
        return []
    digests = {key: code.digests[key] for key in code.digests.keys() - code.modules.values()}
    return edited_files(last.model_copy(update={"digests": digests | last.digests}))


def _versions(study: StoredStudy, needed: Container[str]) -> list[CodeVersion]:
    versions = []
    for holders in holders_by_version(study.records.values()).values():
        runs = [run for *_, records in holders for run in records if run.status.is_result]
        code = max((code for _, code, _ in holders), key=lambda code: len(code.digests))
        if runs and code.digests:  # Nothing is stored of an installed package.
            kind = f"{code.title}@{code.version[:SHOWN_DIGITS]}"
            files = sorted(path for path, digest in code.digests.items() if digest)
            is_used = any(run.run_id in needed for run in runs)
            stored = min(start_of(run.attempt) for run in runs)
            edited = _edited(study, code) if is_used else []
            versions.append(CodeVersion(kind, stored, len(runs), files, is_used, edited))
    return sorted(versions, key=lambda version: version.stored)
