"""`study clean` removes what no given study file needs, and nothing else."""

import pytest
from mlflow import MlflowClient

from code_support import Project, values, versions
from record_support import fill, finished, planned, run_file
from study import api
from study.cli import main


def size_of(workspace):
    files = (workspace.root / "s").glob("[acd]*/**/*")
    return sum(file.stat().st_size for file in files if file.is_file())


def test_it_lists_then_removes_and_frees_what_it_said(tmp_path, workspace, capsys):
    mine = Project(tmp_path / "project")
    for value in (2, 3, 4):
        run_file(mine.study, workspace, "seeds=2")
        mine.edit(value - 1, value)
    run_file(mine.study, workspace, "name=other")
    paused = "max_minutes=1", "methods.Mine.checkpoints=2"
    run_file(mine.study, workspace, *paused, pause=True)
    first, second, third = versions(workspace)
    mine.edit(4, 3)
    mine.list(Mine=mine.kind, First=first)
    before = size_of(workspace)
    listed = api.clean(mine.study, dir=workspace.root)
    assert size_of(workspace) == before
    assert [part.what for part in listed if "@" not in part.what] == ["1 snapshot"]
    assert {f"2 runs of Mine ({second})", f"1 run of Mine ({third})"} < {p.what for p in listed}

    with pytest.raises(SystemExit, match="0"):
        main(["clean", str(mine.study), "--yes", "--dir", str(workspace.root)])
    assert "Removed, which freed" in capsys.readouterr().out
    assert before - size_of(workspace) == sum(part.size for part in listed) > 0
    assert not api.clean(mine.study, dir=workspace.root)
    status = api.status("s", dir=workspace.root)
    assert (status.complete, status.other_runs, status.warnings) == (True, 0, [])
    assert (values(workspace), values(workspace, "other")) == ({"Mine": 3, "First": 1}, {"Mine": 4})
    assert run_file(mine.study, workspace, retrain=True)[1] == 0


def test_a_version_that_a_file_names_keeps_its_code(tmp_path, workspace):
    mine = Project(tmp_path / "project")
    run_file(mine.study, workspace)
    mine.edit(1, 2)
    mine.list(First=versions(workspace)[0])
    api.clean(mine.study, ["seeds=[7]"], yes=True, dir=workspace.root)
    run_file(mine.study, workspace, "seeds=[7]")
    assert values(workspace) == {"First": 1}


def test_the_files_on_a_server_are_removed(tmp_path, remote):
    study = "seeds: 1\ndata: {kind: rotated_digits}\nmethods: {ERM: {kind: erm}}"
    fill(remote, planned(tmp_path, study, "seeds=3"), lambda run: finished(0.5))
    where = {"dir": remote.root, "tracking_uri": remote.tracking_uri}
    ids = api.runs("s", **where).mlflow_run_id
    (part,) = api.clean(tmp_path / "s.yaml", yes=True, **where)
    assert (part.what, part.size) == ("2 runs of ERM", 2 * len(b"weights"))
    store = MlflowClient(remote.tracking_uri)
    assert [bool(store.list_artifacts(run)) for run in ids] == [True, False, False]
    assert not api.clean(tmp_path / "s.yaml", **where)
