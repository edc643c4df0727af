"""What `study run` leaves in MLflow for its UI: scores, groups, the report and the description."""

import math
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import pytest
from mlflow import MlflowClient

from record_support import fill, planned, run_here
from report_support import store_study
from run_support import mlflow_runs
from study import api
from study.core.events import Outcome
from study.core.records import Status
from study.store import recorder
from study.store.description import renewed
from study.store.sql import SqliteTables
from study.store.view import sortable

NOTE = "mlflow.note.content"
ONE_COLUMN = "data.domains={grid: [3]}"


def run_again(workspace, *overrides):
    """Every run is recorded already, so this starts no Ray."""
    changes = ["name=small", ONE_COLUMN, *overrides]
    return api.run(workspace.root / "s.yaml", changes, figures=False, dir=workspace.root)


def shown(workspace, name="small"):
    runs = mlflow_runs(MlflowClient(workspace.tracking_uri), name)
    return {run.info.run_id: run.data for run in runs}


def assert_agree(workspace, runs, less_at_the_end):
    data = shown(workspace)
    for run in runs.itertuples():
        metrics = data[run.mlflow_run_id].metrics
        assert metrics["selected/target_accuracy"] == run.target_accuracy
        assert metrics["selected/source_accuracy"] == run.source_accuracy
        assert metrics["target_accuracy"] == pytest.approx(run.target_accuracy - less_at_the_end)


@pytest.mark.parametrize("has_sql", [True, False])
def test_selected_scores_follow_the_studys_rule(workspace, monkeypatch, has_sql):
    store_study(workspace, "small", ONE_COLUMN, "seeds=1")
    assert_agree(workspace, api.runs("small", dir=workspace.root), 0.03)
    if not has_sql:
        monkeypatch.setattr(SqliteTables, "open", lambda uri: None)
    for rule, less in (("information", 0.03), ("last", 0), ("information", 0.03)):
        assert_agree(workspace, run_again(workspace, "seeds=1", f"select={rule}").runs, less)
    client = MlflowClient(workspace.tracking_uri)
    # The first `run` had nothing to change.
    assert (
        len(client.get_metric_history(next(iter(shown(workspace))), "selected/target_accuracy"))
        == 3
    )


def test_runs_of_an_earlier_release_get_their_groups_and_axes(workspace, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(recorder, "RunView", lambda manifest: None)
        store_study(workspace, "small", ONE_COLUMN)
    assert not any("study.cell" in data.tags for data in shown(workspace).values())
    runs = run_again(workspace, "seeds=2").runs
    assert_agree(workspace, runs, 0.03)
    baseline, *_, imsda = (shown(workspace)[run] for run in runs.mlflow_run_id)
    assert (baseline.params["axis.n_s"], imsda.params["axis.n_s"].strip()) == ("none", "16")
    assert "method.n_s" not in baseline.params
    assert imsda.tags["study.cell"] == "iMSDA domains=3 alpha_2=0.1 n_s=16"
    groups = [data.tags["study.cell"] for data in shown(workspace).values()]
    assert groups.count("(earlier versions of the study)") == 6


def test_a_cells_group_holds_only_the_trial_that_it_reports(tmp_path, workspace):
    method = "{kind: erm, steps: 2, width: 8, lr: {choice: [0.1, 0.01, 0.001]}}"
    text = (
        f"seeds: 1\nsearch: {{trials: 3}}\ndata: {{kind: rotated_digits}}\nmethods: {{M: {method}}}"
    )
    run_here(planned(tmp_path, text), workspace)
    runs = api.run(tmp_path / "s.yaml", figures=False, dir=workspace.root).runs
    groups = [shown(workspace, "s")[run].tags["study.cell"] for run in runs.mlflow_run_id]
    assert groups == ["M" if is_reported else "M (search)" for is_reported in runs.reported]
    assert runs.reported.sum() == 1
    ((cell,), (winner,)) = shown(workspace, "s (cells)").values(), runs[runs.reported].itertuples()
    assert cell.metrics["mean/target_accuracy"] == winner.target_accuracy
    assert float(cell.params["axis.lr"]) == runs["method.lr"][winner.Index]


def test_a_run_names_the_weights_that_are_reported(tmp_path, workspace):
    text = "seeds: 1\nselect: information\ndata: {kind: rotated_digits}\nmethods: {M: {kind: erm}}"
    picks = {"information": {"step": 10}, "last": {"step": 20}, "oracle": {"step": 10}}
    picks = {rule: pick | {"target_accuracy": 0.5} for rule, pick in picks.items()}
    outcome = Outcome(0, Status.FINISHED, picks, {10: b"first", 20: b"second"})
    fill(workspace, planned(tmp_path, text), lambda run: [outcome])
    for rule, named in [
        ("", "weights/10.safetensors"),
        ("last", "weights/20.safetensors"),
        ("oracle", "not kept for the rule oracle"),
    ]:
        if rule:
            api.run(tmp_path / "s.yaml", [f"select={rule}"], figures=False, dir=workspace.root)
        (run,) = shown(workspace, "s").values()
        assert run.tags["study.reported_model"] == named


def test_a_diverged_run_has_no_green_tick_and_still_is_a_result(workspace):
    store_study(workspace, "diverged", changes := "data.domains={grid: [4]}")
    client = MlflowClient(workspace.tracking_uri)
    first, *others = client.search_runs(["1"], "tags.study.status = 'diverged'")
    assert [run.info.status for run in (first, *others)] == ["FAILED"] * 3
    client.update_run(first.info.run_id, "FINISHED")  # As an earlier release left it.
    report = api.run(
        workspace.root / "s.yaml", ["name=diverged", changes], figures=False, dir=workspace.root
    )
    assert report.complete
    now = client.get_run(first.info.run_id)
    assert (now.info.status, now.info.end_time) == ("FAILED", first.info.end_time)
    assert math.isnan(now.data.metrics["selected/target_accuracy"])


@pytest.mark.parametrize("mend", ["run", "ui"])
def test_the_link_to_a_deleted_report_works_again(remote, mend):
    remote.root.mkdir()
    store_study(remote, "small", ONE_COLUMN, "seeds=1", f"name={mend}")
    place = {"dir": remote.root, "tracking_uri": remote.tracking_uri}
    changes = [f"name={mend}", ONE_COLUMN, "seeds=1"]
    run = partial(api.run, remote.root / "s.yaml", changes, figures=False, **place)
    run()
    client = MlflowClient(remote.tracking_uri)
    note, (holder,) = (
        client.get_experiment_by_name(mend).tags[NOTE],
        mlflow_runs(client, f"{mend} (report)"),
    )
    assert holder.info.run_id in note
    for delete in (
        partial(client.delete_experiment, holder.info.experiment_id),
        partial(client.delete_run, holder.info.run_id),
    ):
        delete()
        with api.ui(mend, **place) if mend == "ui" else nullcontext(run()):
            assert client.get_run(holder.info.run_id).info.lifecycle_stage == "active"
        assert client.get_experiment_by_name(mend).tags[NOTE] == note


def test_settings_sort_as_text_in_the_order_of_their_numbers():
    values = [0, 1e-7, 1e-5, 0.001, 0.5, 2, 4.0, 16, 999.5, 1000, 5000.0, 20_000, 10**8, "none"]
    texts = list(map(sortable, values))
    assert texts == sorted(texts)
    assert [float(text) for text in texts[:-1]] == values[:-1]
    assert sortable(1e-5)[:10].strip() == "0.00001"


def test_notes_in_the_description_outlive_a_run(workspace):
    store_study(workspace, "small", ONE_COLUMN)
    report, client = run_again(workspace), MlflowClient(workspace.tracking_uri)
    experiment = client.get_experiment_by_name("small")
    assert str(workspace.root) not in experiment.tags[NOTE]
    client.set_experiment_tag(
        experiment.experiment_id, NOTE, f"Mine.\n\n{experiment.tags[NOTE]}\nToo."
    )
    report = run_again(workspace, "seeds=2")
    note = client.get_experiment_by_name("small").tags[NOTE]
    assert note.startswith("Mine.\n\n[Open the whole report]")
    assert note.endswith(f"{report.description.strip()}\n\nToo.")
    assert "n = 3" not in note
    (holder,) = mlflow_runs(client, "small (report)")
    page = client.download_artifacts(holder.info.run_id, "index.html")
    assert Path(page).read_bytes() == (report.folder / "index.html").read_bytes()


UNMARKED = """# s

Runs of s: 6 finished. The whole report is /old/index.html.

- iMSDA leads.

## Results

### Target accuracy (%)

| method | a |
| :-- | --: |
| iMSDA | 1 |

Mean ± standard deviation over n = 3 seeds.
"""


@pytest.mark.parametrize(
    ("current", "written", "wanted"),
    [
        ("", None, "New."),
        ("Only mine.", None, "Only mine.\n\nNew."),
        (UNMARKED, None, "New."),
        (f"Before.\n\n{UNMARKED}\n- My point.\n", None, "Before.\n\nNew.\n\n- My point."),
        (f"{UNMARKED}Right under it.", None, "New.\n\nRight under it."),
        ("A\nMine, within.\nB", "A\nB", "Mine, within.\n\nNew."),
        ("I removed it all.", "A\nB", "I removed it all.\n\nNew."),
        ("x" * 4998, None, "x" * 4998),
    ],
    ids=range(8),
)
def test_only_our_part_of_a_description_is_renewed(current, written, wanted):
    assert renewed(current, written, "New.")[0] == wanted
