"""A correction, a new default or a renamed column trains again, and the study says why."""

import pytest

from record_support import run_file
from run_support import client, mlflow_runs
from study import api
from study.core import revisions
from study.methods.registry import METHODS

STUDY = """
seeds: 2
max_minutes: 1
data: {kind: domain_shift, domains: 3, samples: 100, classes: 2}
methods:
  ERM: {kind: erm, <<: &small {steps: 4, checkpoints: 2, width: 8}}
  DAN: {kind: dan, <<: *small}
  Mine: {kind: "m.py:Mine", <<: *small}
"""
TABLE = (
    "seeds: 1\ndata: {kind: table, path: t.csv, target: b}\nmethods: {ERM: {kind: erm, steps: 2}}"
)


@pytest.fixture
def study(tmp_path):
    (tmp_path / "m.py").write_text("from study.plugins import *\nclass Mine(builtin('dan')): ...")
    (tmp_path / "s.yaml").write_text(STUDY)
    return tmp_path / "s.yaml"


@pytest.mark.parametrize(
    ("part", "labels"),
    [
        ("dan", ["DAN", "Mine"]),
        ("engine", ["ERM", "DAN", "Mine"]),
        ("domain_shift", ["ERM", "DAN", "Mine"]),
        ("imsda", []),
    ],
)
def test_a_correction_trains_the_runs_that_it_concerns(
    tmp_path, workspace, study, monkeypatch, part, labels
):
    run_file(study, workspace)
    old = api.runs("s", dir=workspace.root).set_index("run_id").label
    monkeypatch.setitem(
        revisions.CORRECTIONS, part, [*revisions.CORRECTIONS.get(part, []), "Fixed."]
    )
    status = api.status("s", dir=workspace.root)
    assert (status.outdated, status.complete) == (dict.fromkeys(labels, 2), not labels)
    for run_id in old[old.isin(labels)].index[:1]:
        with pytest.raises(api.InputError, match=r"older than a correction.*Fixed"):
            api.repeat(run_id, dir=workspace.root)
    outline, trained = run_file(study, workspace)
    assert trained == 2 * len(labels)
    assert [f"Fixed. So {', '.join(labels)} train again" in c for c in outline.changes] == [
        True
    ] * bool(labels)
    runs = api.runs("s", dir=workspace.root)
    assert set(runs.label[runs.run_id.isin(old.index)]) == set(old) - set(labels)
    assert len(mlflow_runs(client(tmp_path), "s")) == 6 + trained
    assert api.status("s", dir=workspace.root).complete


def test_a_snapshot_of_an_older_revision_is_not_resumed(workspace, study, monkeypatch):
    from record_support import run_here
    from study.planning.plan import make_plan

    only = ["methods.ERM=null", "methods.Mine=null"]
    assert run_here(make_plan(study, only), workspace, pause=True)[1] == [(2, 2)]
    monkeypatch.setitem(revisions.CORRECTIONS, "dan", ["Fixed."] * 9)
    assert run_here(make_plan(study, only), workspace)[1] == [(2, 4)]


def test_a_corrected_default_trains_again_and_the_old_value_keeps_its_runs(
    workspace, study, monkeypatch
):
    run_file(study, workspace)

    class Corrected(METHODS["dan"].Settings):
        __module__ = "study.methods.adaptation.dan"
        clip: float | None = 0.5

    monkeypatch.setattr(METHODS["dan"], "Settings", Corrected)
    assert Corrected.former_defaults()["clip"] is None
    outline, trained = run_file(study, workspace)
    assert trained == 4
    assert outline.changes[0].startswith(
        "The default of clip is 0.5, and the runs had null. So DAN, M"
    )
    assert run_file(study, workspace, "methods.DAN.clip=null")[1] == 0


@pytest.mark.parametrize(("old", "new"), [("u,v", "v,u"), ("red", "rose")])
def test_a_renamed_column_or_category_trains_again(tmp_path, workspace, old, new):
    rows = (
        f"{i},{i % 5},{['blue', 'red'][i % 3 > 0]},{'ab'[i % 4 > 1]},{i % 2}" for i in range(40)
    )
    text = "\n".join(["u,v,colour,domain,label", *rows])
    (study := tmp_path / "s.yaml").write_text(TABLE)
    (tmp_path / "t.csv").write_text(text)
    run_file(study, workspace)
    (tmp_path / "t.csv").write_text(text.replace(old, new))
    outline, trained = run_file(study, workspace)
    assert (trained, "columns or categories" in outline.changes[0]) == (1, True)
