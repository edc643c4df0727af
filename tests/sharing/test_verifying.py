"""A pack is checked on another machine, where the data lies elsewhere."""

import shutil
import zipfile

import pytest

from code_support import Project
from record_support import run_file
from study import api
from study.cli import main

ROWS = "\n".join(
    ["u,v,domain,label", *(f"{i},{i % 5},{'ab'[i % 4 > 1]},{i % 2}" for i in range(40))]
)


@pytest.fixture
def pack(tmp_path, workspace, monkeypatch):
    mine = Project(tmp_path / "project", "a relative file")
    mine.list(Mine=mine.kind, ERM="erm")
    head, _, methods = mine.study.read_text().split("\n", 2)
    mine.write("s.yaml", f"{head}\ndata: {{kind: table, path: in/t.csv, target: b}}\n{methods}")
    mine.write("in/t.csv", ROWS)
    run_file(mine.study, workspace, "seeds=2")
    (tmp_path / "there").mkdir()
    path = api.pack("s", tmp_path / "there" / "s.zip", dir=workspace.root)
    (tmp_path / "t.csv").write_text(ROWS)
    for folder in (mine.folder, workspace.root):
        shutil.rmtree(folder)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another user"))
    return path


def test_a_pack_holds_the_file_the_code_the_versions_and_the_results_but_no_data(pack):
    archive = zipfile.ZipFile(pack)
    code = {f"code/1/{name}" for name in ("index.json", "method/m.py", "method/conf/v.txt")}
    files = {"pack.json", "s.yaml", "requirements.txt", "runs.csv", "results.csv"}
    assert set(archive.namelist()) == files | code
    assert b"\ntorch==" in archive.read("requirements.txt")


def test_its_runs_agree_with_the_data_in_another_place(tmp_path, pack):
    with pytest.raises(api.InputError, match="--trust-code"):
        api.verify(pack)
    with pytest.raises(api.InputError, match=r"--set data\.path=PLACE"):
        api.verify(pack, trust_code=True)
    result = api.verify(pack, [f"data.path={tmp_path / 't.csv'}"], runs=2, trust_code=True)
    assert (result.agrees, result.runs, result.notes) == (True, 4, [])
    assert sorted(run.split()[0] for run in result.repetitions) == ["ERM", "Mine"]
    (pack.parent / "in").mkdir()
    shutil.copy(tmp_path / "t.csv", pack.parent / "in")
    assert api.verify(pack, trust_code=True).agrees


@pytest.mark.parametrize(("old", "new"), [("39,", "38,"), ("u,v", "v,u")])
def test_other_data_is_refused(tmp_path, pack, old, new):
    (tmp_path / "t.csv").write_text(ROWS.replace(old, new))
    with pytest.raises(api.InputError, match=r"its data .* has changed"):
        api.verify(pack, [f"data.path={tmp_path / 't.csv'}"], trust_code=True)


def test_a_score_that_was_improved_is_found(tmp_path, pack, capsys):
    import pandas as pd

    with zipfile.ZipFile(pack) as old, zipfile.ZipFile(tmp_path / "new.zip", "w") as new:
        runs = pd.read_csv(old.open("runs.csv"), dtype={"run_id": str})
        runs.loc[0, "target_accuracy"] += 0.01
        for name in old.namelist():
            new.writestr(name, runs.to_csv(index=False) if name == "runs.csv" else old.read(name))
    with pytest.raises(SystemExit, match="1"):
        main(["verify", f"{tmp_path}/new.zip", f"--set=data.path={tmp_path}/t.csv", "--trust-code"])
    assert "Trained 4 of 4 runs again. The scores of 1 differ." in capsys.readouterr().out


def test_a_file_that_is_no_pack_is_neither_read_nor_replaced(tmp_path, workspace):
    run_file((mine := Project(tmp_path / "project")).study, workspace)
    with pytest.raises(api.InputError, match="not a whole file from study pack"):
        api.verify(mine.study)
    with pytest.raises(api.InputError, match="exists, and is not a pack"):
        api.pack("s", mine.study, dir=workspace.root)
    assert mine.study.read_text().startswith("seeds")
