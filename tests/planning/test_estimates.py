import pytest

from record_support import planned, run_here
from study import api
from study.core.errors import InputError
from study.core.words import duration, size

STUDY = """
seeds: 2
data: {kind: multitask, latents: 3, tasks: 3, samples: 200}
methods:
  M: {kind: erm, steps: 10, width: 256}
"""


@pytest.fixture
def outline(tmp_path, workspace):
    (tmp_path / "s.yaml").write_text(STUDY)
    return lambda *overrides: api.plan(tmp_path / "s.yaml", overrides, dir=workspace.root)


def test_the_estimate_grows_with_steps_seeds_and_trials(outline):
    base = outline("methods.M.steps=1e6").estimate
    assert outline("methods.M.steps=1e7").estimate.seconds == pytest.approx(10 * base.seconds, 0.02)
    tuned = outline("methods.M.steps=1e6", "methods.M.lr={uniform: [0.1, 1]}", "search.trials=50")
    assert 20 * base.core_seconds < tuned.estimate.core_seconds < 51 * base.core_seconds
    assert outline("seeds=2000").estimate.disk_bytes > 300 * base.disk_bytes


def test_the_estimate_of_disk_covers_what_is_written(tmp_path, workspace, outline):
    estimated = outline("seeds=6", "resources.gpus=0").estimate.disk_bytes
    run_here(planned(tmp_path, STUDY, "seeds=6"), workspace)
    written = sum(path.stat().st_size for path in workspace.folder("s").rglob("*"))
    assert written < estimated < 5 * written
    assert outline("seeds=6").estimate is None


@pytest.mark.parametrize(
    ("override", "warning"),
    [
        ("methods.M.steps=1e18", "M: one run of 1,000,000,000,000,000,000 steps would take about"),
        ("methods.M.epochs=1e15", "years on a CPU core"),
        ("methods.M={kind: erm, batch_size: 1e6, restarts: 256}", "M: one run would need about"),
    ],
)
def test_a_run_that_cannot_end_or_fit_is_named(outline, override, warning):
    assert not outline().warnings
    without_steps = ["methods.M={kind: erm}"] * ("epochs" in override)
    assert any(warning in text for text in outline(*without_steps, override).warnings)


@pytest.mark.parametrize("limit", ["max_runs=100000", "max_runs=1e12"])
def test_no_limit_allows_a_study_that_memory_cannot_hold(outline, limit):
    with pytest.raises(InputError, match=r"seeds gives .* a study can hold 1,000,000") as refusal:
        outline("seeds=1e9", limit)
    assert "max_runs" not in str(refusal.value)


def test_times_and_sizes_in_words():
    assert [duration(s) for s in (0.2, 119, 7200, 4e9)] == [
        "1 second",
        "119 seconds",
        "2 hours",
        "127 years",
    ]
    assert [size(b) for b in (1234, 5.67e8, 1.25e15)] == ["1.2 kB", "570 MB", "1,200 TB"]
