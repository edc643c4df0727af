"""A user's code from the first run to a check on another machine, with the real commands."""

import re
import shutil

import psutil
import pytest

from code_support import FUNCTION, WAYS, Project
from run_support import environment, fresh, read_report, study

pytestmark = pytest.mark.ray


def test_versions_of_code_are_trained_shared_and_cleaned(tmp_path):
    mine = Project(tmp_path / "mine", "a sibling in a package")
    _, head, body, _ = WAYS["a relative file"]
    mine.write("f.py", FUNCTION.format(head=head, body=body))
    mine.write("conf/v.txt", "3")
    mine.list(Class=mine.kind, Function="f.py:Mine")
    study(mine.folder, "run", "s.yaml", "--no-figures")
    kinds = re.findall(r"^(\S+:Mine@\w+) ", study(mine.folder, "status", "s").stdout, re.M)
    before = dict(zip(("OldFunction", "OldClass"), sorted(kinds), strict=True))

    mine.edit(1, 2)
    mine.write("conf/v.txt", "4")
    mine.list(Class=mine.kind, Function="f.py:Mine", **before)
    printed = study(mine.folder, "run", "s.yaml", "--no-figures", "--set=seeds=2").stdout
    assert "8 runs, 2 done already" in printed
    assert "conf/v.txt changed since f.py:Mine@" in printed
    runs = read_report(mine.folder, "s", "runs.csv")
    expected = {"Class": {2}, "Function": {4}, "OldFunction": {3}, "OldClass": {1}}
    assert runs.groupby("label").value.agg(set).to_dict() == expected

    study(mine.folder, "pack", "s", "--output", "../s.zip", env=fresh())
    assert "got 8 runs from mine" in study(tmp_path, "import", "s", "mine", env=fresh()).stdout
    assert "Add --yes" in study(mine.folder, "clean", "s.yaml", env=fresh()).stdout
    shutil.rmtree(mine.folder)
    stranger = environment(XDG_CACHE_HOME=str(tmp_path / "stranger"), WARM_SERVER=None)
    printed = study(tmp_path, "verify", "s.zip", "--trust-code", env=stranger).stdout
    assert "Trained 5 of 8 runs again. All their scores agree" in printed


PRINTING = """
import ctypes, os, subprocess, time
from torch import nn

def main(data, report, hangs=False):
    print("epoch 1")
    subprocess.run(["echo", "\\x1b[31mfrom a helper"])
    breakpoint()
    print("process", os.getpid())
    time.sleep(1000 * hangs)
    report(nn.Linear(64, 10))

class Net(nn.Linear):
    def __init__(self, shape, outputs):
        super().__init__(*shape, outputs)

    def forward(self, x):
        print("rows", len(x))
        if not self.training and len(x) in range(199, 201):
            ctypes.string_at(0)
        return super().forward(x)
"""


def test_what_a_run_prints_is_kept_also_if_it_hangs_or_crashes(tmp_path):
    (tmp_path / "m.py").write_text(PRINTING)
    (tmp_path / "s.yaml").write_text(
        "seeds: 1\nretries: 0\nstall_minutes: 0.2\n"
        "data: {kind: rotated_digits, domains: 9}\nmethods:\n"
        "  Script: {kind: 'm.py:main', hangs: {grid: [true, false]}}\n"
        "  Net: {kind: erm, steps: 6, checkpoints: 1, encoder: 'm.py:Net'}\n"
    )
    assert (
        "breakpoint() is skipped"
        in study(tmp_path, "run", "s.yaml", "--no-figures", expect=1).stderr
    )
    status = study(tmp_path, "status", "s", expect=1).stdout
    assert re.search(r"\(Script hangs=true seed=0\)\n  \S*m.py:10, in main\n", status)
    assert "  | epoch 1\n  | from a helper\n" in status
    assert not psutil.pid_exists(int(re.search(r"process (\d+)", status)[1]))
    assert re.search(r"\(Net seed=0\)\n  \S*m.py:20, in forward\n", status)
    assert status.count("  | rows 96\n") == 6
    finished = read_report(tmp_path, "s", "runs.csv").query("status == 'finished'").iloc[0]
    artifacts = tmp_path / "studies" / "s" / "artifacts" / finished.mlflow_run_id / "artifacts"
    assert (artifacts / "output.txt").read_text().startswith("epoch 1\n")
