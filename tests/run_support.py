"""Runs the real command, and reads what it recorded."""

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


def wait_for(condition, seconds=200):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)
    return value


def client(folder):
    return MlflowClient(f"sqlite:///{folder}/studies/mlflow.db")


def mlflow_runs(store, name):
    return store.search_runs([store.get_experiment_by_name(name).experiment_id])


def read_report(folder, name, file):
    return pd.read_csv(folder / "studies" / name / "report" / file, dtype={"run_id": str})


def environment(**changes):
    """The present environment with changes. None removes a variable."""
    return {name: value for name, value in (os.environ | changes).items() if value is not None}


def fresh(**changes):
    """An environment in which every process starts anew, and none is forked by the warm server."""
    return environment(WARM_SERVER=None, **changes)


def python_path(folder):
    """A value for `PYTHONPATH` that puts `folder` first."""
    return os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))


def needs_isolation():
    devices = Path("/proc/net/dev")
    lines = devices.read_text().splitlines()[2:] if devices.exists() else ["unknown"]
    # `head` is the cluster tests' own link, which leads only to their second node.
    alone = {line.partition(":")[0].strip() for line in lines} <= {"lo", "head"}
    needs(alone and os.geteuid() == 0, "root, and namespaces of its own with loopback alone")


def descendants(process):
    """The processes under this one. A fork of the warm server counts as its stand-in's child."""
    found = []
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(process.pid)
        found += parent.children()
        link = Path(os.environ.get("WARM_SERVER", os.devnull), str(parent.pid))
        if link.exists():
            found.append(psutil.Process(int(link.read_text())))
    return found + [below for child in found for below in descendants(child)]


def are_gone(processes):
    return not any(each.is_running() and each.status() != "zombie" for each in processes)
