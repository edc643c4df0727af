import subprocess
import sys

import pytest

from record_support import finished, planned, record
from run_support import read_report
from study import api
from study.core.events import Outcome
from study.core.records import Status
from study.tracking.recorder import recording

HOSTILE = "=1+1 | <b>[x]*"
STUDY = f"""
seeds: 2
data: {{kind: rotated_digits, domains: 2, target: each}}
methods:
  "{HOSTILE}": {{kind: erm}}
  iMSDA: {{kind: imsda, n_s: {{grid: [2, 4]}}}}
"""


@pytest.fixture
def report(tmp_path, workspace):
    """Accuracy is 0.5, plus 0.1 for target 60 and 0.02 for seed 1. With n_s 4, runs go wrong."""
    plan = planned(tmp_path, STUDY)
    with recording(workspace, plan.manifest) as recorder:
        for run in (each.run for each in plan.runs):
            last = run.axes["data.target"] == "60"
            events = finished(0.5 + 0.1 * last + 0.02 * run.seed, oracle=0.9)
            if run.axes.get("method.n_s") == 4 and (last or run.seed):
                events = [Outcome(0, Status.FAILED if last else Status.DIVERGED, note="Why.")]
            record(recorder, run, events)
    return api.report("s", dir=workspace.root)


def test_a_table_has_targets_and_their_average_and_explains_its_gaps(report):
    (table,) = report.tables
    assert table.header == ["method", "n_s", "0", "60", "average"]
    assert table.rows[1] == ["iMSDA", "2", "51.0 ± 1.4", "61.0 ± 1.4", "56.0 ± 1.4"]
    assert table.rows[2][2:4] == ["50.0 (n=1)", "2 failed"]
    assert not report.status.complete


def test_results_hold_the_oracle_beside_the_studys_selection(tmp_path, report):
    results = read_report(tmp_path, "s", "results.csv")
    assert list(results) == [
        *("label", "data.target", "method.n_s", "selection", "metric", "mean", "std", "n")
    ]
    cell = results[(results["method.n_s"] == 2) & (results["data.target"] == 60)]
    assert dict(zip(cell.selection, cell["mean"], strict=True)) == {"last": 0.61, "oracle": 0.9}


def test_an_oracle_table_says_so(workspace, report):
    assert "ORACLE" not in report.tables[0].caption
    assert "ORACLE" in api.report("s", select="oracle", dir=workspace.root).tables[0].caption


def test_labels_stay_text(tmp_path, report):
    assert r"=1+1 \| \<b\>\[x\]\*" in (report.folder / "report.md").read_text()
    for file in ("runs.csv", "results.csv"):
        assert read_report(tmp_path, "s", file).label[0] == f"'{HOSTILE}"


def test_a_report_imports_neither_torch_nor_ray(workspace, report):
    script = f"""
import sys
from study import api
api.report("s", dir={str(workspace.root)!r})
sys.exit(bool({{"torch", "ray"}} & set(sys.modules)))
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
