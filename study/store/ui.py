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
from urllib.parse import urlsplit

from study.core.errors import InputError, StoreError
from study.core.workspace import Workspace
from study.store.client import Store
from study.store.errors import store_errors
from study.store.reader import unknown_study
from study.store.writer import update_artifact_paths

_HOST = "127.0.0.1"


@contextmanager
def serving(workspace: Workspace, name: str | None, port: int) -> Iterator[str]:
    """Yields a link that opens on the runs of the study, or of the latest one.

    No server is started if the store is an MLflow server already. Port 0 means any free port.
    """
    with store_errors():
        store = Store.open(workspace)
        experiments = store.study_experiments() if store else []
        matching = [experiment for experiment in experiments if name in (None, experiment.name)]
        if not store or not matching:
            raise unknown_study(workspace, name or "anything")
        for experiment in experiments:
            update_artifact_paths(store, experiment)
    newest = max(matching, key=lambda experiment: experiment.creation_time or 0)
    # Without this the UI opens on a page for language models, which shows no runs.
    page = f"/#/experiments/{newest.experiment_id}/runs?workflowType=machine_learning"
    address = urlsplit(workspace.tracking_uri)
    if address.scheme in ("http", "https"):
        root = f"{address.scheme}://{address.netloc.rpartition('@')[2]}{address.path.rstrip('/')}"
        yield root + page
    else:
        with _server(workspace, port := _free_port(port)):
            yield f"http://{_HOST}:{port}{page}"


def _free_port(port: int) -> int:
    try:
        with socket.create_server((_HOST, port)) as probe:
            return int(probe.getsockname()[1])
    except (OSError, OverflowError) as error:
        raise InputError(f"--port {port} cannot be used: {error}. Give another.") from error


@contextmanager
def _server(workspace: Workspace, port: int) -> Iterator[None]:
    command = [sys.executable, "-m", "mlflow", "server", "--host", _HOST, "--port", str(port)]
    command += [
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
        return probe.connect_ex((_HOST, port)) == 0
