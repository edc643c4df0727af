"""A study with a real MLflow server, behind a gateway that refuses requests or is down."""

import json
import sqlite3
import uuid
from contextlib import closing

import pytest
from mlflow import MlflowClient

from gateway_support import Gateway
from record_support import fill, finished, planned, record
from run_support import client, mlflow_runs
from study import api
from study.cli import main
from study.core.events import Outcome
from study.core.records import Status
from study.core.workspace import Workspace
from study.store.outbox import Outbox
from study.store.reader import load_run
from study.store.recorder import recording

STUDY = "seeds: 2\ndata: {kind: rotated_digits}\nmethods: {ERM: {kind: erm}}"


@pytest.fixture
def plan(tmp_path):
    return planned(tmp_path, f"name: s{uuid.uuid4().hex}\n{STUDY}")


def where(workspace):
    return {"dir": workspace.root, "tracking_uri": workspace.tracking_uri}


def accuracies(workspace, plan):
    return list(api.runs(plan.spec.name, select="last", **where(workspace)).target_accuracy)


def stored_states(gateway, plan):
    return sorted(run.info.status for run in mlflow_runs(MlflowClient(gateway.uri), plan.spec.name))


def by_seed(run):
    return finished(0.5 + run.seed / 4)


@pytest.mark.parametrize(
    ("status", "call", "body"),
    [
        (403, "runs/create", '{"detail": "No."}'),
        (413, "runs/log-batch", Gateway.body),
        (400, "runs/log-batch", '{"error_code": "INVALID_PARAMETER_VALUE", "message": "No."}'),
    ],
)
def test_a_refused_run_counts_and_is_offered_again(remote, gateway, plan, status, call, body):
    name, first = plan.spec.name, plan.runs[0].run.id
    gateway.block(status, call, first)
    gateway.body = body
    fill(remote, plan, by_seed)
    assert stored_states(gateway, plan).count("FINISHED") == 1
    state = api.status(name, **where(remote))
    assert (state.complete, state.counts) == (True, {Status.FINISHED: 2})
    assert "MLflow refused the record of 1 run" in state.warnings[0]
    assert "No." in state.warnings[0]
    assert accuracies(remote, plan) == [0.5, 0.75]
    study, refused = load_run(remote, first)
    assert study.artifact(refused, "weights/20.safetensors", bytes) == b"weights"
    assert study.history.curve(refused, "step") == {10: 10, 20: 20}
    with recording(remote, name) as recorder:
        assert len(recorder.done(retrain=True)) == 2
        gateway.block(0)
    assert stored_states(gateway, plan) == ["FINISHED"] * 2
    assert not api.status(name, **where(remote)).warnings
    assert not Outbox(remote.folder(name)).attempts()


def test_a_study_whose_every_tag_is_refused_has_its_tables(remote, gateway, plan):
    gateway.block(403, "/set-")
    fill(remote, plan, by_seed)
    assert "2 runs and the list of" in api.status(plan.spec.name, **where(remote)).warnings[0]
    assert accuracies(remote, plan) == [0.5, 0.75]


def test_attempts_of_one_run_keep_their_order_through_refusals(remote, gateway, plan):
    run, name = plan.runs[0].run, plan.spec.name
    fill(remote, plan, by_seed)
    for word, events in [
        ("It broke", [Outcome(0, Status.FAILED, note="It broke.")]),
        ("0.125", finished(0.125)),
        ("0.125", finished(0.25)),
    ]:
        gateway.block(400, "log-batch", word)
        with recording(remote, name) as recorder:
            record(recorder, run, events)
    assert accuracies(remote, plan) == [0.25, 0.75]
    gateway.block(403, "runs/delete")
    with recording(remote, name):
        pass
    with recording(remote, name) as recorder:
        record(recorder, run, finished(1.0))
    assert accuracies(remote, plan) == [1, 0.75]
    assert not Outbox(remote.folder(name)).attempts()
    assert len(stored_states(gateway, plan)) > 2
    gateway.block(0)
    with recording(remote, name):
        pass
    assert (accuracies(remote, plan), len(stored_states(gateway, plan))) == ([1, 0.75], 2)


@pytest.mark.parametrize("status", [429, 500, 503])
def test_an_outage_is_no_refusal(remote, gateway, plan, status):
    gateway.block(status, "runs/create")
    gateway.body = json.dumps({"detail": "Later."})
    with pytest.raises(api.StoreError, match="safe in the outbox"):
        fill(remote, plan, by_seed)
    state = api.status(plan.spec.name, **where(remote))
    assert (state.complete, "MLflow lacks 2 results" in state.warnings[0]) == (False, True)


def test_a_run_that_always_fails_holds_up_no_other(remote, gateway, plan, monkeypatch):
    monkeypatch.setattr("study.store.recorder._PATIENCE_SECONDS", 0.5)
    monkeypatch.setattr("study.store.recorder._DELIVERY_SECONDS", 0.5)
    gateway.block(500, "runs/create", plan.runs[0].run.id)
    with pytest.raises(api.StoreError):
        fill(remote, plan, by_seed)
    assert stored_states(gateway, plan) == ["FINISHED"]


def test_a_study_goes_on_while_the_server_is_down(tmp_path, remote, gateway, plan, capsys):
    name, (first, second) = plan.spec.name, (planned_run.run for planned_run in plan.runs)
    with recording(remote, name) as recorder:
        recorder.set_manifest(plan.manifest)
        record(recorder, first, by_seed(first))
    gateway.block(503)
    with pytest.raises(api.StoreError), recording(remote, name) as recorder:
        assert set(recorder.done()) == {first.id}
        assert recorder.curve(first.id, "step") == {10: 10, 20: 20}
        record(recorder, second, by_seed(second))
    command = ["run", str(tmp_path / "s.yaml"), "--no-figures", "--dir", str(remote.root)]
    command += ["--tracking-uri", gateway.uri]
    with pytest.raises(SystemExit, match="1"):
        main(command)
    output = capsys.readouterr().out
    assert all(text in output for text in ("2 done already", "62.5 ± 17.7", "own records"))
    gateway.block(0)
    with pytest.raises(SystemExit, match="0"):
        main(command)
    assert stored_states(gateway, plan) == ["FINISHED"] * 2


@pytest.mark.parametrize("doubt", ["torn", "of another store", "never made"])
def test_no_study_starts_on_records_in_doubt(remote, gateway, plan, doubt):
    if doubt != "never made":
        fill(remote, plan, by_seed)
    if doubt == "torn":
        (copy,) = remote.root.glob("*/mlflow-copy-*")
        copy.write_bytes(copy.read_bytes()[:-200])
    gateway.block(503)
    asked = Workspace(remote.root, gateway.uri + "/other" * (doubt == "of another store"))
    with (
        pytest.raises(api.StoreError, match="not known which runs are finished"),
        recording(asked, plan.spec.name),
    ):
        pass


def test_the_copy_forgets_a_run_that_was_deleted_in_mlflow(remote, gateway, plan):
    fill(remote, plan, by_seed)
    store = MlflowClient(gateway.uri)
    store.delete_run(mlflow_runs(store, plan.spec.name)[0].info.run_id)
    with recording(remote, plan.spec.name):
        pass
    gateway.block(503)
    state = api.status(plan.spec.name, **where(remote))
    assert state.counts == {Status.FINISHED: 1, Status.MISSING: 1}


def test_an_experiment_that_is_deleted_meanwhile_loses_nothing(tmp_path, workspace, plan):
    name, store = plan.spec.name, client(tmp_path)
    with recording(workspace, name) as recorder:
        recorder.set_manifest(plan.manifest)
        store.delete_experiment(experiment := store.get_experiment_by_name(name).experiment_id)
        for planned_run in plan.runs:
            record(recorder, planned_run.run, by_seed(planned_run.run))
    with closing(sqlite3.connect(workspace.root / "mlflow.db")) as database:
        assert database.execute("SELECT COUNT(*) FROM runs").fetchone() == (0,)
    with pytest.raises(api.InputError, match="restore it"):
        api.status(name, dir=workspace.root)
    store.restore_experiment(experiment)
    with recording(workspace, name) as recorder:
        assert len(recorder.done()) == 2
    assert len(mlflow_runs(store, name)) == 2
