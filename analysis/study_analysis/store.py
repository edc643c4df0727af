"""Reads studies from MLflow."""

import base64
import json
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Experiment, Run
from mlflow.exceptions import MlflowException
from sqlalchemy.exc import SQLAlchemyError

from study.core.errors import InputError, StoreError, suggest
from study.core.records import Manifest, Status, Tag, check_format, selected_prefix
from study.core.selection import LAST, RULES
from study.core.settings import digest
from study.core.workspace import Workspace

_TAG_CHARACTERS = 4000
_PAGE = 1000


@dataclass(frozen=True)
class Record:
    """One MLflow run. `selected` holds its metrics at the checkpoint that each rule picks."""

    run_id: str
    attempt: str
    mlflow_run_id: str
    status: Status
    config: dict[str, Any]
    selected: dict[str, dict[str, float]]
    note: str


@dataclass(frozen=True)
class Recorded:
    """A study as it was last run, and the record of each run that its experiment holds, by id."""

    manifest: Manifest
    records: dict[str, Record]

    def run_ids(self) -> set[str]:
        cells = self.manifest.cells
        return {run for cell in cells for run in self.manifest.run_ids(cell).values()}

    def status(self, run_id: str) -> Status:
        return self.records[run_id].status if run_id in self.records else Status.MISSING


class Store:
    def __init__(self, workspace: Workspace, create: bool = False) -> None:
        # Processes that create a SQLite store at the same time corrupt each other's schema.
        lock = workspace.root / "mlflow.lock"
        with FileLock(lock) if create or lock.exists() else nullcontext():
            self.client = MlflowClient(workspace.tracking_uri)

    def experiment(self, name: str) -> Experiment | None:
        experiment = self.client.get_experiment_by_name(name)
        if experiment is not None and experiment.lifecycle_stage == "deleted":
            raise InputError(
                f"The MLflow experiment {name} was deleted, and its name cannot be used again. "
                f"Restore it with `mlflow experiments restore -x {experiment.experiment_id}`, or "
                "give the study another name."
            )
        return experiment

    def records(self, experiment_id: str) -> Iterator[Record]:
        """Every run that this product made, oldest first."""
        token = None
        while True:
            page = self.client.search_runs(
                [experiment_id], max_results=_PAGE, order_by=["start_time ASC"], page_token=token
            )
            yield from (_record(run) for run in page if Tag.RUN_ID in run.data.tags)
            if not (token := page.token):
                return


def find_recorded(workspace: Workspace, name: str) -> Recorded | None:
    """The study of this name, if it has ever been run."""
    if workspace.is_new:
        return None
    with store_errors():
        store = Store(workspace)
        experiment = store.experiment(name)
        if experiment is None or Tag.MANIFEST not in experiment.tags:
            return None
        records: dict[str, Record] = {}
        for record in store.records(experiment.experiment_id):
            if record.run_id not in records or not records[record.run_id].status.is_result:
                records[record.run_id] = record
    return Recorded(_manifest(experiment.tags), records)


def load_recorded(workspace: Workspace, name: str) -> Recorded:
    if recorded := find_recorded(workspace, name):
        return recorded
    with store_errors():
        experiments = [] if workspace.is_new else Store(workspace).client.search_experiments()
    names = [each.name for each in experiments if Tag.MANIFEST in each.tags]
    hint = suggest(name, names) if names else "Run it first, or check --dir and --tracking-uri."
    raise InputError(f"No study named {name} is recorded. {hint}")


@contextmanager
def store_errors(advice: str = "") -> Iterator[None]:
    """Turns the store's failures into one line that holds no password."""
    try:
        yield
    except (MlflowException, SQLAlchemyError, OSError, ImportError) as error:
        reason = re.sub(r"(?<=://)[^/\s]*@", "", str(error).strip().partition("\n")[0])
        raise StoreError(f"MLflow cannot be used: {reason[:400]} {advice}".strip()) from error


def manifest_tags(manifest: Manifest) -> dict[str, str]:
    """The manifest compressed and cut into experiment tags. The last tag lists the others."""
    text = base64.b64encode(zlib.compress(manifest.model_dump_json().encode())).decode()
    prefix = f"{Tag.MANIFEST}.{digest(text)}"
    starts = range(0, len(text), _TAG_CHARACTERS)
    parts = {f"{prefix}.{i}": text[at : at + _TAG_CHARACTERS] for i, at in enumerate(starts)}
    return parts | {Tag.MANIFEST.value: json.dumps({"prefix": prefix, "parts": len(parts)})}


def _manifest(tags: dict[str, str]) -> Manifest:
    index = json.loads(tags[Tag.MANIFEST])
    text = "".join(tags[f"{index['prefix']}.{i}"] for i in range(index["parts"]))
    content = json.loads(zlib.decompress(base64.b64decode(text)))
    check_format(content["format"], f"The study {content['name']}")
    return Manifest.model_validate(content)


def _record(run: Run) -> Record:
    tags = run.data.tags
    check_format(int(tags[Tag.FORMAT]), f"The MLflow run {run.info.run_id}")
    is_open = run.info.status == "RUNNING"
    status = Status.RUNNING if is_open else Status(tags.get(Tag.STATUS, Status.KILLED))
    selected: dict[str, dict[str, float]] = defaultdict(dict)
    if status == Status.FINISHED:
        rules = {selected_prefix(rule): rule for rule in RULES}
        for key, value in run.data.metrics.items():
            prefix, slash, name = key.partition("/")
            rule = rules.get(prefix + slash)
            selected[rule or LAST][name if rule else key] = value
    return Record(
        run_id=tags[Tag.RUN_ID],
        attempt=tags[Tag.ATTEMPT],
        mlflow_run_id=run.info.run_id,
        status=status,
        config=json.loads(tags[Tag.CONFIG]),
        selected=dict(selected),
        note=tags.get(Tag.NOTE, ""),
    )
