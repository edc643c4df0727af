"""Results of code that has changed are pointed out, and `--retrain` replaces them safely."""

import shutil
import signal
from pathlib import Path

import pytest
from mlflow.entities import ViewType

from record_support import finished, planned, record, run_here
from run_support import client, mlflow_runs
from study import api
from study.core import code_version
from study.core.events import Outcome
from study.core.records import Status
from study.core.snapshots import Snapshots
from study.launch.budget import TimeBudget
from study.store import run_record
from study.store.recorder import recording
from study.store.writer import Writer

STUDY = """
seeds: 2
data: {kind: rotated_digits}
methods:
  ERM: {kind: erm, <<: &small {steps: 4, checkpoints: 2, width: 8}}
  DAN: {kind: dan, <<: *small}
"""
DAN = "methods/adaptation/dan.py"


@pytest.fixture
def edit(tmp_path, monkeypatch):
    """Edits a file in a copy of the package, which is the one that gets hashed."""

    def forget():
        for function in (code_version.code_version, code_version._source, run_record._is_outdated):
            function.cache_clear()

    def append_to(name):
        with (tmp_path / "study" / name).open("a") as file:
            file.write("\n")
        forget()

    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(code_version._PACKAGE, tmp_path / "study", ignore=ignore)
    monkeypatch.setattr(code_version, "_PACKAGE", tmp_path / "study")
    forget()
    yield append_to
    forget()


@pytest.fixture
def recorded(tmp_path, workspace, edit):
    plan = planned(tmp_path, STUDY)
    with recording(workspace, "s") as recorder:
        recorder.set_manifest(plan.manifest)
        for planned_run in plan.runs:
            record(recorder, planned_run.run, finished(0.5))
    return plan


@pytest.mark.parametrize(
    ("file", "labels"),
    [
        (DAN, ["DAN"]),
        ("nn/kernels/mlp.c", ["ERM", "DAN"]),
        ("nn/kernels/vectors.h", ["ERM", "DAN"]),
        ("training/loop.py", ["ERM", "DAN"]),
        ("methods/parts/networks.py", ["ERM", "DAN"]),
        ("datasets/synthetic/rotated_digits.py", ["ERM", "DAN"]),
        ("methods/generative/imsda.py", []),
        ("launch/scheduler.py", []),
    ],
)
def test_an_edit_outdates_the_runs_that_used_the_file(
    tmp_path, workspace, recorded, edit, file, labels
):
    edit(file)
    assert api.status("s", dir=workspace.root).outdated == dict.fromkeys(labels, 2)
    outline = api.plan(tmp_path / "s.yaml", dir=workspace.root)
    assert (outline.done, any("--retrain" in text for text in outline.warnings)) == (
        4,
        bool(labels),
    )
    assert api.plan(tmp_path / "s.yaml", retrain=True, dir=workspace.root).done == 4 - 2 * len(
        labels
    )


def test_retrain_replaces_the_outdated_runs_once(tmp_path, workspace, recorded, edit):
    edit(DAN)
    report = api.report("s", figures=False, dir=workspace.root)
    assert (
        "2 runs of DAN used training code that has changed"
        in (report.folder / "index.html").read_text()
    )
    assert run_here(recorded, workspace)[1] == []
    assert run_here(recorded, workspace, retrain=True)[1] == [(2, 4)]
    assert run_here(recorded, workspace, retrain=True)[1] == []
    runs = api.runs("s", select="last", dir=workspace.root)
    assert list(runs.step) == [20, 20, 4, 4]
    assert not api.status("s", dir=workspace.root).outdated
    store = client(tmp_path)
    experiment = store.get_experiment_by_name("s").experiment_id
    assert len(mlflow_runs(store, "s")) == 4
    assert len(store.search_runs([experiment], run_view_type=ViewType.DELETED_ONLY)) == 2


@pytest.mark.parametrize("ending", [[], [Outcome(0, Status.FAILED, note="It broke.")]])
def test_the_old_result_stays_until_the_new_one_is_there(workspace, recorded, edit, ending):
    edit(DAN)
    with recording(workspace, "s") as recorder:
        record(recorder, recorded.runs[2].run, [*finished(0.9)[:2], *ending])
    status = api.status("s", dir=workspace.root)
    assert (status.counts, status.outdated) == ({Status.FINISHED: 4}, {"DAN": 2})
    assert [note.gist for note in status.notes] == ["It broke."] * len(ending)
    assert set(api.runs("s", select="last", dir=workspace.root).target_accuracy) == {0.5}


def test_a_crash_before_the_old_result_is_deleted_leaves_the_new_one_in_force(
    workspace, recorded, edit, monkeypatch
):
    monkeypatch.setattr(Writer, "_delete_attempts", lambda *arguments, **options: None)
    with recording(workspace, "s") as recorder:
        record(recorder, recorded.runs[2].run, finished(0.9))
    accuracies = api.runs("s", select="last", dir=workspace.root).target_accuracy
    assert list(accuracies) == [0.5, 0.5, 0.9, 0.5]


@pytest.mark.parametrize(("retrain", "steps", "outdated"), [(False, 2, {"DAN": 2}), (True, 4, {})])
def test_a_snapshot_of_changed_code_is_noted_or_dropped(
    tmp_path, workspace, edit, monkeypatch, retrain, steps, outdated
):
    plan, budgets = planned(tmp_path, STUDY, "methods.ERM=null"), iter([60, 1e-9])
    with monkeypatch.context() as patch:
        patch.setattr(TimeBudget, "seconds_left", property(lambda self: next(budgets, 0)))
        assert run_here(plan, workspace)[1] == [(2, 2)]
    edit(DAN)
    assert run_here(plan, workspace, retrain=retrain)[1] == [(2, steps)]
    assert api.status("s", dir=workspace.root).outdated == outdated


def test_retrain_ignores_the_snapshot_that_a_finished_run_left(
    tmp_path, workspace, edit, monkeypatch
):
    plan, budgets = planned(tmp_path, STUDY, "methods.ERM=null"), iter([60, 1e-9])
    with monkeypatch.context() as patch:
        patch.setattr(TimeBudget, "seconds_left", property(lambda self: next(budgets, 0)))
        run_here(plan, workspace)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        # The driver is stopped after it has recorded the results.
        patch.setattr(Snapshots, "discard", lambda *_: signal.raise_signal(signal.SIGINT))
        run_here(plan, workspace)
    edit(DAN)
    assert run_here(plan, workspace, retrain=True)[1] == [(2, 4)]


def test_the_runs_of_the_first_release_are_outdated(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "stored" / "format-1.zip", tmp_path)
    status = api.status("s", dir=tmp_path / "studies")
    assert sum(status.outdated.values()) == status.counts[Status.FINISHED] > 0
