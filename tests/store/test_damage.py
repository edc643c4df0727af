"""Files that are torn, lost or refused cost as little as possible, and are named."""

import json
import re
import shutil
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from unittest.mock import Mock

import pytest

from record_support import fill, finished, planned, record, run_here
from run_support import client, mlflow_runs
from study import api
from study.core.events import Checkpoint, Outcome
from study.core.records import Status
from study.core.snapshots import Snapshots
from study.planning.plan import make_plan
from study.store import outbox
from study.store.reader import load_study
from study.store.recorder import recording

STUDY = """
seeds: 2
data: {kind: rotated_digits, seed: 0}
methods: {ERM: {kind: erm, steps: 4, checkpoints: 2, width: 8}}
"""


@pytest.fixture
def plan(tmp_path):
    return planned(tmp_path, STUDY)


def cut_short(path, keep):
    path.write_bytes(path.read_bytes()[:keep])


@pytest.mark.parametrize("keep", [-200, 40, 0])
def test_a_torn_snapshot_restarts_its_own_run_alone(tmp_path, workspace, plan, caplog, keep):
    run_here(make_plan(tmp_path / "s.yaml", ["max_minutes=1"]), workspace, pause=True)
    snapshot = min(workspace.folder("s").glob("checkpoints/*"))
    cut_short(snapshot, keep)
    assert sorted(run_here(plan, workspace)[1]) == [(1, 2), (1, 4)]
    assert api.status("s", dir=workspace.root).counts == {Status.FINISHED: 2}
    assert f"{snapshot} is damaged" in caplog.text


@pytest.mark.parametrize("keep", [-200, 5000, 50])
def test_a_torn_outbox_is_set_aside(tmp_path, workspace, plan, caplog, keep):
    fill(workspace, plan, lambda run: finished(0.5))
    cut_short(workspace.folder("s") / "outbox.db", keep)
    assert api.plan(tmp_path / "s.yaml", dir=workspace.root).done == 2
    assert run_here(plan, workspace)[1] == []
    (aside,) = workspace.folder("s").glob("outbox.damaged-*")
    assert str(aside) in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("how", ["torn", "deleted"])
def test_lost_artifacts_cost_only_what_they_held(workspace, plan, how):
    run_here(plan, workspace)
    artifacts = workspace.folder("s") / "artifacts"
    for path in artifacts.rglob("*.*"):
        cut_short(path, -20)
    if how == "deleted":
        shutil.rmtree(artifacts)
    report = api.report("s", dir=workspace.root)
    assert report.complete
    assert report.tables[0].rows[0].entries[0].by_seed
    assert re.match("2 runs lost .* Add --retrain", report.statuses[0].warnings[0])
    with pytest.raises(api.StoreError, match=r"weights/\d.safetensors of the run .* --retrain"):
        api.load(report.runs.run_id[0], dir=workspace.root)
    with pytest.raises(api.StoreError, match=r"predictions\.json\.gz of the run"):
        api.runs("s", select="seed_agreement", dir=workspace.root)


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[-9] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("file", "damage", "is_seen_at_once"),
    [
        ("weights/*", lambda path: cut_short(path, -20), True),
        ("predictions.*", Path.unlink, True),
        ("weights/*", flip_a_byte, False),
    ],
)
def test_retrain_makes_a_lost_file_again(tmp_path, workspace, plan, file, damage, is_seen_at_once):
    run_here(plan, workspace)
    before = api.runs("s", dir=workspace.root)
    for path in workspace.root.glob(f"s/artifacts/{before.mlflow_run_id[1]}/artifacts/{file}"):
        damage(path)
    assert len(api.status("s", dir=workspace.root).lost_files) == is_seen_at_once
    assert run_here(plan, workspace)[1] == []
    assert api.plan(tmp_path / "s.yaml", retrain=True, dir=workspace.root).done == 1
    assert run_here(plan, workspace, retrain=True)[1] == [(1, 4)]
    after = api.runs("s", dir=workspace.root)
    assert list(after.mlflow_run_id == before.mlflow_run_id) == [True, False]
    assert list(after.validation_loss) == pytest.approx(list(before.validation_loss))
    assert (list(after.note), len(mlflow_runs(client(tmp_path), "s"))) == (["", ""], 2)
    assert api.load(after.run_id[1], dir=workspace.root).classes


def test_a_run_that_gets_its_files_back_with_other_scores_says_so(workspace, plan):
    fill(workspace, plan, lambda run: finished(0.5))
    shutil.rmtree(workspace.folder("s") / "artifacts")
    run_here(plan, workspace, retrain=True)
    (note,) = api.status("s", dir=workspace.root).notes
    assert (len(note.runs), "scores differ from the earlier ones" in note.text) == (2, True)


def test_training_waits_for_a_full_outbox(workspace, plan, monkeypatch):
    monkeypatch.setattr("study.store.recorder._BACKLOG_BYTES", 0)
    monkeypatch.setattr("study.store.recorder._DELIVERY_SECONDS", 0.1)
    with recording(workspace, "s") as recorder:
        record(recorder, plan.runs[0].run, finished(0.5))
        assert not outbox.Outbox(workspace.folder("s")).attempts()


def test_a_file_larger_than_one_row_of_the_outbox_arrives_whole(workspace, plan, monkeypatch):
    monkeypatch.setattr(outbox, "_PART_BYTES", 2)
    fill(workspace, plan, lambda run: finished(0.5))
    study = load_study(workspace, "s")
    stored = study.records[plan.runs[0].run.id]
    assert study.artifact(stored, "weights/20.safetensors", bytes) == b"weights"


def test_settings_longer_than_a_tag_are_kept_whole(tmp_path, workspace):
    names = [f"a_rather_long_name_of_column_{number}" for number in range(340)]
    rows = [f"{'ab'[i % 2]},{i // 2 % 2}," + ",".join([str(i % 3)] * 340) for i in range(40)]
    (tmp_path / "t.csv").write_text("\n".join([",".join(["domain", "label", *names]), *rows]))
    table = {"kind": "table", "path": str(tmp_path / "t.csv"), "domain": "domain", "label": "label"}
    data = f"data={table | {'categorical': names, 'duplicates': 'keep'}}"
    fill(workspace, planned(tmp_path, STUDY, data), lambda run: finished(0.5))
    assert names[-1] in api.runs("s", dir=workspace.root)["data.categorical"][0]

    # The first release wrote one tag, which MLflow cut.
    whole, store = api.runs("s", dir=workspace.root), client(tmp_path)
    for stored in load_study(workspace, "s").records.values():
        store.set_tag(stored.mlflow_run_id, "study.config", json.dumps(stored.config)[:8000])
        store.delete_tag(stored.mlflow_run_id, "study.long_config")
    cut = api.report("s", figures=False, dir=workspace.root).runs
    assert cut["data.categorical"][0] == whole["data.categorical"][0][:6000] + "..."
    assert cut.drop(columns="data.categorical").equals(whole.drop(columns="data.categorical"))
    with pytest.raises(api.InputError, match=r"first 8,000 characters .* --retrain"):
        api.load(cut.run_id[0], dir=workspace.root)
    assert api.plan(tmp_path / "s.yaml", [data], retrain=True, dir=workspace.root).done == 0


def test_a_metric_name_that_mlflow_refuses_blocks_nothing(tmp_path, workspace, plan):
    metrics = {"coral (raw)": 1.0, "coral [raw]": 2.0, "../up": 3.0, "step": 1.0}
    events = [Checkpoint(0, 1, metrics), Outcome(0, Status.FINISHED, {"last": metrics})]
    fill(workspace, plan, lambda run: events)
    assert list(api.runs("s", dir=workspace.root)["coral (raw)"]) == [1, 1]
    assert sorted(mlflow_runs(client(tmp_path), "s")[0].data.metrics.values()) == [1, 1, 2, 3]


@pytest.fixture
def answering():
    """Starts a server that answers every upload with one status, and returns its address."""
    servers = []

    def start(status):
        class Handler(BaseHTTPRequestHandler):
            def do_PUT(self):
                self.rfile.read(int(self.headers["Content-Length"]))
                self.send_error(status)

        servers.append(HTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=servers[-1].serve_forever, daemon=True).start()
        return f"http://127.0.0.1:{servers[-1].server_port}/api/2.0/mlflow-artifacts/artifacts"

    yield start
    for server in servers:
        server.shutdown()


@pytest.mark.parametrize("status", [403, 413])
def test_files_that_are_refused_stay_in_the_folder(tmp_path, workspace, plan, answering, status):
    client(tmp_path).create_experiment("s", answering(status))
    fill(workspace, plan, lambda run: finished(0.5))
    study = load_study(workspace, "s")
    stored = study.records[plan.runs[0].run.id]
    assert stored.status == Status.FINISHED
    assert study.artifact(stored, "weights/20.safetensors", bytes) == b"weights"


def test_files_stay_in_the_folder_without_boto3(tmp_path, workspace, plan, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "boto3", None)
    client(tmp_path).create_experiment("s", "s3://bucket/files")
    fill(workspace, plan, lambda run: finished(0.5))
    assert len(list(workspace.root.glob("s/artifacts/*/artifacts/weights/*"))) == 2
    assert "boto3" in caplog.text


def test_files_that_meet_an_outage_stay_in_the_outbox(
    tmp_path, workspace, plan, answering, monkeypatch
):
    monkeypatch.setattr("study.store.recorder._PATIENCE_SECONDS", 0)
    client(tmp_path).create_experiment("s", answering(503))
    with pytest.raises(api.StoreError, match="safe in the outbox"):
        fill(workspace, plan, lambda run: finished(0.5))
    assert len(outbox.Outbox(workspace.folder("s")).ended_runs()) == 2


def test_while_a_study_trains_its_other_runs_are_waiting(workspace, plan):
    with recording(workspace, "s") as recorder:
        recorder.set_manifest(plan.manifest)
        record(recorder, plan.runs[0].run, finished(0.5))
        assert api.status("s", dir=workspace.root).summary().endswith(" waiting")
    assert api.status("s", dir=workspace.root).summary() == "1 finished, 1 missing"


def test_databricks_is_refused():
    with pytest.raises(api.InputError, match="not supported"):
        api.status("s", tracking_uri="databricks")


def test_retrain_ignores_the_snapshot_that_a_finished_run_left(
    tmp_path, workspace, plan, monkeypatch
):
    run_here(make_plan(tmp_path / "s.yaml", ["max_minutes=1"]), workspace, pause=True)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        # The driver is stopped after it has recorded the results.
        patch.setattr(Snapshots, "discard", Mock(side_effect=KeyboardInterrupt))
        run_here(plan, workspace)
    shutil.rmtree(workspace.artifact_folder("s"))
    assert run_here(plan, workspace, retrain=True)[1] == [(2, 4)]
