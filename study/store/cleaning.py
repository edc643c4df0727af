"""Finds and removes what a study has stored and no longer needs."""

import shutil
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from study.core.errors import StoreError
from study.core.identity import Identity
from study.core.records import Manifest, Tag
from study.core.remaining import required_runs
from study.core.snapshots import Snapshots
from study.core.tasks import in_batches
from study.core.user_code.code import CODE
from study.core.user_code.versions import SHOWN_DIGITS
from study.core.words import counted
from study.core.workspace import Workspace
from study.store.errors import artifact_errors, store_errors
from study.store.history import History
from study.store.imports import with_imports
from study.store.links import server_address
from study.store.reader import read_history
from study.store.recorder import recording
from study.store.run_record import RunRecord
from study.store.stored_code import holders_by_version


@dataclass(frozen=True)
class Unneeded:
    """Some runs or files of one study that no given study file needs.

    Attributes:
        what: What they are, in words.
        size: The bytes of their files.
    """

    study: str
    what: str
    size: int
    runs: Sequence[RunRecord] = ()
    paths: Sequence[Path] = ()


def clean_study(
    workspace: Workspace, manifests: Sequence[Manifest], versions: Collection[str], remove: bool
) -> list[Unneeded]:
    """Lists, or removes, what these plans of one study and these versions of code do not need."""
    first = manifests[0]
    identity = Identity.of(workspace.folder(first.name), first.origin)
    with store_errors():
        history = read_history(workspace, first.name, identity)
        found = list(_unneeded(history, manifests, versions))
    if not remove or not found:
        return found
    with recording(workspace, first.name, first.origin):
        pass  # This delivers what waits in the outbox, so that MLflow has every run.
    with recording(workspace, first.name, first.origin) as recorder, store_errors():
        history = recorder.history
        found = list(_unneeded(history, manifests, versions))
        # The report must not ask for runs that are gone.
        manifest = first.continuing(history.manifest)
        used = {cell.search_id for plan in manifests for cell in plan.cells}
        searches = {key: search for key, search in manifest.searches.items() if key in used}
        recorder.set_manifest(manifest.model_copy(update={"searches": searches}))
        for batch in in_batches("removing runs", [r for part in found for r in part.runs], 20):
            for record in batch:
                _remove_run(history, record)
        for path in (path for part in found for path in part.paths):
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
    with recording(workspace, first.name):
        pass  # This renews the folder's copy of a remote store's records.
    return found


def delete_runs(history: History, run_ids: Collection[str]) -> None:
    """Moves runs to MLflow's deleted runs, from where they can be restored."""
    for record in (record for record in history.stored if record.run_id in run_ids):
        if history.store:
            history.store.client.delete_run(record.mlflow_run_id)


def _unneeded(
    history: History, manifests: Sequence[Manifest], versions: Collection[str]
) -> Iterator[Unneeded]:
    if history.outage:
        raise StoreError(f"Nothing is cleaned while MLflow is down. {history.outage}")
    if not history.store or not history.experiment:
        return
    records, name = history.records, history.name
    plans = [with_imports(plan.continuing(history.manifest), records) for plan in manifests]
    needed = {run.id for plan in plans for run in required_runs(plan, records)}
    for (_, version), holders in holders_by_version(records.values()).items():
        for *_, alike in holders if version in versions else ():
            # A row of a stored version needs a run to take its code from.
            stored = [record.run_id for record in alike if CODE in record.files]
            needed.update(stored[:1] if needed.isdisjoint(stored) else ())
    groups = defaultdict(list)
    for record in history.stored:
        if record.run_id not in needed:
            groups[_description(record)].append(record)
    for record in history.store.records(history.experiment.experiment_id, deleted=True):
        if _size(history, record):
            groups["that MLflow has as deleted"].append(record)
    for what, runs in groups.items():
        size = sum(_size(history, record) for record in runs)
        yield Unneeded(name, f"{counted(len(runs), 'run')} {what}", size, runs)
    folder = history.workspace.folder(name)
    snapshots = Snapshots(folder)
    if files := [file for run in snapshots.run_ids() - needed for file in snapshots.files(run)]:
        yield Unneeded(name, counted(len(files), "snapshot"), _bytes(files), paths=files)
    read = [Path(path) for plan in manifests for path in plan.inputs]
    read += (Path(str(records[run].config["data"].get("path"))) for run in needed & records.keys())
    used = {part for path in set(read) for part in (path, *path.parents)}
    if saved := [path for path in folder.glob("data/" + "[0-9a-f]" * 16) if path not in used]:
        what = f"{counted(len(saved), 'data set')} saved from Python"
        yield Unneeded(name, what, _bytes(saved), paths=saved)


def _description(record: RunRecord) -> str:
    code = [f"{c.title}@{c.version[:SHOWN_DIGITS]}" for c in record.code.values()]
    code += [f"imported from {note.source}"] if (note := record.imported) else []
    return f"of {record.tags[Tag.LABEL]}" + (f" ({', '.join(code)})" if code else "")


def _folder(history: History, record: RunRecord) -> Path:
    return history.artifact_folder / Path(record.mlflow_run_id).name


def _bytes(paths: Sequence[Path]) -> int:
    files = (file for path in paths for file in (path, *path.rglob("*")) if file.is_file())
    return sum(file.stat().st_size for file in files)


def _size(history: History, record: RunRecord) -> int:
    size = _bytes([_folder(history, record)])
    if not size and (elsewhere := _repository(history, record)):
        with artifact_errors():
            checks = record.files.values() if elsewhere.list_artifacts() else ()
        return sum(int(check.partition(":")[0] or 0) for check in checks)
    return size


def _repository(history: History, record: RunRecord) -> ArtifactRepository | None:
    """Where a server or a bucket keeps a run's files. Another study folder is never touched."""
    if history.keeps_files or not record.files or not history.store:
        return None
    tracking_uri = history.workspace.tracking_uri
    uri = history.store.client.get_run(record.mlflow_run_id).info.artifact_uri
    is_folder = uri.startswith(("file:", "/")) and not server_address(tracking_uri)
    if is_folder or not uri.endswith(f"/{record.mlflow_run_id}/artifacts"):
        return None
    with artifact_errors():
        return get_artifact_repository(uri, tracking_uri)


def _remove_run(history: History, record: RunRecord) -> None:
    """The record goes first. A run that lacks its files must not stay in the tables."""
    assert history.store
    client, mlflow_id = history.store.client, record.mlflow_run_id
    if client.get_run(mlflow_id).info.lifecycle_stage == "active":
        client.delete_run(mlflow_id)
    with suppress(FileNotFoundError):
        shutil.rmtree(_folder(history, record))
    if elsewhere := _repository(history, record):
        with artifact_errors():
            elsewhere.delete_artifacts()
