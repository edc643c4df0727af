"""Copies the results of another study, with their curves, files and code."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from study.core.errors import InputError, LostFileError
from study.core.notices import warn_once
from study.core.records import Cell, Imported, Manifest, Tag
from study.core.remaining import reported_runs
from study.core.tags import packed_tags
from study.core.tasks import in_batches
from study.core.user_code.code import Code
from study.core.words import counted
from study.store import messages
from study.store.history import History
from study.store.imports import with_imports
from study.store.lost_files import parsed_file
from study.store.outbox import Message
from study.store.run_record import RunRecord
from study.store.stored_code import holders_by_version
from study.store.view import is_for_the_ui

NewRun = tuple[list[Message], list[tuple[str, str, bytes]]]
"""A run's messages, and its files as (attempt, name, content)."""
_OF_THE_OTHER_STORE = (
    *(Tag.REPLACES, Tag.STATUS, Tag.IMPORTED, Tag.CELL, Tag.SHOWN_AXES, Tag.SHOWN_SCORES),
    Tag.MODEL,
)
_FILE_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)*")


@dataclass(frozen=True)
class Arrivals:
    """The runs that a source offers to a study.

    Attributes:
        manifest: The one to store, if the study has none yet.
        run_ids: The ids of all of them, also of those that the study has.
        new_runs: What to record. It is read from the source as it is needed.
        replaced: The ids of the study's runs that must go.
    """

    manifest: Manifest
    run_ids: Sequence[str]
    new_runs: Iterable[NewRun]
    notes: Sequence[str]
    replaced: Sequence[str] = ()


def study_runs(theirs: History, source: str, own: History) -> Arrivals:
    """Offers every result of `theirs`. A cell that `own` lacks becomes a row of its tables."""
    assert theirs.manifest
    results = {run: record for run, record in theirs.records.items() if record.status.is_result}
    known_code = holders_by_version(own.records.values())
    fitting = {
        run: record
        for run, record in results.items()
        if not any(
            _read_other_files(code, known)
            for code in record.code.values()
            for _, known, _ in known_code.get((code.name, code.version), ())
        )
    }
    notes = []
    if left_out := len(results) - len(fitting):
        notes.append(
            f"Left out: {counted(left_out, 'run')} whose code is that of this study's runs, but "
            "has read files with other content."
        )
    if not results:
        raise InputError(f"{source} has no run of {theirs.manifest.name} with a result.")
    rows = _rows(theirs, own.manifest or theirs.manifest)
    new = [
        r
        for run, r in fitting.items()
        if not (run in own.records and own.records[run].status.is_result)
    ]
    return Arrivals(theirs.manifest, list(fitting), _copies(theirs, new, source, rows), notes)


def _read_other_files(first: Code, second: Code) -> bool:
    read = (first.digests.keys() & second.digests.keys()) - {first.modules.get(first.entry)}
    return any(first.digests[path] != second.digests[path] for path in read)


def _rows(theirs: History, own: Manifest) -> dict[str, Cell]:
    """By run id, the row of each run that `theirs` reports, unless `own` has that cell."""
    assert theirs.manifest
    manifest = with_imports(theirs.manifest, theirs.records)
    rows: dict[str, Cell] = {}
    own_ids = {cell.config_id or cell.search_id for cell in own.cells}
    for cell, runs in reported_runs(manifest, theirs.records):
        # Earlier formats have no `data_id`, and so cannot show that they are on the same data.
        if (cell.data_id or cell.is_foreign) and (cell.config_id or cell.search_id) not in own_ids:
            for run in runs:
                fixed = {"config_id": run.trial.config_id, "search_id": "", "imported_seeds": []}
                rows.setdefault(run.id, cell.model_copy(update=fixed))
    return rows


def _copies(
    theirs: History, records: Sequence[RunRecord], source: str, rows: Mapping[str, Cell]
) -> Iterator[NewRun]:
    for batch in in_batches("importing runs", records, 10):
        for record in batch:
            row, attempt, now = rows.get(record.run_id), messages.new_attempt(), messages.now()
            note = Imported(source=(row and row.imported) or source, cell=row)
            tags = {k: v for k, v in record.tags.items() if not k.startswith(_OF_THE_OTHER_STORE)}
            tags |= packed_tags(Tag.IMPORTED, note.model_dump(mode="json"))
            tags[Tag.ATTEMPT] = attempt
            files = {str(k): tags.pop(k) for k in (Tag.FILES, Tag.FILE_CHECKS) if k in tags}
            params = messages.config_params(record.config)
            sent = [Message(attempt, record.run_id, now, params=params, tags=tags)]
            for step, point in sorted(theirs.points(record).items()):
                metrics = {k: v for k, v in point.items() if not is_for_the_ui(k, step)}
                sent.append(Message(attempt, record.run_id, now, step, metrics))
            last = Message(attempt, record.run_id, now, tags=files, status=record.status)
            sent.append(messages.with_time(last, record.tags))
            yield sent, [(attempt, *file) for file in _files(theirs, record)]


def _files(theirs: History, record: RunRecord) -> Iterator[tuple[str, bytes]]:
    # The names are another store's, and must not lead out of the run's folder.
    for path in filter(_FILE_NAME.fullmatch, record.files):
        try:
            yield path, parsed_file(theirs, record, path, bytes)
        except LostFileError:
            warn_once("Some of the runs have lost files. Their scores are imported all the same.")
