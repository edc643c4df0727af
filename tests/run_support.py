"""Runs the `study` command in a subprocess, and reads what it recorded."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil
from mlflow import MlflowClient

from skip_support import needs

COMMAND = [sys.executable, "-m", "study"]


def study(folder, *arguments, expect=0, **options):
    """Runs the command in `folder`, and checks that its exit status is `expect`."""
    result = subprocess.run(
        [*COMMAND, *arguments], cwd=folder, capture_output=True, text=True, timeout=300, **options
    )
    assert result.returncode == expect, result.stdout + result.stderr
    return result


def start(folder, *arguments, **options):
    """Starts the command in a process group of its own."""
    return subprocess.Popen(
        [*COMMAND, *arguments],
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        process_group=0,
        **options,
    )


def wait_for(condition, seconds=200, every=0.1):
    """Calls `condition` until it returns a true value, and returns that value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(every)
    return value


def client(folder):
    """Returns an MLflow client for the default store under `folder`."""
    return MlflowClient(f"sqlite:///{folder}/studies/mlflow.db")


def mlflow_runs(store, name):
    """Returns the MLflow runs of the study `name`."""
    return store.search_runs([store.get_experiment_by_name(name).experiment_id])


def read_report(folder, name, file):
    """Reads a CSV file from the report of the study `name`."""
    return pd.read_csv(folder / "studies" / name / "report" / file, dtype={"run_id": str})


def environment(**changes):
    """Returns the current environment with changes. A value of None removes a variable."""
    return {name: value for name, value in (os.environ | changes).items() if value is not None}


def fresh(**changes):
    """Returns an environment in which no process is forked by the warm server."""
    return environment(WARM_SERVER=None, **changes)


def python_path(folder):
    """Returns a value for `PYTHONPATH` that puts `folder` first."""
    return os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))


def needs_isolation():
    """Skips the test unless it runs as root, in a network namespace with no outside link."""
    devices = Path("/proc/net/dev")
    lines = devices.read_text().splitlines()[2:] if devices.exists() else ["unknown"]
    # `head` is the cluster tests' own link, which leads only to their second node.
    isolated = {line.partition(":")[0].strip() for line in lines} <= {"lo", "head"}
    needs(isolated and os.geteuid() == 0, "root, and namespaces of its own with loopback alone")


def descendants(process):
    """Returns all processes under `process`, including their forks of the warm server."""
    children = []
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(process.pid)
        children += parent.children()
        link = Path(os.environ.get("WARM_SERVER", os.devnull), str(parent.pid))
        if link.exists():
            children.append(psutil.Process(int(link.read_text())))
    return children + [descendant for child in children for descendant in descendants(child)]


def are_gone(processes):
    """Tells whether all the processes have ended."""
    return not any(map(_is_alive, processes))


def _is_alive(process):
    try:
        return process.is_running() and process.status() != "zombie"
    except psutil.NoSuchProcess:  # It ended between the two questions.
        return False
