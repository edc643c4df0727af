"""`study try`, and the tracebacks that it shares with `check` and `status`."""

import logging
import re
import subprocess
import sys
from pathlib import Path

import pytest

from record_support import run_file
from study import api
from study.cli import main
from study.trained.trying import LossTerms

CODE = """
import torch
from torch import nn
from study.plugins import builtin

class Net(nn.Linear):
    def __init__(self, shape, outputs, extra=0):
        super().__init__(shape[0] + extra, outputs)

    def forward(self, x):
        print("rows", tuple(x.shape), x.sum().item() != 0)
        return super().forward(x)  # shapes

class Mine(builtin("erm")):
    class Settings(builtin("erm").Settings):
        fault: str = "none"

    def loss(self, batch):
        z, loss = self.phi(batch.x, batch.domains), super().loss(batch)["loss"]
        hidden = z.masked_fill(z > 1e9, -torch.inf).mean((1, 2))
        if self.settings.fault == "value" and batch.step == 4:
            hidden = (-z.abs()).log().mean((1, 2))  # value
        if self.settings.fault == "gradient" and batch.step == 4:
            hidden = (z - z).sqrt().mean((1, 2))  # gradient
        if self.settings.fault == "stop" and batch.step == 1:
            breakpoint()
        return {"hidden": hidden, "loss": loss + 0.01 * hidden}

def script(data, report, fails=False):
    print("epoch 1")
    open("out.txt", "w").close()
    report(nn.Linear(data.features + fails, data.outputs), loss=0.5)  # script
"""
STUDY = """
seeds: [3, 4]
data: {kind: domain_shift, domains: 3, samples: 100, classes: 2, test_rows: 0, n_s: 1}
methods:
  Base: {kind: erm, steps: 6, checkpoints: 2}
  Mine: {kind: "m.py:Mine", steps: 6, checkpoints: 2, lr: {grid: [0.01, 0.1]}}
  Net: {kind: erm, steps: 6, checkpoints: 2, encoder: "m.py:Net"}
  Script: {kind: "m.py:script"}
"""


def line_of(mark):
    return next(i for i, line in enumerate(CODE.splitlines(), 1) if line.endswith(f"# {mark}"))


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.py").write_text(CODE)
    Path("s.yaml").write_text(STUDY)


def only(label):
    return [
        f"methods.{other}=null" for other in ("Base", "Mine", "Net", "Script") if other != label
    ]


def test_it_gives_the_studys_scores_and_records_nothing(workspace, capsys):
    before, tried, events = set(Path().rglob("*")), {}, []
    for label, where in (("Mine", {"lr": "1e-1"}), ("Net", {}), ("Script", {})):
        tried[label] = api.try_run(
            "s.yaml", label=label, where=where, seed=4, on_event=events.append
        )
    assert {path.parts[0] for path in set(Path().rglob("*")) - before} <= {"cache"}
    assert events[0].name == "Mine lr=0.1 seed=4"
    assert [e.step for e in events if isinstance(e, LossTerms)] == [*range(1, 7)] * 2
    printed = capsys.readouterr().out.splitlines()
    assert (printed.count("rows (128, 3) True"), printed[-1]) == (6, "epoch 1")

    run_file("s.yaml", workspace)
    runs = api.runs("s").query("seed == 4").groupby("label").last()
    for label, attempt in tried.items():
        assert attempt.scores["validation_loss"] == pytest.approx(runs.validation_loss[label], 1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "Min"}, "Did you mean Mine"),
        ({"where": {"lr": 3}}, "No cell has the lr 3"),
        ({"where": {"lrr": 3}}, "no axis of these cells. Did you mean lr"),
    ],
)
def test_a_cell_that_is_not_there_is_refused(options, message):
    with pytest.raises(api.InputError, match=message):
        api.try_run("s.yaml", **options)


@pytest.mark.parametrize(
    ("fault", "first"),
    [("value", "First, log gives NaN"), ("gradient", "derivative of sqrt gives")],
)
def test_a_diverged_run_is_replayed_up_to_its_first_bad_value(workspace, fault, first):
    run_file("s.yaml", workspace, *only("Mine"), f"methods.Mine.fault={fault}", "seeds=1")
    (note,) = api.status("s").notes
    Path("m.py").write_text(CODE.replace("batch.step == 4", "False"))
    events = []
    attempt = api.try_run(note.run_id, on_event=events.append)
    assert (note.status, attempt.status, events[-1].step) == ("diverged", "diverged", 5)
    assert attempt.problem.startswith(f"m.py:{line_of(fault)}, in loss\n    hidden = (")
    assert "After step 5" in attempt.problem and first in attempt.problem
    assert "add --edited" in events[0].notes[0]
    assert api.try_run(note.run_id, edited=True).status == "finished"


def test_a_built_in_method_that_diverges_says_when():
    attempt = api.try_run("s.yaml", ["methods.Base.lr=1e30"], label="Base")
    assert re.fullmatch(
        r"After step \d, .* gives (NaN|infinity), on inputs from .*", attempt.problem
    )


@pytest.mark.parametrize(
    ("label", "change", "mark"), [("Net", "extra=1", "shapes"), ("Script", "fails=true", "script")]
)
def test_try_check_and_status_lead_with_the_users_line_once(workspace, caplog, label, change, mark):
    overrides = [*only(label), f"methods.{label}.{change}"]
    with caplog.at_level(logging.WARNING, "study"):
        (checked,) = [check.problem for check in api.check("s.yaml", overrides) if check.problem]
    assert checked in caplog.text
    run_file("s.yaml", workspace, *overrides)
    (note,) = api.status("s").notes
    replayed = api.try_run(note.run_id)
    for text in (checked, note.text, api.try_run("s.yaml", overrides).problem, replayed.problem):
        assert re.match(
            rf"\S*m.py:{line_of(mark)}, in \w+\n(  .*\n)+RuntimeError: mat1 and mat2", text
        )
        assert "torch" not in text
    assert re.match(rf"\S*m.py:{line_of(mark)}: RuntimeError", note.gist)


@pytest.mark.parametrize("command", ["try", "check", "plan"])
@pytest.mark.parametrize(
    "fault",
    ["    declines = classmethod(lambda *_: 1 / 0)", "    def __init__(*_): 1 / 0", "    def f(:"],
)
def test_an_error_while_planning_names_the_users_line_too(capsys, command, fault):
    Path("m.py").write_text(CODE.replace("    class Settings(", f"{fault}\n    class Settings("))
    with pytest.raises(SystemExit, match="2"):
        main([command, "s.yaml"])
    printed = capsys.readouterr().err
    assert printed.count("m.py:15") == 1 and "Traceback" not in printed


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "status", "answer"),
    [
        ("--set methods.Mine.fault=stop", 0, "Target accuracy"),
        ("--set methods.Mine.fault=gradient --pdb", 1, "sqrt"),
    ],
)
def test_the_command_opens_a_debugger_in_the_users_frame(arguments, status, answer):
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "study",
        "try",
        "s.yaml",
        *arguments.split(),
    ]
    result = subprocess.run(command, input="p z.shape\nc\n", capture_output=True, text=True)
    assert result.returncode == status, result.stderr[-2000:]
    assert "torch.Size([1, 128, 3])" in result.stdout and answer in result.stdout
    assert re.search(r"^step 1 +loss \S+  hidden ", result.stdout, re.MULTILINE)
    assert not re.search(
        r"\| +(ray|mlflow|sklearn|pandas|torch._dynamo)$", result.stderr, re.MULTILINE
    )
