"""`study import` brings runs into the tables, and never under a label that is not theirs."""

import shutil

import pytest
from mlflow import MlflowClient

from code_support import Project, values
from record_support import fill, finished, planned, run_file, texts
from study import api
from study.core.workspace import Workspace

STUDY = """
seeds: 3
data: {kind: rotated_digits, domains: {grid: [3, 4]}}
methods: {ERM: {kind: erm}}
"""
CSV = "method,domains,seed,target_accuracy\n" + "".join(
    f"Theirs,{domains},{seed},0.9{seed}\n" for domains in (3, 4) for seed in range(3)
)


@pytest.fixture
def mine(tmp_path, workspace):
    fill(workspace, planned(tmp_path, STUDY), lambda run: finished(0.5 + run.seed**2 / 100))
    return {"dir": workspace.root}


@pytest.fixture
def hers(tmp_path, _empty_store):
    (tmp_path / "ana" / "studies").mkdir(parents=True)
    shutil.copy(_empty_store, tmp_path / "ana" / "studies")
    return Workspace.at(tmp_path / "ana" / "studies")


def she_runs(hers, *overrides):
    fill(hers, planned(hers.root.parent, STUDY, *overrides), lambda run: finished(0.75))


def table(mine):
    return {row[0]: row[1:] for row in texts(api.table("s", **mine))}


@pytest.mark.parametrize("source", ["", "studies", "studies/s", "studies/mlflow.db"])
def test_a_co_authors_seeds_and_methods_join_once(tmp_path, workspace, mine, hers, source):
    she_runs(hers, "seeds=[2, 3]", "methods.DAN={kind: dan}")
    store = (hers.root / "mlflow.db").read_bytes()
    result = api.import_runs("s", tmp_path / "ana" / source, **mine)
    assert (result.source, result.added, result.known) == ("ana", 6, 2)
    assert api.import_runs("s", tmp_path / "ana" / source, **mine).added == 0
    assert (hers.root / "mlflow.db").read_bytes() == store
    shutil.rmtree(hers.root)
    fill(workspace, planned(tmp_path, STUDY, "seeds=1"), lambda run: [])
    fill(workspace, planned(tmp_path, STUDY), lambda run: [])
    assert table(mine) == {"ERM": ["57.5 ± 11.8 (n=4)"] * 2, "DAN": ["75.0 ± 0.0 (n=2)"] * 2}
    assert "DAN is imported from ana" in api.table("s", **mine).caption
    assert api.runs("s", **mine).imported_from.value_counts().to_dict() == {"ana": 6}
    status = api.status("s", **mine)
    assert (status.complete, status.warnings, status.imported) == (True, [], {"ana": 6})
    assert not api.clean(tmp_path / "s.yaml", **mine)


def test_her_label_for_other_settings_is_another_row(mine, hers):
    she_runs(hers, "methods.ERM.lr=0.5")
    api.import_runs("s", hers.root, **mine)
    assert list(table(mine)) == ["ERM", "ERM (ana)"]


def test_runs_on_other_data_join_only_when_the_file_asks_for_them(tmp_path, mine, hers):
    she_runs(hers, "data.domains=4", "data.max_angle=90")
    result = api.import_runs("s", hers.root, **mine)
    assert (result.in_tables, list(table(mine))) == ({}, ["ERM"])
    assert "3 of the runs are in no table" in result.notes[0]
    assert api.plan(tmp_path / "s.yaml", ["data.max_angle={grid: [60, 90]}"], **mine).done == 9


def test_a_run_comes_with_its_curves_weights_and_code(tmp_path, workspace, hers, monkeypatch):
    run_file(Project(tmp_path / "ana").study, hers)
    expected = api.runs("s", dir=hers.root)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "my cache"))
    api.import_runs("copy", hers.root, dir=workspace.root)
    shutil.rmtree(tmp_path / "ana")
    runs = api.runs("copy", dir=workspace.root)
    assert list(runs.target_accuracy) == list(expected.target_accuracy)
    assert MlflowClient(workspace.tracking_uri).get_metric_history(runs.mlflow_run_id[0], "value")
    with pytest.raises(api.InputError, match="--trust-code"):
        api.load(runs.run_id[0], dir=workspace.root)
    model = api.load(runs.run_id[0], trust_code=True, dir=workspace.root)
    assert model.predict([[1, 2, 3, 4]])["z.1"][0] == 1


def test_the_same_code_with_another_configuration_is_left_out(tmp_path, workspace, hers):
    mine, theirs = (Project(tmp_path / name, "a relative file") for name in ("me", "ana"))
    theirs.edit(1, 2)
    run_file(mine.study, workspace)
    run_file(theirs.study, hers, "seeds=2")
    result = api.import_runs("s", hers.root, dir=workspace.root)
    assert (result.added, values(workspace)) == (0, {"Mine": 1})
    assert "Left out" in result.notes[0]


@pytest.mark.parametrize(
    "text",
    [
        CSV,
        "\ufeff" + CSV.replace(",", ";").replace("0.9", "0,9").replace("\n", "\r\n"),
        "Our results\n\n"
        + CSV.replace("0.9", "9").replace("target_accuracy", "Target accuracy (%)"),
    ],
)
def test_a_csv_file_joins_the_tables_and_the_comparisons_with_a_mark(tmp_path, mine, text):
    (tmp_path / "r.csv").write_text(text, encoding="utf-8")
    assert api.import_runs("s", tmp_path / "r.csv", **mine).in_tables == {"Theirs": 6}
    report = api.report("s", **mine)
    assert table(mine)["Theirs"] == ["91.0 ± 1.0§"] * 2
    assert "§ Imported from r.csv" in report.tables[0].caption
    assert set(report.comparisons.query("label == 'Theirs'").verdict) == {"better"}
    assert r"$^\S$" in min(report.folder.glob("tables/*.tex")).read_text()
    with pytest.raises(api.InputError, match="Only the scores"):
        api.load(report.runs.run_id.iloc[-1], **mine)


def test_a_corrected_file_replaces_its_scores_and_other_data_drops_them(tmp_path, workspace, mine):
    for text, added in [(CSV, 6), (CSV, 0), (CSV.replace("0.92", "0.95"), 2)]:
        (tmp_path / "r.csv").write_text(text.replace("Theirs", "ERM"))
        assert api.import_runs("s", tmp_path / "r.csv", **mine).added == added
    assert table(mine)["ERM (r.csv)"] == ["92.0 ± 2.6§"] * 2
    fill(workspace, planned(tmp_path, STUDY, "data.holdout=0.2"), lambda run: finished(0.5))
    assert list(table(mine)) == ["ERM"]


def test_a_csv_file_alone_makes_a_study(tmp_path, workspace):
    (tmp_path / "r.csv").write_text(CSV.replace("domains", "target") + "Other,3,0,0.5\n")
    api.import_runs("s", tmp_path / "r.csv", dir=workspace.root)
    (main,) = api.report("s", dir=workspace.root).tables
    assert [row[:2] for row in texts(main)] == [
        ["Theirs", "91.0 ± 1.0§ (n=3)"],
        ["Other", "50.0§ (n=1)"],
    ]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("target_accuracy", "acc", "no column of a score.*--rename"),
        ("domains", "count", "no column domains"),
        ("Theirs,4,0", "Theirs,7,0", r"r\.csv:5: data\.domains is 7, which the study lacks"),
        ("Theirs,4,0", "Theirs,4,1", r"r\.csv:6: .* is also in .*r\.csv:5"),
        ("0.92", "92", r"r\.csv:2: target_accuracy is 0\.90\. Give all"),
        ("0.92", "0.9 ± 0.1", "should be one number"),
        ("0.92", "0,92", "has 5 cells"),
        (",2,", ",two,", "whole number"),
    ],
)
def test_a_doubtful_file_is_refused_whole(tmp_path, mine, old, new, message):
    (tmp_path / "r.csv").write_text(CSV.replace(old, new), encoding="utf-8")
    with pytest.raises(api.InputError, match=message):
        api.import_runs("s", tmp_path / "r.csv", **mine)
    assert len(api.runs("s", **mine)) == 6


def test_a_plain_experiment_gets_a_row_for_each_value_of_a_param(workspace, mine):
    store = MlflowClient(workspace.tracking_uri)
    experiment = store.create_experiment("old script")
    for lr, seed, status in [(0.1, 0, "FINISHED"), (0.2, 0, "FINISHED"), (0.2, 1, "FAILED")]:
        run = store.create_run(experiment).info.run_id
        for name, value in {"lr": lr, "seed": seed, "domains": 3, "epochs": 9, "out": run}.items():
            store.log_param(run, name, value)
        for step, value in enumerate([0.0, lr]):
            store.log_metric(run, "acc", value, step=step)
        store.set_terminated(run, status)
    rename = {"acc": "target_accuracy", "out": ""}
    result = api.import_runs("s", "old script", rename=rename, **mine)
    assert result.notes == ["Left out, as not finished: 1 run."]
    assert [row[:3] for row in texts(api.table("s", **mine))[1:]] == [
        ["old script", "0.1", "10.0§ (n=1)"],
        ["old script", "0.2", "20.0§ (n=1)"],
    ]


def test_a_seed_that_a_corrected_file_lacks_leaves_its_cell(tmp_path, mine):
    for text in (CSV + "Old,3,0,0.5\n", CSV.replace("Theirs,3,2,0.92\n", "")):
        (tmp_path / "r.csv").write_text(text)
        result = api.import_runs("s", tmp_path / "r.csv", **mine)
    assert table(mine)["Theirs"] == ["90.5 ± 0.7§ (n=2)", "91.0 ± 1.0§ (n=3)"]
    assert "Kept from an earlier r.csv: Old domains=3" in result.notes[1]


def test_a_row_on_another_target_than_the_studys_only_one_is_refused(tmp_path, workspace):
    fill(
        workspace,
        planned(tmp_path, STUDY, "data.domains=4", "data.target=20"),
        lambda _: finished(0.5),
    )
    (tmp_path / "r.csv").write_text("method,target,seed,mcc\nTheirs,40,0,0.9\n")
    with pytest.raises(api.InputError, match=r"r\.csv:2: data\.target is 40, and the study has 20"):
        api.import_runs("s", tmp_path / "r.csv", dir=workspace.root)
    own = api.report("s", figures=False, dir=workspace.root).folder / "runs.csv"
    assert api.import_runs("s", own, dir=workspace.root).in_tables == {"ERM (runs.csv)": 3}
