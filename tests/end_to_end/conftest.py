"""A study that can be stopped at a chosen step, and what must hold after any disturbance."""

import os
import shutil
import signal
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from record_support import run_here
from run_support import mlflow_runs, start, wait_for
from study import api
from study.core.workspace import Workspace
from study.planning.plan import make_plan

STUDY = """
seeds: 2
save_seconds: 0
data: {kind: features, path: data, target: b}
methods:
  M: {kind: "troubles.py:Held", steps: 100, width: {grid: [8, 9]}, classifier_width: 0}
"""


class Scene:
    """`folder` holds the study, its data and its method. `control` holds the test's switches."""

    def __init__(self, folder, control):
        self.folder, self.control, self.drivers = folder, control, []
        (folder / "data").mkdir(parents=True)
        control.mkdir(exist_ok=True)
        y = np.arange(90) % 3
        for seed, name in enumerate("ab"):
            x = np.random.default_rng(seed).normal(size=(90, 3)) + np.eye(3)[y]
            np.savez(folder / "data" / name, x=x, y=y)
        shutil.copy(Path(__file__).parents[1] / "troubles.py", folder)
        (folder / "s.yaml").write_text(STUDY)

    def start_held(self, step, *flags):
        """Starts the study, and returns once a worker waits at `step`."""
        self.release()
        (self.control / f"hold-{step}").touch()
        self.drivers.append(driver := start(self.folder, "run", "s.yaml", "--no-figures", *flags))
        wait_for(lambda: self.waiting() or driver.poll() is not None)
        assert driver.poll() is None, driver.communicate()[0]
        return driver

    def waiting(self):
        return [int(path.name.partition("-")[2]) for path in self.control.glob("waiting-*")]

    def release(self):
        for pattern in ("hold-*", "waiting-*"):
            for path in self.control.glob(pattern):
                path.unlink()

    def starts(self):
        return (self.control / "starts").read_text().splitlines()

    def assert_whole(self, store, expected, **place):
        runs = api.runs("s", **{"dir": self.folder / "studies"} | place)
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
def undisturbed(tmp_path_factory):
    calm = Scene(tmp_path_factory.mktemp("calm"), tmp_path_factory.mktemp("control"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONTROL", str(calm.control))
        run_here(make_plan(calm.folder / "s.yaml"), Workspace.at(calm.folder / "studies"))
    return api.runs("s", dir=calm.folder / "studies")


@pytest.fixture
def scene(tmp_path, monkeypatch, workspace):
    scene = Scene(tmp_path / "study", tmp_path / "control")
    shutil.copytree(workspace.root, scene.folder / "studies")
    monkeypatch.setenv("CONTROL", str(scene.control))
    yield scene
    for driver in scene.drivers:
        if driver.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(driver.pid, signal.SIGKILL)
        driver.stdout.close()
