import numpy as np
import pytest
from scipy import stats

from run_support import read_report
from study.core.settings import digest

STUDY = """
data: {kind: domain_shift, classes: 3, domains: {grid: [3, 5]}}
methods:
  Base: {kind: erm}
  iMSDA: {kind: imsda, alpha_2: {grid: [0.01, 1]}, n_s: {grid: [1, 2, 3]}}
"""


def scores(run):
    """alpha_2 moves MCC by 0.24, and n_s moves accuracy only with 5 domains."""
    first, second = 0.005 * np.random.default_rng(int(digest(run.id), 16)).normal(size=2)
    gain = 0.1 * (run.axes.get("method.n_s") == 2 and run.axes["data.domains"] == 5)
    mcc = 0.6 + 0.24 * (run.axes.get("method.alpha_2") == 1)
    return {"target_accuracy": 0.5 + gain + first, "mcc": mcc + second}


def test_effects_are_found_in_every_score(tmp_path, stored):
    report = stored(STUDY, scores)
    effects = read_report(tmp_path, "s", "effects.csv")
    assert list(effects)[:7] == [
        "label",
        "axis",
        "metric",
        "effect",
        "low",
        "high",
        "variance_share",
    ]
    assert np.allclose(effects.groupby(["label", "metric"]).variance_share.sum(), 1)
    of = effects[effects.label == "iMSDA"].set_index(["axis", "metric"]).loc
    assert of["method.alpha_2", "mcc"].variance_share > 0.99
    assert of["method.alpha_2", "mcc"].low < 0.24 < of["method.alpha_2", "mcc"].high
    assert of["method.n_s", "target_accuracy"].effect == pytest.approx(0.05, abs=0.005)
    interaction = of["data.domains × method.n_s", "target_accuracy"]
    assert 0 < interaction.low < 0.1 < interaction.high
    (finding,) = (line for line in report.findings if line.startswith("The axis alpha_2 of iMSDA"))
    assert "MCC moves from 0.60" in finding or "MCC moves from 0.59" in finding


def test_shares_and_intervals_are_those_of_an_analysis_of_variance(stored):
    report = stored(STUDY, scores, "methods.Base=null")
    runs = report.runs.sort_values(["data.domains", "method.alpha_2", "method.n_s", "seed"])
    y = runs.target_accuracy.to_numpy().reshape(2, 2, 3, 3)
    two_way = y.mean((1, 3))
    interaction = two_way - two_way.mean(0) - two_way.mean(1, keepdims=True) + y.mean()
    of = report.effects[report.effects.metric == "target_accuracy"].set_index("axis").loc
    assert of["method.n_s"].variance_share == pytest.approx(y.mean((0, 1, 3)).var() / y.var())
    assert of["data.domains × method.n_s"].variance_share == pytest.approx(
        interaction.var() / y.var()
    )
    assert of["seed"].variance_share == pytest.approx(y.var(3).mean() / y.var())
    expected = stats.ttest_rel(*y.mean((1, 2))[::-1]).confidence_interval()
    assert (of["data.domains"].low, of["data.domains"].high) == pytest.approx(expected)


def test_an_effect_that_is_a_pair_of_cells_has_their_interval(stored):
    report = stored(STUDY, scores, "data.domains=5", "methods.iMSDA.n_s=2", "metric=mcc")
    effect = report.effects.query("axis == 'method.alpha_2' and metric == 'mcc'").iloc[0]
    pair = report.comparisons.query("label == against and metric == 'mcc'").iloc[0]
    assert (effect.low, effect.high) == pytest.approx((-pair.high, -pair.low))


def test_a_diverged_value_is_left_out_and_the_other_axes_are_still_measured(stored):
    report = stored(STUDY, lambda run: None if run.axes.get("method.n_s") == 3 else scores(run))
    effect = report.effects.query("axis == 'method.alpha_2' and metric == 'mcc'").iloc[0]
    assert effect.effect == pytest.approx(0.24, abs=0.01)
    assert (
        "Cells with diverged or missing runs are left out"
        in (report.folder / "report.md").read_text()
    )


def test_an_axis_that_depends_on_another_is_compared_within_one_of_its_values(stored):
    nested = "methods.iMSDA.n_s={given: alpha_2, grid: {0.01: [1, 2], 1: [3, 4]}}"
    effects = stored(STUDY, scores, nested).effects.set_index(["label", "axis", "metric"])
    assert abs(effects.effect["iMSDA", "method.n_s", "mcc"]) < 0.02


def test_an_effect_within_one_value_of_another_axis_names_that_value(stored):
    nested = "methods.iMSDA.n_s={given: alpha_2, grid: {0.01: [1, 2], 1: [3, 4]}}"
    report = stored(STUDY, scores, nested)
    at = report.effects.set_index(["label", "axis", "metric"])["at"]
    assert at["iMSDA", "method.n_s", "target_accuracy"] == "alpha_2 0.01"
    assert not at["iMSDA", "data.domains", "target_accuracy"]
    assert any("(n_s 2) at alpha_2 0.01" in finding for finding in report.findings)
    assert "] at alpha_2 0.01 |" in (report.folder / "report.md").read_text()


def test_the_number_of_sources_is_a_finding_although_the_first_cell_has_one(tmp_path, stored):
    for name in "abcd":
        np.savez(tmp_path / name, x=np.random.default_rng(ord(name)).random((8, 2)), y=[0, 1] * 4)
    study = f"""
data:
  kind: features
  path: {tmp_path}
  sources: {{grid: [[a], [a, b]]}}
  target: {{grid: [c, d]}}
methods:
  Base: {{kind: erm}}
"""
    report = stored(study, lambda run: len(run.axes["data.sources"]) / 4)
    assert any(finding.startswith("The axis sources") for finding in report.findings)


def test_an_effect_that_has_too_few_seeds_is_not_called_unclear(stored):
    findings = " ".join(stored(STUDY, scores, "seeds=2").findings)
    assert "Its effect on MCC is not tested" in findings
    assert "no clear effect" not in findings


def test_axes_that_depend_on_each_other_share_their_variance_and_do_not_interact(stored):
    nested = "methods.iMSDA.n_s={given: alpha_2, grid: {0.01: [1, 2], 1: [2, 3]}}"
    report = stored(
        STUDY, lambda run: run.axes.get("method.n_s", 0) / 10, nested, "methods.Base=null"
    )
    shares = report.effects.set_index("axis").variance_share
    assert shares[["method.n_s", "shared by several axes"]].tolist() == pytest.approx([0.5, 0.5])
