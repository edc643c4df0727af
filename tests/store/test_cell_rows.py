"""The list of cells has the report's numbers, whatever was run before."""

import math
import re

import pytest
from mlflow import MlflowClient

from record_support import fill, finished, planned
from report_support import store_study
from run_support import mlflow_runs
from study import api
from study.core.remaining import reported_runs
from study.store.cell_rows import cell_rows
from study.store.reader import load_study
from study.store.recorder import recording
from study.store.sql import SqliteTables

SLICE = ["name=diverged", "data.domains={grid: [6]}", "methods.iMSDA.lr=0.01"]


def publish(workspace, *overrides):
    """Returns the report, and the rows by name. Every run is recorded already, so no Ray starts."""
    report = api.run(workspace.root / "s.yaml", overrides, figures=False, dir=workspace.root)
    rows = mlflow_runs(MlflowClient(workspace.tracking_uri), f"{report.statuses[0].name} (cells)")
    assert len({row.info.run_name for row in rows}) == len(rows)
    return report, {row.info.run_name: row for row in rows}


def assert_agree(report, rows):
    results = report.results.query("metric == 'target_accuracy' and selection != 'oracle'")
    shown = [
        (
            m.get("unranked/target_accuracy", m["mean/target_accuracy"]),
            m["std/target_accuracy"],
            m["seeds"],
        )
        for m in (row.data.metrics for row in rows.values())
    ]
    wanted = sorted(zip(results["mean"], results["std"], results["n"], strict=True))
    assert sorted(shown) == [pytest.approx(triple) for triple in wanted]


@pytest.mark.parametrize("has_sql", [True, False])
def test_the_rows_follow_seeds_rules_and_slices(workspace, monkeypatch, has_sql):
    store_study(workspace, "diverged", *SLICE, "seeds=4")
    if not has_sql:
        monkeypatch.setattr(SqliteTables, "open", lambda uri: None)
    report, first = publish(workspace, *SLICE)
    assert_agree(report, first)
    fragile = first["Fragile domains=6 (1 of 3 diverged)"]
    assert math.isnan(fragile.data.metrics["mean/target_accuracy"])
    assert (fragile.info.status, first["Source only domains=6"].info.status) == (
        "FAILED",
        "FINISHED",
    )
    assert_agree(*publish(workspace, *SLICE, "seeds=4", "select=last"))
    report, rows = publish(workspace, *SLICE, "methods.iMSDA.n_s={grid: [2]}")
    assert_agree(report, rows)
    assert rows.keys() == first.keys() - {"iMSDA domains=6 n_s=4"}
    again = publish(workspace, *SLICE)[1]
    assert {row.info.run_id for row in again.values()} == {r.info.run_id for r in first.values()}


def test_cells_that_share_their_runs_each_have_a_row_and_a_missing_run_shows(tmp_path, workspace):
    text = "seeds: 2\ndata: {kind: rotated_digits}\nmethods: {A: {kind: erm}, B: {kind: erm}}"
    fill(workspace, planned(tmp_path, text), lambda run: finished(0.25 + run.seed / 2))
    with recording(workspace, "s") as recorder:
        recorder.set_manifest(planned(tmp_path, text, "seeds=3").manifest)
    study = load_study(workspace, "s")
    cells = reported_runs(study.manifest, study.records)
    metrics = {run: record.selected["last"] for run, record in study.records.items()}
    rows = [
        (
            row.tags["mlflow.runName"],
            row.metrics["mean/target_accuracy"],
            row.metrics["seeds"],
            status,
        )
        for row, status in cell_rows(study, cells, metrics, ["target_accuracy"])
    ]
    assert rows == [(f"{label} (1 of 3 missing)", 0.5, 2, "SCHEDULED") for label in "AB"]


def test_the_ui_opens_on_the_cells_only_while_they_are_current(remote, tmp_path):
    text = "seeds: 1\ndata: {kind: rotated_digits}\nmethods: {A: {kind: erm}}"
    place = {"dir": remote.root, "tracking_uri": remote.tracking_uri}
    client, plan = MlflowClient(remote.tracking_uri), planned(tmp_path, text)

    def opened():
        with api.ui("s", **place) as link:
            return client.get_experiment(re.search(r"experiments/(\d+)", link)[1]).name

    fill(remote, plan, lambda run: finished(0.5))
    assert opened() == "s"
    api.run(tmp_path / "s.yaml", figures=False, **place)
    assert opened() == "s (cells)"
    live = client.create_run(client.get_experiment_by_name("s").experiment_id)
    assert opened() == "s"
    client.delete_run(live.info.run_id)
    with recording(remote, "s") as recorder:
        recorder.set_manifest(planned(tmp_path, text, "seeds=2").manifest)
    assert opened() == "s"
