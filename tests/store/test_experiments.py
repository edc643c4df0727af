"""A study is known by its identity, whatever shares its name and whatever happens in the UI."""

import re
import shutil
import subprocess
import uuid

import pytest
from mlflow import MlflowClient
from mlflow.entities import ViewType

from record_support import finished, planned, record
from study import api
from study.core.events import Outcome
from study.core.records import Status
from study.core.workspace import Workspace
from study.store.publishing import Reported, publish
from study.store.reader import load_study
from study.store.recorder import recording
from study.store.writer import Writer

STUDY = "seeds: 2\ndata: {kind: rotated_digits}\nmethods: {LABEL: {kind: erm}}"


@pytest.fixture(params=["server", "database"])
def uri(request, workspace):
    is_server = request.param == "server"
    return request.getfixturevalue("gateway").uri if is_server else workspace.tracking_uri


@pytest.fixture
def name():
    return f"s{uuid.uuid4().hex}"


def run(folder, name, label, accuracy, uri=None):
    """Records what the study lacks, and publishes its report. Returns the number of new runs."""
    folder.mkdir(exist_ok=True)
    plan, workspace = (
        planned(folder, f"name: {name}\n{STUDY.replace('LABEL', label)}"),
        at(folder, uri),
    )
    with recording(workspace, name, plan.manifest.origin) as recorder:
        recorder.set_manifest(plan.manifest)
        missing = [each.run for each in plan.runs if each.run.id not in recorder.done()]
        for each in missing:
            record(recorder, each, finished(accuracy))
    (page := folder / "index.html").write_text(label)
    publish(load_study(workspace, name), Reported({}, [], label, page))
    return len(missing)


def at(folder, uri=None):
    return Workspace.at(folder / "studies", uri)


def results(folder, name, uri=None):
    runs = api.runs(name, dir=folder / "studies", tracking_uri=uri)
    return list(zip(runs.label, runs.target_accuracy, strict=True))


def test_two_people_with_one_name_have_a_study_each(tmp_path, uri, name):
    hers, his, visitor = (tmp_path / person for person in ("hers", "his", "visitor"))
    assert [run(hers, name, "A", 0.25, uri), run(his, name, "B", 0.75, uri)] == [2, 2]
    assert results(hers, name, uri) == [("A", 0.25)] * 2
    assert results(his, name, uri) == [("B", 0.75)] * 2
    assert run(hers, name, "A", 0, uri) == 0
    titles = {e.name for e in MlflowClient(uri).search_experiments() if name in e.name}
    ends = ("", " (report)", " (cells)")
    assert titles == {name + number + end for number in ("", " (2)") for end in ends}

    with pytest.raises(api.InputError, match="has 2 studies named") as raised:
        results(visitor, name, uri)
    (handle,) = re.findall(rf"({name}@\d+) \([^)]*/his/", str(raised.value))
    assert results(visitor, handle, uri) == [("B", 0.75)] * 2
    report = api.report(handle, figures=False, dir=hers / "studies", tracking_uri=uri)
    assert report.folder == hers / "studies" / handle / "report"


def test_another_user_with_the_same_file_has_a_study_of_their_own(tmp_path, uri, name, monkeypatch):
    run(tmp_path / "hers", name, "A", 0.25, uri)
    monkeypatch.setenv("LOGNAME", "someone else")
    assert run(tmp_path / "his", name, "A", 0.75, uri) == 2


def test_a_study_whose_folder_is_lost_goes_on(tmp_path, uri, name):
    run(tmp_path / "mine", name, "A", 0.25, uri)
    shutil.rmtree(tmp_path / "mine")
    assert results(tmp_path / "visitor", name, uri) == [("A", 0.25)] * 2
    assert run(tmp_path / "mine", name, "B", 0, uri) == 0


def test_a_second_file_of_the_same_name_is_refused_until_the_first_is_gone(tmp_path, workspace):
    run(tmp_path, "s", "A", 0.25)
    (second := tmp_path / "other" / "s.yaml").parent.mkdir()
    second.write_text(STUDY)
    for command in (api.plan, api.run):
        with pytest.raises(api.InputError, match=r"holds the study of .*s\.yaml, and .* same name"):
            command(second, dir=workspace.root)
    assert api.plan(second, ["name=other"], dir=workspace.root).done == 0
    (tmp_path / "s.yaml").unlink()
    assert api.plan(second, dir=workspace.root).done == 2


def test_a_report_is_of_the_plan_in_hand(tmp_path, workspace):
    run(tmp_path, "s", "A", 0.25)
    later = planned(tmp_path, STUDY, "seeds=1").manifest
    assert [cell.label for cell in load_study(workspace, "s", later).manifest.cells] == ["LABEL"]


def test_a_renamed_and_moved_study_goes_on_with_its_files(tmp_path, _empty_store):
    (tmp_path / "here" / "studies").mkdir(parents=True)
    shutil.copy(_empty_store, tmp_path / "here" / "studies")
    run(tmp_path / "here", "s", "A", 0.25)
    store = MlflowClient(at(tmp_path / "here").tracking_uri)
    for title in (titles := ("s", "s (report)", "s (cells)")):
        store.rename_experiment(store.get_experiment_by_name(title).experiment_id, f"Best/{title}")
    store.update_run(store.search_runs(["1"])[0].info.run_id, name="Best")
    moved = (tmp_path / "here").rename(tmp_path / "there")
    assert run(moved, "s", "A", 0) == 0
    store = MlflowClient(at(moved).tracking_uri)
    assert {e.name for e in store.search_experiments()} == {
        "Default",
        *(f"Best/{t}" for t in titles),
    }
    for stored in store.search_runs(["1"]):
        assert store.list_artifacts(stored.info.run_id, "weights")
    assert results(moved, "Best/s") == results(moved, "s") == [("A", 0.25)] * 2
    assert not api.status("Best/s", dir=moved / "studies").warnings


def test_the_remedy_for_a_deleted_experiment_works_as_printed(tmp_path, workspace):
    run(tmp_path, "s", "A", 0.25)
    MlflowClient(workspace.tracking_uri).delete_experiment("1")
    with pytest.raises(api.InputError, match="was deleted") as raised:
        run(tmp_path, "s", "A", 0)
    subprocess.run(
        str(raised.value).splitlines()[-1], shell=True, check=True, cwd=workspace.root / "s"
    )
    assert run(tmp_path, "s", "A", 0) == 0


def test_a_deleted_report_is_stored_again(tmp_path, workspace, caplog):
    run(tmp_path, "s", "A", 0.25)
    (store := MlflowClient(workspace.tracking_uri)).delete_experiment("2")
    run(tmp_path, "s", "A", 0)
    assert not caplog.text
    assert "#/experiments/3/" in store.get_experiment("1").tags["mlflow.note.content"]


def test_a_deleted_run_is_trained_again_and_counts_once_when_it_is_restored(tmp_path, workspace):
    run(tmp_path, "s", "A", 0.25)
    store = MlflowClient(workspace.tracking_uri)
    store.delete_run(deleted := store.search_runs(["1"])[0].info.run_id)
    assert run(tmp_path, "s", "A", 0.75) == 1
    store.restore_run(deleted)
    assert results(tmp_path, "s") == [("A", 0.25)] * 2
    assert run(tmp_path, "s", "A", 0) == 0
    assert [len(store.search_runs(["1"], run_view_type=v)) for v in (1, ViewType.ALL)] == [2, 3]


def test_a_replaced_result_does_not_come_back_when_it_is_restored(tmp_path, workspace):
    plan, store = planned(tmp_path, STUDY, "seeds=1"), MlflowClient(workspace.tracking_uri)
    for accuracy in (0.25, 0.5, 0.75):
        with recording(workspace, "s") as recorder:
            recorder.set_manifest(plan.manifest)
            record(recorder, plan.runs[0].run, finished(accuracy))
    oldest = store.search_runs(["1"], run_view_type=ViewType.ALL, order_by=["start_time"])[0]
    store.restore_run(oldest.info.run_id)
    assert results(tmp_path, "s") == [("LABEL", 0.75)]


@pytest.mark.parametrize("ending", [[], [Outcome(0, Status.FAILED, note="It broke.")]])
def test_a_result_stays_until_its_replacement_is_there(tmp_path, workspace, ending):
    run(tmp_path, "s", "A", 0.25)
    with recording(workspace, "s") as recorder:
        record(recorder, planned(tmp_path, STUDY).runs[0].run, [*finished(0.9)[:2], *ending])
    notes = api.status("s", dir=workspace.root).notes
    assert [note.gist for note in notes] == ["It broke."] * len(ending)
    assert results(tmp_path, "s") == [("A", 0.25)] * 2


def test_a_crash_before_a_result_is_deleted_leaves_its_replacement_in_force(
    tmp_path, workspace, monkeypatch
):
    run(tmp_path, "s", "A", 0.25)
    monkeypatch.setattr(Writer, "_delete_attempts", lambda *arguments, **options: None)
    with recording(workspace, "s") as recorder:
        record(recorder, planned(tmp_path, STUDY).runs[0].run, finished(0.75))
    assert results(tmp_path, "s") == [("A", 0.75), ("A", 0.25)]
