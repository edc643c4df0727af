"""Loads studies and runs from the store. Nothing here writes."""

import re
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TypeVar
from zipfile import BadZipFile

from study.core.errors import InputError, LostFileError, StoreError, suggest
from study.core.records import Manifest, Status, Tag
from study.core.workspace import Workspace
from study.store.client import Store, manifest_of
from study.store.errors import store_errors
from study.store.outbox import Outbox
from study.store.run_record import RunRecord

T = TypeVar("T")


@dataclass(frozen=True)
class StoredStudy:
    """A study as it was last run.

    Attributes:
        records: By run id, every run in the study's experiment, also those of earlier versions.
        lost_files: What is wrong with each file that `optional_artifact` could not read.
    """

    manifest: Manifest
    records: dict[str, RunRecord]
    store: Store
    lost_files: list[str] = field(default_factory=list)

    def status(self, run_id: str) -> Status:
        return self.records[run_id].status if run_id in self.records else Status.MISSING

    def artifact(self, record: RunRecord, path: str, parse: Callable[[bytes], T]) -> T | None:
        """One of a run's files, parsed, or None if the run never had such a file."""
        try:
            content = self.store.artifact(self.manifest.name, record, path)
        except StoreError as error:
            problem = f"The file {path} of the run {record.run_id} cannot be read. {error}"
            raise LostFileError(problem) from None
        try:
            return None if content is None else parse(content)
        except (ValueError, EOFError, OSError, BadZipFile, zlib.error):
            raise LostFileError(f"The file {path} of the run {record.run_id} is damaged.") from None

    def optional_artifact(
        self, record: RunRecord, path: str, parse: Callable[[bytes], T]
    ) -> T | None:
        """Like `artifact`, but a lost file gives None and is added to `lost_files`."""
        try:
            return self.artifact(record, path, parse)
        except LostFileError as error:
            self.lost_files.append(str(error))
            return None


def load_study(workspace: Workspace, name: str) -> StoredStudy:
    """Loads a study from MLflow, or raises an `InputError` if it has never been run."""
    if study := _find_study(workspace, name):
        return study
    raise unknown_study(workspace, name)


def load_history(workspace: Workspace, name: str) -> tuple[Manifest | None, dict[str, RunRecord]]:
    """What `study run` would start from: the last manifest, and the runs that are done, by id.

    This includes what is in the outbox and has not reached MLflow.
    """
    study, outbox = _find_study(workspace, name), Outbox(workspace.folder(name))
    is_readable = not outbox.is_damaged()
    manifest = (outbox.waiting_manifest() if is_readable else None) or (
        study.manifest if study else None
    )
    waiting = outbox.ended_runs() if is_readable else []
    done: dict[str, RunRecord] = {}
    for record in [*(study.records.values() if study else ()), *waiting]:
        if record.status.is_done and record.supersedes(done.get(record.run_id)):
            done[record.run_id] = record
    return manifest, done


def load_run(workspace: Workspace, run_id: str) -> tuple[StoredStudy, RunRecord]:
    """Finds a finished run by its own id or by MLflow's. Its study holds no other record."""
    with store_errors():
        if re.fullmatch("[0-9a-f]{16}|[0-9a-f]{32}", run_id) and (store := Store.open(workspace)):
            for experiment in store.study_experiments():
                for record in store.records(experiment.experiment_id, run_id):
                    if record.status == Status.FINISHED and (manifest := manifest_of(experiment)):
                        return StoredStudy(manifest, {record.run_id: record}, store), record
    raise InputError(
        f"No finished run has the id {run_id}. Take a run_id from runs.csv, and check --dir and "
        "--tracking-uri."
    )


def unknown_study(workspace: Workspace, name: str) -> InputError:
    """The error for a name that no stored study has, with the nearest name that one has."""
    with store_errors():
        store = Store.open(workspace)
        names = [experiment.name for experiment in store.study_experiments()] if store else []
    hint = suggest(name, names) if names else "Run it first, or check --dir and --tracking-uri."
    return InputError(f"No study named {name} is recorded. {hint}")


def _find_study(workspace: Workspace, name: str) -> StoredStudy | None:
    with store_errors():
        if not (store := Store.open(workspace)) or not (experiment := store.experiment(name)):
            return None
        if not (manifest := manifest_of(experiment)):
            return None
        records: dict[str, RunRecord] = {}
        for record in store.records(experiment.experiment_id):
            if record.supersedes(records.get(record.run_id)):
                records[record.run_id] = record
            elif record.status == Status.FAILED:
                kept = records[record.run_id]
                note = f"Retraining failed, so the earlier result is kept.\n{record.note}"
                records[record.run_id] = replace(kept, tags=kept.tags | {Tag.NOTE.value: note})
    return StoredStudy(manifest, records, store)
