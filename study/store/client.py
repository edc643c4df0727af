"""A connection to MLflow, with the queries that readers and the writer share."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Experiment

from study.core.errors import InputError
from study.core.records import Manifest, Tag, check_format
from study.core.tags import unpacked
from study.core.workspace import Workspace
from study.store.errors import store_errors
from study.store.run_record import RunRecord
from study.store.sql import (
    SqliteTables,
    TaggedRun,
    create_sqlite_file,
    is_blank_database,
    sqlite_file,
)

_RUNS_PER_PAGE = 1000


class Store:
    """An MLflow store. Only `create` writes to it.

    Attributes:
        tables: Fast access to a SQLite store, or None if everything must go through `client`.
    """

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.tables = SqliteTables.open(workspace.tracking_uri)

    @cached_property
    def client(self) -> MlflowClient:
        """MLflow's API. It is made only when needed, as it may upgrade the database's tables."""
        return MlflowClient(self.workspace.tracking_uri)

    @classmethod
    def open(cls, workspace: Workspace) -> "Store | None":
        """Connects to the store, or returns None if it does not exist yet."""
        return None if is_blank_database(workspace.tracking_uri) else cls(workspace)

    @classmethod
    def create(cls, workspace: Workspace) -> "Store":
        """Connects to the store, and first makes its database if there is none."""
        # Processes that create a SQLite store at the same time corrupt each other's schema.
        with FileLock(workspace.root / "mlflow.lock"):
            if (path := sqlite_file(workspace.tracking_uri)) and not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                create_sqlite_file(path)
            MlflowClient(workspace.tracking_uri)  # This makes or upgrades the tables.
            return cls(workspace)

    def experiment(self, name: str) -> Experiment | None:
        """The experiment of the study with this name, if there is one."""
        if self.tables:
            experiment = next(iter(self.tables.experiments(name)), None)
        else:
            experiment = self.client.get_experiment_by_name(name)
        if experiment is not None and experiment.lifecycle_stage == "deleted":
            raise InputError(
                f"The MLflow experiment {name} was deleted, and its name cannot be used again. "
                f"Restore it with `mlflow experiments restore -x {experiment.experiment_id}`, or "
                "give the study another name."
            )
        return experiment

    def study_experiments(self) -> list[Experiment]:
        """The experiments that hold a study."""
        if self.tables:
            active = (e for e in self.tables.experiments() if e.lifecycle_stage == "active")
            return [experiment for experiment in active if Tag.MANIFEST in experiment.tags]
        return list(self.client.search_experiments(filter_string=f"tags.`{Tag.MANIFEST}` != ''"))

    def records(self, experiment_id: str, run_id: str = "") -> Iterator[RunRecord]:
        """This package's runs, oldest first. `run_id` may be a run's own id or MLflow's."""
        if self.tables:
            runs = self.tables.tagged_runs(experiment_id, run_id)
        else:
            key = f"tags.`{Tag.RUN_ID}`" if len(run_id) == 16 else "attributes.run_id"
            runs = self._search_runs(experiment_id, f"{key} = '{run_id}'" if run_id else "")
        return (
            RunRecord(mlflow_id, status == "RUNNING", tags)
            for mlflow_id, status, tags in runs
            if Tag.RUN_ID in tags
        )

    def curve(self, record: RunRecord, metric: str) -> dict[int, float]:
        """A run's values of one metric, by step."""
        if self.tables:
            return self.tables.curve(record.mlflow_run_id, metric)
        points = self.client.get_metric_history(record.mlflow_run_id, metric)
        return dict(sorted((point.step, point.value) for point in points))

    def artifact(self, study: str, record: RunRecord, path: str) -> bytes | None:
        """The content of one of a run's files, or None if the run has no such file."""
        if path not in record.tags.get(Tag.FILES, "").split():
            return None
        with store_errors():
            # MLflow stores absolute paths, which are out of date if `--dir` was moved or copied.
            local = self.artifact_folder(study) / record.mlflow_run_id / "artifacts" / path
            if local.is_file():
                return local.read_bytes()
            with TemporaryDirectory() as folder:
                download = self.client.download_artifacts(record.mlflow_run_id, path, folder)
                return Path(download).read_bytes()

    def artifact_folder(self, study: str) -> Path:
        """The folder for a study's files, unless an MLflow server keeps them."""
        return self.workspace.folder(study) / "artifacts"

    def _search_runs(self, experiment_id: str, query: str) -> Iterator[TaggedRun]:
        token = None
        while True:
            page = self.client.search_runs(
                [experiment_id],
                query,
                max_results=_RUNS_PER_PAGE,
                order_by=["start_time ASC"],
                page_token=token,
            )
            yield from ((run.info.run_id, run.info.status, run.data.tags) for run in page)
            if not (token := page.token):
                return


def manifest_of(experiment: Experiment) -> Manifest | None:
    """The study as it was last run, or None if the experiment holds no study."""
    if Tag.MANIFEST not in experiment.tags:
        return None
    content = unpacked(experiment.tags, Tag.MANIFEST)
    check_format(content["format"], f"The study {content['name']}")
    return Manifest.model_validate(content)
