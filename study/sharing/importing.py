"""Brings runs into a study, from another study, a CSV file or a plain MLflow experiment."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from study.core.errors import InputError, suggest
from study.core.identity import Identity
from study.core.passwords import public_address
from study.core.records import Manifest
from study.core.remaining import required_runs
from study.core.workspace import Workspace, sqlite_uri
from study.planning.study_file.spec import TopLevel
from study.planning.study_file.validation import validate
from study.sharing.foreign_rows import ForeignRows, csv_rows, experiment_rows
from study.sharing.foreign_runs import foreign_runs
from study.sharing.study_runs import Arrivals, study_runs
from study.store.cleaning import delete_runs
from study.store.client import Store
from study.store.errors import store_errors
from study.store.experiments import study_names
from study.store.history import History
from study.store.plain_experiments import plain_experiments, plain_runs
from study.store.reader import load_study, read_history
from study.store.recorder import recording

_TABLE_ENDINGS = (".csv", ".tsv", ".txt")


@dataclass(frozen=True)
class ImportResult:
    """What `study import` has done.

    Attributes:
        source: The name under which the tables show where the runs came from.
        added: The number of runs that are new, or whose scores are.
        known: The number of runs that the study had already.
        in_tables: By label, the number of this source's runs that the tables now hold.
        notes: What was converted or left out.
    """

    name: str
    source: str
    added: int
    known: int
    in_tables: dict[str, int]
    notes: list[str]


def import_runs(
    workspace: Workspace, name: str, source: str, experiment: str | None, rename: Mapping[str, str]
) -> ImportResult:
    """Adds the source's runs to the study `name`, which is made if there is none."""
    name = validate(TopLevel, {"name": name, "data": {}, "methods": {}}, "a study").name
    with TemporaryDirectory() as scratch:
        with store_errors():
            title, found = _open(workspace, name, source, experiment, Path(scratch))
        own = read_history(workspace, name, Identity.of(workspace.folder(name), None))
        if isinstance(found, ForeignRows):
            arrivals = foreign_runs(found.renamed(rename), title, own)
        elif rename:
            raise InputError("--rename is for a CSV file or a plain MLflow experiment. Remove it.")
        else:
            arrivals = study_runs(found, title, own)
        added = _record(workspace, name, arrivals)
    study = load_study(workspace, name)
    labels = {run.id: run.cell.label for run in required_runs(study.manifest, study.records)}
    in_tables = Counter(labels[run] for run in arrivals.run_ids if run in labels)
    notes = list(arrivals.notes)
    if unused := len(arrivals.run_ids) - in_tables.total():
        notes.append(
            f"{unused:,} of the runs are in no table: the study, as it was last run, has other "
            "data or settings. They count once a study file asks for them."
        )
    return ImportResult(name, title, added, len(arrivals.run_ids) - added, dict(in_tables), notes)


def _record(workspace: Workspace, name: str, arrivals: Arrivals) -> int:
    added = 0
    with recording(workspace, name) as recorder:
        if not recorder.history.manifest:
            recorder.set_manifest(_renamed(arrivals.manifest, name))
        for messages, files in arrivals.new_runs:
            recorder.add(messages, files)
            added += 1
        with store_errors():
            delete_runs(recorder.history, arrivals.replaced)
    return added


def _renamed(manifest: Manifest, name: str) -> Manifest:
    return manifest.model_copy(update={"name": name})


def _open(
    workspace: Workspace, name: str, source: str, experiment: str | None, scratch: Path
) -> tuple[str, History | ForeignRows]:
    """Returns a short name for the source, and its study or its rows."""
    path = Path(source).expanduser().resolve()
    if "://" in source:
        title, place = public_address(source), Workspace.at(scratch, source)
    elif path.suffix.lower() in _TABLE_ENDINGS:
        if experiment:
            raise InputError("--experiment is for a folder or a store. Remove it.")
        return path.name, csv_rows(path, source)
    elif path.is_file():
        title, place = _title(path.parent), Workspace(path.parent, sqlite_uri(path))
        if not _is_sqlite(path):
            raise InputError(f"{source} is neither a CSV file nor an MLflow database.")
    elif path.is_dir():
        roots = [path, path / "studies", *([path.parent] if Identity.read(path) else [])]
        if not (root := next((r for r in roots if (r / "mlflow.db").is_file()), None)):
            raise InputError(
                f"{source} has no mlflow.db. Give the folder that was the --dir of its studies, or "
                "the address of the MLflow store that they used."
            )
        title, place = _title(root), Workspace(root, sqlite_uri(root / "mlflow.db"))
        experiment = experiment or (path.name if root == path.parent else None)
    else:
        title, place, experiment = public_address(source), workspace, source
    if not (store := Store.open(place)):
        raise InputError(f"{public_address(source)} is no file, folder or MLflow store with runs.")
    plain = plain_experiments(store)
    names = [*study_names(store), *plain]
    experiment = experiment or (name if name in names else names[0] if len(names) == 1 else None)
    if experiment in plain:
        return experiment, experiment_rows(experiment, plain_runs(store, plain[experiment]))
    if not experiment:
        raise InputError(f"Say what to import with --experiment. {suggest('', names)}")
    if not (history := read_history(place, experiment)).manifest:
        where = "is no file or folder, and no" if place is workspace else "is no"
        hint = suggest(experiment, names) if names else ""
        raise InputError(
            f"{public_address(experiment)} {where} study or experiment. {hint}".strip()
        )
    return title, history


def _title(root: Path) -> str:
    """Most people's folder is called `studies`, and the one above it tells them apart."""
    return root.parent.name if root.name == "studies" else root.name


def _is_sqlite(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(6) == b"SQLite"
