"""Serves MLflow's UI on loopback, with one worker."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from tempfile import TemporaryFile

from mlflow.entities import Experiment

from study.core.errors import InputError, StoreError
from study.core.identity import Identity
from study.core.records import Tag
from study.core.workspace import Workspace
from study.store.client import Store
from study.store.companions import (
    CELLS,
    REPORT,
    companions,
    manifest_digest,
    report_holder,
    restored,
)
from study.store.errors import FAILURES, is_refusal, store_errors
from study.store.experiments import find_experiment, folder_name
from study.store.links import HOST, USUAL_PORT, runs_page, server_address
from study.store.reader import unknown_study
from study.store.view import VIEW_KEY, VIEW_TAG
from study.store.writer import update_artifact_paths


@contextmanager
def serving(workspace: Workspace, name: str | None, port: int | None) -> Iterator[str]:
    """Yields a link that opens on the cells or the runs of the study, or of the latest one.

    No server is started if the store is an MLflow server already. Port 0 means any free port.
    None means the port that reports link to or, if that is taken, any other.
    """
    with store_errors():
        store = Store.open(workspace)
        experiments = store.study_experiments() if store else []
        if store and name:
            newest = find_experiment(store, name, Identity.read(workspace.folder(name)))
        else:
            newest = max(experiments, key=lambda e: e.creation_time or 0, default=None)
        if not store or not newest:
            raise unknown_study(workspace, name or "anything")
        for experiment in experiments if store.tables else ():
            update_artifact_paths(store, experiment, folder_name(store, experiment))
        _restore_report(store, newest)
        first = _current_cells(store, newest) or newest
    query = {"viewStateShareKey": VIEW_KEY} if VIEW_TAG in first.tags else {}
    page = runs_page(first.experiment_id, **query)
    if address := server_address(workspace.tracking_uri):
        yield address + page
    else:
        with _server(workspace, port := _usual_port() if port is None else _free_port(port)):
            yield f"http://{HOST}:{port}{page}"


def _restore_report(store: Store, study: Experiment) -> None:
    """Mends the description's link, if what it leads to was deleted and the user may restore it."""
    try:
        if report := restored(store, study, folder_name(store, study), REPORT):
            report_holder(store, report.experiment_id)
    except FAILURES as error:
        if not is_refusal(error):
            raise


def _current_cells(store: Store, study: Experiment) -> Experiment | None:
    """The list of cells, unless the study has gone on since it was made."""
    cells = next(iter(companions(store, study, folder_name(store, study), CELLS)), None)
    if not cells or cells.lifecycle_stage != "active":
        return None
    if cells.tags.get(Tag.PUBLISHED) != manifest_digest(study):
        return None
    live = store.client.search_runs([study.experiment_id], "status = 'RUNNING'", max_results=1)
    return None if live else cells


def _usual_port() -> int:
    try:
        return _free_port(USUAL_PORT)
    except InputError:
        return _free_port(0)


def _free_port(port: int) -> int:
    try:
        with socket.create_server((HOST, port)) as probe:
            return int(probe.getsockname()[1])
    except (OSError, OverflowError) as error:
        raise InputError(f"--port {port} cannot be used: {error}. Give another.") from error


@contextmanager
def _server(workspace: Workspace, port: int) -> Iterator[None]:
    command = [sys.executable, "-m", "mlflow", "server", "--host", HOST, "--port", str(port)]
    command += [
        "--app-name",
        "latent-study",
        "--workers",
        "1",
        "--no-serve-artifacts",
        "--default-artifact-root",
        workspace.root.as_uri(),
    ]
    # In the environment, a password in the URI stays out of the list of processes.
    settings = {
        "MLFLOW_BACKEND_STORE_URI": workspace.tracking_uri,
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    with TemporaryFile("w+") as log:
        server = subprocess.Popen(
            command, env=os.environ | settings, stdout=log, stderr=log, process_group=0
        )
        try:
            while not _is_listening(port):
                if server.poll() is not None:
                    log.seek(0)
                    reason = log.read().strip().rpartition("\n")[2]
                    raise StoreError(f"MLflow's server did not start: {reason}")
                time.sleep(0.1)
            yield
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGTERM)
            server.wait()


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
