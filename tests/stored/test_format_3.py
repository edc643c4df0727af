"""A study of format 3 opens in every later release. Never make its file again: add a new one."""

import shutil
from pathlib import Path

import pytest

from record_support import EARLIER_TARGET, run_file
from study import api
from study.core.workspace import Workspace
from study.store.reader import load_study


def test_a_moved_study_of_format_3_opens_goes_on_and_has_its_code(tmp_path):
    """Seed 0 is in MLflow, seed 1 only in the outbox, and seed 2 has a snapshot halfway."""
    shutil.unpack_archive(Path(__file__).parent / "format-3.zip", tmp_path)
    workspace = Workspace.at(tmp_path / "studies")
    assert run_file(tmp_path / "s.yaml", workspace, *EARLIER_TARGET)[1] == 1
    runs = api.runs("s", dir=workspace.root)
    assert list(runs.label) == ["Mine"] * 3 + ["Theirs"]
    assert list(runs.run_id[:3]) == ["d3a7e858b861724f", "3bd34ad2a633844d", "e4863d100002f5c6"]
    assert list(runs.validation_loss[:3]) == pytest.approx([0.63535, 0.68684, 0.60854], abs=1e-3)
    assert runs.target_accuracy[3] == 0.75
    shutil.rmtree(tmp_path / "conf")
    model = api.load(runs.run_id[0], trust_code=True, dir=workspace.root)
    assert model.predict([[1, 2, 3, 4]])["z.1"][0] == 1
    assert api.repeat(runs.run_id[1], trust_code=True, dir=workspace.root).agrees


def test_runs_with_svg_figures_and_no_time_are_imported_packed_and_cleaned(tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "format-3.zip", tmp_path)
    old, new = tmp_path / "studies", tmp_path / "new"
    api.import_runs("s", str(old), dir=new)
    record = load_study(Workspace.at(new), "s").records["d3a7e858b861724f"]
    assert (record.train_seconds, record.device) == (None, "CPU")
    assert list(new.glob(f"s/artifacts/{record.mlflow_run_id}/artifacts/figures/curves.svg"))
    pack = api.pack("s", tmp_path / "s.zip", dir=new)
    assert api.verify(pack, runs=1, trust_code=True).agrees
    api.clean([tmp_path / "s.yaml"], yes=True, dir=old)
    assert not list(old.rglob("*.svg"))
