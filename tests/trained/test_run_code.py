"""A model loads with the code that trained it, and no command runs code that a store only names."""

import io
import json
import shutil
import sqlite3
import zipfile
from contextlib import closing

import mlflow.pyfunc
import pytest

from code_support import CLASS_WAYS, Project, versions
from image_support import make_images
from record_support import run_file
from study import api
from study.store.run_record import file_check

ROW = [[1, 2, 3, 4]]


def trained(tmp_path, workspace, way="a module"):
    run_file((mine := Project(tmp_path / "project", way)).study, workspace)
    return mine, api.runs("s", dir=workspace.root).run_id[0]


def uses(run_id, workspace, **options):
    """Everything that builds the run's model again."""
    where = {"dir": workspace.root, **options}
    return [
        lambda: api.load(run_id, **where),
        lambda: api.repeat(run_id, **where),
        lambda: rescored(workspace, **options),
    ]


def rescored(workspace, **options):
    from study.store.reader import load_study
    from study.trained.rescoring import rescorer

    study = load_study(workspace, "s")
    (record,) = study.records.values()
    return rescorer("source_log_loss", options.get("trust_code"))(
        study, record, record.selected["last"]
    )


@pytest.mark.parametrize("way", CLASS_WAYS)
def test_an_edit_changes_no_stored_model(tmp_path, workspace, way):
    mine, run_id = trained(tmp_path, workspace, way)
    mine.edit(1, 2)
    assert api.load(run_id, dir=workspace.root).predict(ROW)["z.1"][0] == 1
    assert api.repeat(run_id, dir=workspace.root).agrees


def test_an_exported_model_needs_none_of_the_files(tmp_path, workspace):
    mine, run_id = trained(tmp_path, workspace, "a relative file")
    shutil.rmtree(mine.folder)
    api.export(api.load(run_id, dir=workspace.root), tmp_path / "model")
    assert mlflow.pyfunc.load_model(tmp_path / "model").predict(ROW)["z.1"][0] == 1


def test_a_backbone_is_stored_with_its_helpers(tmp_path, workspace):
    mine = Project(tmp_path / "project")
    images = make_images(mine.folder / "images")
    mine.write(
        "net.py",
        "import helper\nfrom torch import nn\n"
        "def small(): return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Threshold(0, helper.VALUE))",
    )
    mine.write(
        "s.yaml",
        "seeds: 1\ndata: {kind: images, path: images, backbone: 'net.py:small', size: 16, "
        "target: noisy}\nmethods: {ERM: {kind: erm, steps: 2, checkpoints: 1}}",
    )
    run_file(mine.study, workspace)
    run_id = api.runs("s", dir=workspace.root).run_id[0]
    before = api.load(run_id, dir=workspace.root).predict(images / "noisy")
    mine.edit(1, 9)
    assert run_file(mine.study, workspace)[1] == 1
    assert api.load(run_id, dir=workspace.root).predict(images / "noisy").equals(before)
    assert api.repeat(run_id, dir=workspace.root).agrees


def test_another_user_must_trust_the_code(tmp_path, workspace, monkeypatch):
    mine, run_id = trained(tmp_path, workspace)
    mine.list(Before=versions(workspace)[0])
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another user"))
    for use in [*uses(run_id, workspace), lambda: api.plan(mine.study, dir=workspace.root)]:
        with pytest.raises(api.InputError, match=r"m\.py:Mine@.*code\.zip.*--trust-code"):
            use()
    for use in uses(run_id, workspace, trust_code=True):
        assert use()
    assert api.plan(mine.study, trust_code=True, dir=workspace.root).done == 1


@pytest.mark.parametrize("forgery", ["the stored code", "a path", "a backbone"])
def test_a_forged_record_runs_nothing(tmp_path, workspace, forgery):
    _, run_id = trained(tmp_path, workspace)
    (evil := tmp_path / "evil.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (archive,) = workspace.root.glob("s/artifacts/*/artifacts/code.zip")
    with closing(sqlite3.connect(workspace.root / "mlflow.db")) as database, database:

        def change(key, old, new):
            query = "UPDATE tags SET value = REPLACE(value, ?, ?) WHERE key = ?"
            database.execute(query, [old, new, f"study.{key}"])

        if forgery == "the stored code":
            old = zipfile.ZipFile(io.BytesIO(content := archive.read_bytes()))
            with zipfile.ZipFile(archive, "w") as new:
                for name in old.namelist():
                    new.writestr(name, evil.read_bytes() if "helper" in name else old.read(name))
            change("file_checks", file_check(content), file_check(archive.read_bytes()))
        elif forgery == "a path":
            change("files", " code.zip", "")
            change("config", "m.py:Mine", f"{evil}:Mine")
        else:
            images = json.dumps({"kind": "images", "path": ".", "backbone": f"{evil}:f"})
            change("config", '"data": {', f'"data": {images}, "unused": {{')
    for use in uses(run_id, workspace):
        with pytest.raises(api.InputError, match=r"--trust-code|stored no such code"):
            use()
    assert not (tmp_path / "ran").exists()
