"""Runs that the first release began, with its random generator and its plugin interface."""

import json
import shutil
from pathlib import Path

import pytest

from record_support import run_here
from study import api
from study.planning.plan import make_plan

HERE = Path(__file__).parent


@pytest.mark.slow
def test_its_plugins_and_snapshots_end_as_they_did_and_repeat_says_which_generator(
    tmp_path, workspace
):
    """Seed 0 of each method has a snapshot halfway, and `expected.json` says how it then ended."""
    shutil.unpack_archive(HERE / "format-1-plugins.zip", tmp_path)
    shutil.move(tmp_path / "checkpoints", workspace.folder("s") / "checkpoints")
    _, trained = run_here(make_plan(tmp_path / "s.yaml"), workspace)
    assert sorted(trained) == [(1, 6)] * 3 + [(1, 12)] * 3
    runs = api.runs("s", select="last", dir=workspace.root).set_index("run_id")
    assert set(runs.status) == {"finished"}
    for run_id, expected in json.loads((tmp_path / "expected.json").read_text()).items():
        assert dict(runs.loc[run_id, list(expected)]) == pytest.approx(expected, rel=1e-3)

    for run_id, seed in runs.seed.items():
        repetition = api.repeat(run_id, dir=workspace.root)
        assert repetition.agrees
        assert ["older random generator" in note for note in repetition.notes] == [True] * (
            seed == 0
        )


@pytest.mark.slow
def test_a_run_that_it_finished_is_repeated_with_its_generator(tmp_path):
    shutil.unpack_archive(HERE / "format-1.zip", tmp_path)
    repetition = api.repeat("4e68a475d56ee2dd", dir=tmp_path / "studies")
    assert repetition.agrees
    assert "older random generator" in repetition.notes[0]
