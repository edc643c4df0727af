"""Provides a fast start for the command, and a study that can be paused at a chosen step."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest

from record_support import run_here
from run_support import environment, mlflow_runs, python_path, start, wait_for
from study import api
from study.core.workspace import Workspace
from study.launch.ray_tune.environment import DRIVER
from study.planning.plan import make_plan

THIS_FOLDER = Path(__file__).parent
STUDY = """
seeds: 2
save_seconds: 0
data: {kind: features, path: data, target: b}
methods:
  M: {kind: "troubles.py:Held", steps: 100, width: {grid: [8, 9]}, classifier_width: 0}
"""


class PausableStudy:
    """A small study whose workers can be paused at a chosen step, so a test can disturb them.

    `folder` holds the study file, its data and its method. `control` holds the files through
    which the test and the workers signal to each other.
    """

    def __init__(self, folder, control):
        self.folder, self.control, self.drivers = folder, control, []
        (folder / "data").mkdir(parents=True)
        control.mkdir(exist_ok=True)
        y = np.arange(90) % 3
        for seed, name in enumerate("ab"):
            x = np.random.default_rng(seed).normal(size=(90, 3)) + np.eye(3)[y]
            np.savez(folder / "data" / name, x=x, y=y)
        shutil.copy(THIS_FOLDER.parent / "troubles.py", folder)
        (folder / "s.yaml").write_text(STUDY)

    def start_and_pause_at(self, step, *flags):
        """Starts the study, and returns once a worker waits at `step`."""
        self.release()
        (self.control / f"hold-{step}").touch()
        self.drivers.append(driver := start(self.folder, "run", "s.yaml", "--no-figures", *flags))
        wait_for(lambda: self.waiting() or driver.poll() is not None)
        assert driver.poll() is None, driver.communicate()[0]
        return driver

    def waiting(self):
        """Returns the process ids of the paused workers."""
        return [int(path.name.partition("-")[2]) for path in self.control.glob("waiting-*")]

    def release(self):
        """Lets the paused workers continue."""
        for pattern in ("hold-*", "waiting-*"):
            for path in self.control.glob(pattern):
                path.unlink()

    def starts(self):
        """Returns a line for each time that a run has started from step 0."""
        return (self.control / "starts").read_text().splitlines()

    def assert_complete(self, store, expected, **store_flags):
        """Checks that each run is recorded once, with a full curve and the expected results."""
        runs = api.runs("s", **{"dir": self.folder / "studies"} | store_flags)
        recorded = mlflow_runs(store, "s")
        assert sorted(run.info.run_id for run in recorded) == sorted(runs.mlflow_run_id)
        assert [run.info.status for run in recorded] == ["FINISHED"] * 4
        for run in recorded:
            curve = store.get_metric_history(run.info.run_id, "loss")
            assert sorted(point.step for point in curve) == list(range(10, 101, 10))
        assert list(runs.run_id) == list(expected.run_id)
        for metric in ("loss", "validation_loss", "target_accuracy"):
            np.testing.assert_allclose(runs[metric], expected[metric], rtol=1e-4)


@pytest.fixture(scope="session")
def warm_server():
    """Starts `warm_server.py`, and yields the folder in which it listens."""
    # The command sets these before it imports Ray.
    switches = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
    with (
        TemporaryDirectory() as folder,
        subprocess.Popen(
            [sys.executable, "-u", THIS_FOLDER / "warm_server.py", folder],
            stdin=subprocess.PIPE,
            env=environment(**DRIVER | switches),
        ) as server,
    ):
        wait_for(lambda: Path(folder, "socket").exists() or server.poll() is not None)
        yield folder


@pytest.fixture(scope="module", autouse=True)
def _warm_start(warm_server, tmp_path_factory):
    """The command and Ray's workers are forks of the warm server, unless a test asks for `fresh`.

    They share a cache folder, so the C kernels are compiled once.
    """
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WARM_SERVER", warm_server)
        patch.setenv("PYTHONPATH", python_path(THIS_FOLDER / "warm_hook"))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
        yield


@pytest.fixture(autouse=True)
def _own_cache():
    """Overrides the fixture that gives each test an empty cache folder."""


@pytest.fixture(scope="session")
def undisturbed(tmp_path_factory):
    """Returns the results of the pausable study when nothing interrupts it."""
    reference = PausableStudy(
        tmp_path_factory.mktemp("reference"), tmp_path_factory.mktemp("control")
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONTROL", str(reference.control))
        run_here(make_plan(reference.folder / "s.yaml"), Workspace.at(reference.folder / "studies"))
    return api.runs("s", dir=reference.folder / "studies")


@pytest.fixture
def pausable(tmp_path, monkeypatch, workspace):
    """Yields a `PausableStudy`, and afterwards kills any of its drivers that still run."""
    pausable = PausableStudy(tmp_path / "study", tmp_path / "control")
    shutil.copytree(workspace.root, pausable.folder / "studies")
    monkeypatch.setenv("CONTROL", str(pausable.control))
    yield pausable
    for driver in pausable.drivers:
        if driver.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(driver.pid, signal.SIGKILL)
        driver.stdout.close()
