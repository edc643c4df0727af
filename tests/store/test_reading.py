"""Commands that only read leave every file as it was, wherever the folder lies."""

import shutil
import zlib
from pathlib import Path

import pytest

from record_support import finished, planned, record
from run_support import client, mlflow_runs
from study import api
from study.core.records import Status
from study.core.workspace import Workspace
from study.store.reader import load_run, load_study
from study.store.recorder import recording
from study.store.sql import SqliteTables

STUDY = "seeds: 2\ndata: {kind: rotated_digits}\nmethods: {ERM: {kind: erm}}"


def files_under(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and "report" not in path.parts)
    return {path: (zlib.crc32(path.read_bytes()), path.stat().st_mtime_ns) for path in paths}


@pytest.fixture
def moved(tmp_path, workspace):
    """A study with one of its two runs finished, in a folder that has since been moved."""
    plan = planned(tmp_path, STUDY)
    with recording(workspace, "s") as recorder:
        recorder.set_manifest(plan.manifest)
        record(recorder, plan.runs[0].run, finished(0.5))
    (tmp_path / "elsewhere").mkdir()
    return Workspace.at(shutil.move(workspace.root, tmp_path / "elsewhere"))


def test_reading_a_moved_study_writes_nothing(tmp_path, moved):
    before = files_under(moved.root)
    assert api.plan(tmp_path / "s.yaml", dir=moved.root).done == 1
    assert api.status("s", dir=moved.root).counts == {Status.FINISHED: 1, Status.MISSING: 1}
    assert len(api.report("s", figures=False, dir=moved.root).runs) == 1
    study = load_study(moved, "s")
    (stored,) = study.records.values()
    assert study.artifact(stored, "weights/20.safetensors", bytes) == b"weights"
    assert files_under(moved.root) == before


@pytest.mark.slow
def test_loading_and_repeating_a_run_write_nothing(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "stored" / "format-2.zip", tmp_path)
    before = files_under(tmp_path)
    api.load("ccf897dcd5c42ed1", dir=tmp_path / "studies")
    assert api.repeat("ccf897dcd5c42ed1", dir=tmp_path / "studies").agrees
    assert files_under(tmp_path) == before


def test_running_a_moved_study_updates_its_paths(moved):
    with recording(moved, "s"):
        pass
    (run,) = mlflow_runs(client(moved.root.parent), "s")
    assert run.info.artifact_uri.startswith(moved.root.as_uri())


@pytest.mark.parametrize("exists", [False, True])
def test_reading_makes_no_database(tmp_path, exists):
    planned(tmp_path, STUDY)
    if exists:
        (tmp_path / "other.db").touch()
    before = files_under(tmp_path)
    store = {"dir": tmp_path / "studies", "tracking_uri": f"sqlite:///{tmp_path}/other.db"}
    assert api.plan(tmp_path / "s.yaml", **store).done == 0
    with pytest.raises(api.InputError, match="No study named s"):
        api.status("s", **store)
    assert files_under(tmp_path) == before


def test_plain_sql_reads_what_mlflows_client_does(moved, monkeypatch):
    def read():
        study = load_study(moved, "s")
        (stored,) = study.records.values()
        found = [load_run(moved, key)[1] for key in (stored.run_id, stored.mlflow_run_id)]
        names = [
            (e.name, e.experiment_id, e.creation_time)
            for e in study.history.store.study_experiments()
        ]
        return study.manifest, stored, found, names, study.history.curve(stored, "target_accuracy")

    assert load_study(moved, "s").history.store.tables
    with_sql = read()
    monkeypatch.setattr(SqliteTables, "open", lambda tracking_uri: None)
    assert read() == with_sql
