"""A user's training function, as a method."""

import os
import signal
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch
from ray import cloudpickle

from engine_support import train
from record_support import planned, run_file
from study import api
from study.core.events import Checkpoint, Snapshot
from study.core.snapshots import step_of
from study.training.engine import Job, Limits, train_stack

STUDY = """
seeds: 2
data: {kind: rotated_digits, domains: 2}
methods:
  Mine: {kind: "train.py:main"}
"""
HEAD = "import os, subprocess\nimport torch\nfrom torch import nn\n"


@pytest.fixture
def plan_of(tmp_path):
    def plan(code, *overrides):
        (tmp_path / "train.py").write_text(HEAD + code)
        return planned(tmp_path, STUDY, *overrides)

    return plan


def job_of(plan, seed=0):
    configuration = plan.runs[0].configuration
    data = configuration.data.settings.build({}, 0)
    return configuration.method, Job(configuration.component.settings, data, seed)


def outcome_of(plan, seed=0):
    method, only = job_of(plan, seed)
    return train(method, [only])[0]


def test_arguments_are_settings_and_the_seed_decides_the_result(plan_of):
    code = """
torch.manual_seed(5)
def main(data, report, seed, decay=0, deep=False, name=None, layer=nn.Linear, **more):
    shown = report(layer(data.features, data.outputs), step=7, decay=decay, run=seed, deep=deep)
    assert "source_accuracy" in shown and not any("target" in name for name in shown)
"""
    plan = plan_of(code, "methods.Mine.decay=1e-3", "methods.Mine.deep=true")
    first, again, other = (outcome_of(plan, seed) for seed in (0, 0, 1))
    assert first.weights == again.weights != other.weights
    assert {"step": 7, "decay": pytest.approx(1e-3), "run": 1, "deep": 1} == {
        name: other.selected["last"][name] for name in ("step", "decay", "run", "deep")
    }
    with pytest.raises(api.InputError, match="Did you mean decay"):
        plan_of(code, "methods.Mine.dekay=1")


def test_imported_files_are_in_the_run_id_and_travel_with_the_method(tmp_path, plan_of):
    code = "def main(data, report):\n    from models.net import make\n    return make(data)"
    (tmp_path / "models").mkdir()
    net = tmp_path / "models" / "net.py"
    net.write_text(f"{HEAD}def make(data): return nn.Linear(data.features, data.outputs)")
    plan = plan_of(code)
    net.write_text("raise RuntimeError")
    assert plan_of(code).runs[0].run.id != plan.runs[0].run.id
    method, only = job_of(plan)
    method, settings = cloudpickle.loads(cloudpickle.dumps((method, only.settings)))
    assert train(method, [Job(settings, only.data, 0)])[0].status == "finished"
    assert "models" not in sys.modules


def test_probabilities_score_as_their_logits_do(plan_of):
    code = """
def main(data, report):
    model = nn.Linear(data.features, data.outputs)
    report(model)
    report(lambda x: model(x).softmax(1).numpy())
"""
    logits, probabilities = outcome_of(plan_of(code)).curve
    assert probabilities == pytest.approx(logits | {"step": 2}, abs=1e-4)


def test_a_fixed_seed_is_noted_and_a_model_that_is_not_finite_has_diverged(plan_of):
    code = "def main(data, report):\n    torch.manual_seed(9)\n    return nn.Linear(64, 10)"
    assert "sets its own seed" in outcome_of(plan_of(code)).note
    code = "def main(data, report):\n    report(lambda x: x[:, :10] * torch.nan)"
    assert outcome_of(plan_of(code)).status == "diverged"


def test_a_function_that_must_pause_is_stopped_and_starts_again_later(plan_of):
    code = """
def main(data, report):
    model = nn.Linear(64, 10)
    report(model, helper=subprocess.Popen(["sleep", "600"]).pid, own=os.getpid())
    optimizer = torch.optim.SGD(model.parameters())
    while True:
        optimizer.step()
"""
    method, only = job_of(plan_of(code))
    events = []
    events += train_stack(method, [only], limits=Limits(is_asked_to_pause=lambda: bool(events)))
    assert [type(event) for event in events] == [Checkpoint, Snapshot]
    assert step_of(events[-1].content) == 0
    for process in (int(events[0].metrics[name]) for name in ("own", "helper")):
        with suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
            psutil.Process(process).wait(0.5)
        assert not psutil.pid_exists(process) or psutil.Process(process).status() == "zombie"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("pass", "must call report"),
        ("report(nn.Linear(64, 3))", "needs data.outputs = 10"),
        ("report(lambda x: (x, x))", "choose one"),
        ("report(nn.Linear(64, 10), target_accuracy=1)", "computes target_accuracy itself"),
        ("report(loss=1)", "needs the model"),
        ("[report(nn.Linear(64, 10), step=1) for _ in 'ab']", "steps must rise"),
        ("raise SystemExit(3)", "called exit"),
        ("report(nn.Linear(64, 10), loss=torch.ones(3))", r"Tensor of shape \(3,\) as loss"),
        ("report(nn.Linear(64, 10), name='a')", r"^\S*train.py:5, in main\n.*\n.*a str as name"),
        ("report(nn.Linear(64, 10), 0.3)", "not a whole number"),
        ("os._exit(4)", "ended itself with the status 4"),
        ("os.kill(os.getpid(), 9)", "ended by SIGKILL"),
        ("import ctypes; ctypes.string_at(0)", r"(?s)^\S*train.py:5, in main.*ended by SIGSEGV"),
    ],
)
def test_a_mistake_in_training_is_named(plan_of, body, message):
    with pytest.raises(Exception, match=message):
        outcome_of(plan_of(f"def main(data, report):\n    {body}"))


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def main(args): pass", "must take data and report"),
        ("def main(data, report, kind=1): pass", "needs another name"),
        ("def main(data, report, lr): pass", "lr is missing"),
        ("def main(data, report): pass\nraise SystemExit", "__main__"),
    ],
)
def test_a_function_that_cannot_be_called_is_refused_in_the_plan(plan_of, code, message):
    with pytest.raises(api.InputError, match=message):
        plan_of(code)


def test_study_check_finds_a_generator_that_is_not_seeded(tmp_path, plan_of):
    plan_of("""
import numpy
def main(data, report):
    weights = torch.tensor(numpy.random.default_rng().random((64, 10))).float()
    return lambda x: x @ weights
""")
    problems = [check.problem for check in api.check(tmp_path / "s.yaml") if check.problem]
    assert "seed argument" in problems[0]


def test_every_module_is_scored_in_evaluation_mode_and_trains_on(plan_of):
    code = """
class Net(nn.Linear):
    def predict(self, x):
        return self(nn.functional.dropout(x, 0.9, self.training))

def main(data, report):
    model, frozen = Net(64, 10), nn.Dropout().eval()
    model.frozen = frozen
    for given in (model, model.predict, lambda x: model.predict(x)):
        report(given)
        assert model.training and not frozen.training
"""
    plain, *others = (point["validation_loss"] for point in outcome_of(plan_of(code)).curve)
    assert others == [plain, plain]


def test_what_a_script_sets_stays_in_its_own_process(plan_of, tmp_path):
    code = """
import argparse, signal, threading
torch.set_default_dtype(torch.float64)
os.environ["SET_BY_SCRIPT"] = "1"
os.chdir(os.path.dirname(__file__))
argparse.ArgumentParser().parse_args()

def main(data, report):
    argparse.ArgumentParser().parse_args()
    signal.signal(signal.SIGINT, print)
    assert threading.current_thread() is threading.main_thread()
    assert not signal.pthread_sigmask(signal.SIG_BLOCK, ()) and os.environ["SET_BY_SCRIPT"]
    assert not hasattr(torch, "left") and torch.zeros(1).dtype == torch.float64
    torch.left = True
    return nn.Linear(64, 10)
"""
    folder, plan = Path.cwd(), plan_of(code)
    assert [outcome_of(plan).status for _ in range(2)] == ["finished"] * 2
    assert (torch.get_default_dtype(), Path.cwd()) == (torch.float32, folder)
    assert "SET_BY_SCRIPT" not in os.environ


def test_under_a_job_sigterm_reaches_the_function_and_its_run_is_not_counted(plan_of, monkeypatch):
    code = """
import signal
def main(data, report):
    caught = []
    signal.signal(signal.SIGTERM, lambda *_: caught.append(1))
    os.kill(os.getpid(), signal.SIGTERM)
    report(nn.Linear(64, 10), caught=len(caught))
"""
    method, only = job_of(plan_of(code))
    monkeypatch.setattr("study.training.scripts.fork_server._idle", [])
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    signal.raise_signal(signal.SIGTERM)
    try:
        checkpoint, last = train_stack(method, [only])
    finally:
        signal.sigwait({signal.SIGTERM})
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})
    assert checkpoint.metrics["caught"] == 1
    assert isinstance(last, Snapshot) and last.paused


@pytest.mark.parametrize("platform", ["linux", pytest.param("darwin", marks=pytest.mark.slow)])
def test_a_script_ends_as_python_ends_it_and_hides_no_module_from_a_library(
    plan_of, tmp_path, monkeypatch, platform
):
    (tmp_path / "colorsys.py").write_text("raise RuntimeError")
    code = f"""
import atexit
log = open("{tmp_path}/log", "a")
def main(data, report):
    from PIL import ImageColor
    atexit.register(log.write, str(ImageColor.getrgb("hsl(0, 0%, 0%)")))
    return nn.Linear(64, 10)
"""
    plan = plan_of(code)
    monkeypatch.setattr("study.training.scripts.runner.sys", SimpleNamespace(platform=platform))
    with plan.runs[0].run.method.running():
        assert [outcome_of(plan).status for _ in range(2)] == ["finished"] * 2
    assert (tmp_path / "log").read_text() == "(0, 0, 0)" * 2


READS = [
    "float(open('conf/v.txt').read())",
    "float(open('beside.txt').read())",
    "numpy.loadtxt('conf/v.txt')",
    "numpy.loadtxt('../shared.txt')",
    "numpy.loadtxt(os.path.abspath('conf/v.txt'))",
    "float((Path.cwd() / 'conf' / 'v.txt').read_text())",
    "float(open(glob.glob('conf/*.txt')[0]).read())",
    "float(next(Path('conf').glob('*.txt')).read_text())",
    "float(open('conf/' + os.listdir('conf')[0]).read())",
    "os.path.isdir('conf') * os.path.getsize('conf/v.txt') * float(open('conf/v.txt').read())",
]


@pytest.mark.parametrize("read", READS)
def test_files_beside_the_study_and_the_script_are_found_and_never_changed(
    tmp_path, workspace, read
):
    home = tmp_path / "home"
    inputs = [home / "conf" / "v.txt", home / "src" / "beside.txt", tmp_path / "shared.txt"]
    for file in (*inputs, best := home / "out" / "best.pt"):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("1")
    (home / "src" / "train.py").write_text(f"""{HEAD}
import glob, numpy
from pathlib import Path
def main(data, report):
    if os.path.exists("out/best.pt"):
        os.remove("out/best.pt")
    torch.save(nn.Linear(64, 10).state_dict(), "out/best.pt")
    (model := nn.Linear(64, 10)).load_state_dict(torch.load("out/best.pt"))
    report(model, value={read})
""")
    (home / "s.yaml").write_text(
        STUDY.replace("train.py", "src/train.py").replace("s: 2\n", "s: 1\n")
    )
    for value in (1, 2):
        for file in inputs:
            file.write_text(str(value))
        assert [run_file(home / "s.yaml", workspace)[1] for _ in range(2)] == [1, 0]
        runs = api.runs("s", dir=workspace.root)
        assert list(runs.status) == ["finished"], runs.note[0]
        assert list(runs.value) == [value]
    assert best.read_text() == "1"
    (home / "conf" / "new.txt").write_text("2")
    is_listed = "glob" in read or "listdir" in read
    assert api.plan(home / "s.yaml", dir=workspace.root).done == (not is_listed)


@pytest.mark.parametrize("start", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_a_loaders_workers_have_the_code_and_its_files_under_a_long_tmpdir(
    tmp_path, monkeypatch, start
):
    (long := tmp_path / ("t" * 120)).mkdir()
    monkeypatch.setenv("TMPDIR", str(long))
    monkeypatch.setattr(tempfile, "tempdir", str(long))
    (tmp_path / "v.txt").write_text("7")
    # Python has a module of this name too.
    (tmp_path / "code.py").write_text(f"""{HEAD}
class Rows(torch.utils.data.TensorDataset):
    def __getitem__(self, row):
        return torch.tensor(int(open("v.txt").read()))

def main(data, report):
    loader = torch.utils.data.DataLoader(
        Rows(data.x[:1]), num_workers=1, multiprocessing_context="{start}", timeout=100
    )
    report(nn.Linear(64, 10), value=next(iter(loader)))
""")
    plan = planned(tmp_path, STUDY.replace("train.py", "code.py"))
    (tmp_path / "code.py").write_text("raise RuntimeError")
    assert outcome_of(plan).curve[0]["value"] == 7
    assert "v.txt" in plan.runs[0].run.method.code.files.contents


MIXING = """
from study.plugins import builtin

def mixed(x):
    guesses = x[:, :1].T[None]
    smooth = nn.functional.avg_pool1d(guesses, 31, 1, 15)[0].T
    return torch.cat([-smooth, smooth], 1)

def main(data, report):
    ordered = (data.x_target[:, 1].diff() > 0).float().mean()
    report(mixed, ordered=ordered)

def row_by_row(data, report):
    report(lambda x: torch.cat([-x[:, :1], x[:, :1]], 1))

class Mixing(builtin("erm")):
    def predict(self, x, domains):
        return mixed(x[0])[None]
"""


@pytest.mark.parametrize("name", ["main", "Mixing", "row_by_row"])
def test_the_order_of_the_targets_file_gives_nothing_away(plan_of, tmp_path, name):
    y, random = np.arange(1200) // 600, np.random.default_rng(0)
    for domain in "ab":
        x = np.c_[y - 0.5 + random.normal(size=1200), np.arange(1200) + random.uniform(size=1200)]
        np.savez(tmp_path / domain, x=x, y=y)
    data = f"data={{kind: features, path: {tmp_path}, target: b, scale: none, keep: [2]}}"
    steps = ["methods.Mine.steps=1"] if name == "Mixing" else []
    plan = plan_of(MIXING, data, f"methods.Mine.kind={tmp_path}/train.py:{name}", *steps)
    configuration = plan.runs[0].configuration
    only = Job(configuration.component.settings, configuration.data.built(0), 0)
    (outcome,) = train(configuration.method, [only])
    metrics = outcome.selected["last"]
    if name == "row_by_row":
        assert outcome.predictions.checkpoints[0].classes == (x[:, 0] > 0).tolist()
    else:
        # In the file's order, the mean of 31 neighbours would be right nearly every time.
        assert metrics["target_accuracy"] < 0.62
        assert metrics.get("ordered", 0.5) == pytest.approx(0.5, abs=0.05)
