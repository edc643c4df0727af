"""The sentences with which a report opens."""

import re

import pytest

from study import api

STUDY = """
data: {kind: rotated_digits}
methods: {Base: {kind: erm}, Next: {kind: dann}, Best: {kind: imsda}}
"""
GRID = "data.domains={grid: [3, 4, 5, 6]}"


def accuracy(run):
    """Best is 10 points ahead of Next, give or take 1, and a point more for each added domain."""
    if run.label == "Best":
        return 0.6 + 0.01 * (run.seed - 1) + 0.01 * (run.axes.get("data.domains", 3) - 3)
    return {"Base": 0.2, "Next": 0.5}[run.label]


def test_the_lead_is_over_the_second_best_and_has_the_interval_of_the_comparison(stored):
    report = stored(STUDY, accuracy)
    pair = report.comparisons.query("label == 'Next' and against == 'Best'").iloc[0]
    assert report.findings[-1] == (
        "Best leads with 60.0 ± 1.0, which is 10.0 points of target accuracy ahead of Next. "
        f"Its lead is clear (95% interval {-100 * pair.high:.1f} to {-100 * pair.low:.1f}). "
        "Both leads over the other rows are clear."
    )


def test_many_columns_give_the_range_of_the_leads_and_the_least_sure_one(stored):
    def scores(run):
        domains = run.axes["data.domains"]
        if run.label == "Base" and domains == 5:
            return 0.2 + 0.18 * (run.seed - 1)
        return 0.9 if (run.label, domains) == ("Next", 6) else accuracy(run)

    assert re.match(
        r"Best leads in 3 of 4 columns, by 10.0 to 12.0 points of target accuracy. Next leads in "
        r"1. The least sure lead of Best, over Base at domains 5, is open \(95% interval -",
        stored(STUDY, scores, GRID).findings[-1],
    )


def test_a_lead_in_a_score_that_should_be_low_is_positive(stored):
    report = stored(
        STUDY, lambda run: {"target_log_loss": 1 - accuracy(run)}, "metric=target_log_loss"
    )
    assert re.match(
        r"Best leads with 0.400 ± 0.010, which is 0.100 in target log loss ahead of Next. "
        r"Its lead is clear \(95% interval 0.0\d+ to 0.1\d+\)",
        report.findings[-1],
    )


def test_a_better_mean_with_diverged_runs_is_not_hidden(stored):
    def scores(run):
        return accuracy(run) if run.label == "Best" else None if run.seed else 0.9

    lead = stored(STUDY, scores, "methods.Base=null").findings[-1]
    assert "31.0 points of target accuracy behind Next (which has diverged runs), on the" in lead
    assert "Its lead is not tested" in lead


def test_a_lone_methods_best_setting_stands_beside_the_chosen_one(stored):
    def scores(run):
        n_s = run.axes["method.n_s"]
        return {"target_accuracy": 0.1 * n_s + 0.001 * n_s * run.seed, "information": -n_s}

    report = stored(STUDY, scores, "methods={M: {kind: imsda, n_s: {grid: [2, 3, 4]}}}")
    assert report.findings[-1].startswith("M n_s=4 leads with 40.4 ± 0.4, which is 10.1 points")
    assert report.findings[-1].endswith("The selection rule prefers M n_s=2.")


@pytest.mark.parametrize(("select", "is_warned"), [("last", False), ("oracle", True)])
def test_a_lead_under_the_oracle_has_a_warning_above_the_tables(
    stored, workspace, select, is_warned
):
    stored(STUDY, accuracy)
    report = api.report("s", select=select, figures=False, dir=workspace.root)
    opening = (report.folder / "report.md").read_text().partition("\n## ")[0]
    assert ("- ORACLE, chosen with target labels" in opening) == is_warned


@pytest.mark.slow
def test_findings_come_largest_first(reported):
    first, second, third, *_ = reported("small").findings
    assert first.startswith("Raising alpha_2 from 0.001 to 0.1 costs iMSDA")
    assert second.startswith("Against Source only")
    assert third.startswith("Raising n_s from 2 to 16 costs")
