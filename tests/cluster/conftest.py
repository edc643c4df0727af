"""Provides a small study that trains slowly until a test lets it finish."""

import shutil
from contextlib import chdir, redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path

import numpy as np
import pytest

from record_support import run_here
from run_support import client, mlflow_runs, wait_for
from study import api
from study.cli import main
from study.core.workspace import Workspace
from study.planning.plan import make_plan

STEPS = 600
# With this `save_seconds`, the only snapshots are those that a stop asks for.
STUDY = f"""
seeds: 2
save_seconds: 10000
data: {{kind: features, path: ../data, target: b}}
methods:
  M: {{kind: "slow.py:Slow", steps: {STEPS}, width: {{grid: [8, 9]}}, classifier_width: 0}}
"""


class SlowStudy:
    """The study `s`, of four runs, in `folder`."""

    def __init__(self, root):
        self.folder, self.control = root / "my 100% 'study' #1", root / "control"
        self.dir = self.folder / "studies"
        for folder in (self.folder, self.control, root / "data"):
            folder.mkdir(parents=True)
        y = np.arange(90) % 3
        for seed, name in enumerate("ab"):
            x = np.random.default_rng(seed).normal(size=(90, 3)) + np.eye(3)[y]
            np.savez(root / "data" / name, x=x, y=y)
        shutil.copy(Path(__file__).with_name("slow.py"), self.folder)
        (self.folder / "s.yaml").write_text(STUDY)
        (self.control / "steps").touch()
        (self.control / "slow").touch()

    def command(self, *arguments, expect=0):
        """Runs a `study` command in this process, and returns all that it printed."""
        with (
            chdir(self.folder),
            redirect_stdout(output := StringIO()),
            redirect_stderr(output),
            pytest.raises(SystemExit) as stopped,
        ):
            main(list(map(str, arguments)))
        assert stopped.value.code == expect, output.getvalue()
        return output.getvalue()

    def job(self):
        return api.job("s", dir=self.dir)

    def steps(self):
        """Returns the width, seed, step and process id of each step that a run has taken."""
        return [tuple(line.split()) for line in (self.control / "steps").read_text().splitlines()]

    def wait_until_training(self, stacks=2):
        """Waits until this many stacks have taken steps from now on."""
        known = len(self.steps())

        def is_training():
            assert (job := self.job()).is_active, job
            return len({step[3:] for step in self.steps()[known:]}) >= stacks

        wait_for(is_training, 300, every=1)

    def wait_until_ended(self):
        return wait_for(lambda: not (job := self.job()).is_active and job, 300, every=1)

    def hurry(self):
        (self.control / "slow").unlink()

    def assert_saved_and_closed(self, results=None):
        """Checks that each run that has started has a snapshot, and that none is left open."""
        results = results or self.folder
        started = {step[:2] for step in self.steps()}
        assert len(list(results.glob("studies/s/checkpoints/*.safetensors"))) == len(started)
        assert "RUNNING" not in {run.info.status for run in mlflow_runs(client(results), "s")}

    def assert_same_as(self, expected, runs=None):
        """Checks the results, and that no step was lost or trained twice."""
        runs = api.runs("s", dir=self.dir) if runs is None else runs
        assert list(runs.run_id) == list(expected.run_id)
        for metric in ("loss", "validation_loss", "target_accuracy"):
            np.testing.assert_allclose(runs[metric], expected[metric], rtol=1e-4)
        assert len(self.steps()) == len({step[:3] for step in self.steps()}) == 4 * STEPS


@pytest.fixture(scope="session")
def undisturbed(tmp_path_factory):
    """The runs of the slow study when nothing interrupts it."""
    reference = SlowStudy(tmp_path_factory.mktemp("reference"))
    reference.hurry()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONTROL", str(reference.control))
        patch.setenv("STUDY_KERNELS", "off")
        run_here(make_plan(reference.folder / "s.yaml"), Workspace.at(reference.dir))
    return api.runs("s", dir=reference.dir)


@pytest.fixture
def slow(tmp_path, monkeypatch, workspace):
    slow = SlowStudy(tmp_path)
    shutil.copytree(workspace.root, slow.dir)
    monkeypatch.setenv("CONTROL", str(slow.control))
    monkeypatch.setenv("STUDY_KERNELS", "off")  # Compiling them would take longer than training.
    return slow
