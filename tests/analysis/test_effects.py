import re

import numpy as np
import pytest
from scipy import stats

from run_support import read_report
from study import api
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
    assert of["method.n_s", "target_accuracy"].effect == pytest.approx(0, abs=0.005)
    assert any("accuracy of iMSDA peaks at n_s 2" in line for line in report.findings)
    interaction = of["data.domains × method.n_s", "target_accuracy"]
    assert 0 < interaction.low < 0.1 < interaction.high
    (finding,) = (line for line in report.findings if line.startswith("Raising alpha_2"))
    assert re.search(r"Its MCC rises: 0\.(59|60)\d → 0\.8[34]", finding)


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
    blocks = y.mean((0, 1, 2)).var()
    assert of["seed"].variance_share == pytest.approx(blocks / y.var())
    assert of["noise"].variance_share == pytest.approx((y.var(3).mean() - blocks) / y.var())
    expected = stats.ttest_rel(*y.mean((0, 2))[::-1]).confidence_interval()
    assert (of["method.alpha_2"].low, of["method.alpha_2"].high) == pytest.approx(expected)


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
    assert any("n_s from 1 to 2 at alpha_2 0.01" in finding for finding in report.findings)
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
    assert any(finding.startswith("Changing sources") for finding in report.findings)


def test_an_effect_that_has_too_few_seeds_is_not_called_unclear(stored):
    findings = " ".join(stored(STUDY, scores, "seeds=2").findings)
    assert "(not tested: too few seeds)" in findings
    assert "no clear effect" not in findings


def test_axes_that_depend_on_each_other_share_their_variance_and_do_not_interact(stored):
    nested = "methods.iMSDA.n_s={given: alpha_2, grid: {0.01: [1, 2], 1: [2, 3]}}"
    report = stored(
        STUDY, lambda run: run.axes.get("method.n_s", 0) / 10, nested, "methods.Base=null"
    )
    shares = report.effects.set_index("axis").variance_share
    assert shares[["method.n_s", "shared by several axes"]].tolist() == pytest.approx([0.5, 0.5])


def with_noise(run, **means):
    random = np.random.default_rng(int(digest(run.id), 16))
    return {name: mean + 0.005 * random.normal() for name, mean in means.items()}


def test_effects_in_one_row_have_one_direction(stored):
    def opposed(run):
        high = run.axes["method.alpha_2"] == 1 and run.axes["method.flow"] == "affine"
        return with_noise(run, target_accuracy=0.5 - 0.2 * high, mcc=0.5 + 0.2 * high)

    flows = "methods.iMSDA.flow={grid: [rational_quadratic, affine]}"
    changes = ("methods.Base=null", "methods.iMSDA.alpha_2={grid: [1, 0.01]}", flows)
    report = stored(STUDY, opposed, *changes)
    of = report.effects.set_index(["axis", "metric"]).loc
    for axis, start, sign in (("method.alpha_2", "0.01", 1), ("method.flow", "affine", -1)):
        assert of[axis, "mcc"]["from"] == of[axis, "target_accuracy"]["from"] == start
        assert of[axis, "mcc"].effect == pytest.approx(0.1 * sign, abs=0.01)
        assert of[axis, "target_accuracy"].effect == pytest.approx(-0.1 * sign, abs=0.01)
    assert any(re.match("Raising alpha_2 from 0.01 to 1.0 costs iMSDA", f) for f in report.findings)


def test_a_value_at_which_all_runs_diverge_is_the_first_finding(stored):
    report = stored(STUDY, lambda run: None if run.axes.get("method.n_s") == 3 else scores(run))
    assert report.findings[0] == "Every run of iMSDA diverges at n_s 3."


def test_a_finding_rests_on_the_cells_of_its_table(workspace, stored):
    def partly(run):
        is_lost = (*run.axes.values(), run.seed) == (5, 1, 2, 0)
        return None if is_lost else scores(run)

    report = stored(STUDY, partly)
    effect = report.effects.query("axis == 'method.alpha_2' and metric == 'target_accuracy'").iloc[
        0
    ]
    table = api.table("s", rows=["alpha_2"], where={"method": "iMSDA"}, dir=workspace.root)
    means = [np.mean([entry.mean for entry in row.entries]) for row in table.rows]
    assert "Left out of every mean of iMSDA" in table.caption
    assert [effect.from_mean, effect.to_mean] == pytest.approx(means)


def test_no_finding_along_n_s_is_built_into_the_score(stored):
    def by_split(run):
        n_s = run.axes["method.n_s"]
        means = with_noise(run, mcc=0.3 * n_s, separation=0.5 + 0.3 * (n_s == 2))
        return means | {"mcc_chance": 0.25 * n_s, "mcc_ceiling": min(1, n_s / 2)}

    report = stored(
        STUDY, by_split, "methods.Base=null", "data.classes=0", "methods.iMSDA.alpha_2=1"
    )
    (finding,) = (line for line in report.findings if "n_s 2" in line)
    assert finding.startswith("The separation of iMSDA peaks at n_s 2")
    assert "MCC" not in finding
    assert report.tables[0].title == "Separation"
    (levels,) = report.folder.glob("tables/*chance-levels-and-ceilings.csv")
    assert "(0.250 to 0.500)" in levels.read_text()


def test_no_interval_is_wider_than_the_score_and_no_estimate_of_seeds_is_huge(stored):
    report = stored(STUDY, lambda run: float(np.random.default_rng(int(run.id, 16)).random() > 0.5))
    assert report.comparisons.seeds_needed.max() > 100
    for frame in (report.comparisons, report.effects):
        assert frame.low.min() == -1
        assert frame.high.max() <= max(1, frame.get("effect", frame.high).max())
    page = (report.folder / "report.md").read_text()
    assert "open (over 100)" in page
    assert not re.search(r"open \(\d[\d,]{3}|\d{4} seeds", page)
