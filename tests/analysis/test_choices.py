import numpy as np
import pytest

from study import api

STUDY = """
data: {kind: domain_shift, classes: 3, domains: {grid: [3, 5]}}
methods:
  Base: {kind: erm}
  iMSDA: {kind: imsda, alpha_2: {grid: [0.01, 1, 100]}}
"""


def scores(run):
    """The rule prefers the second value, although the first has the best accuracy."""
    value = next(iter([*run.axes.values()][1:]), None)
    accuracy, information = {0.01: (0.8, 0.5), 1: (0.7, 0.9), 100: (0.1, 0)}.get(value, (0.6, 0))
    accuracy += np.random.default_rng(int(run.id, 16)).normal(scale=0.002)
    return {"target_accuracy": accuracy, "information": information, "guarded_accuracy": accuracy}


def means(table):
    return [row.entries[0].mean for row in table.rows]


def test_a_method_is_compared_at_the_setting_that_the_rule_prefers(workspace, stored):
    report = stored(STUDY, scores)
    for table in (*report.methods, api.table("s", rows=["method"], dir=workspace.root)):
        assert means(table) == pytest.approx([0.6, 0.7], abs=0.01)
        assert "best mean information: alpha_2 1.0." in table.caption
        assert [row.entries[0].mark for row in table.rows] == ["worse", "best"]
    assert any(line.startswith("Against Base, iMSDA alpha_2=1.0 gains") for line in report.findings)
    effect = report.effects.query("label == 'iMSDA' and axis == 'data.domains'").iloc[0]
    assert effect.from_mean == pytest.approx(means(report.methods[0])[1])


def test_a_weight_is_not_chosen_by_the_score_that_it_inflates(stored):
    (table,) = stored(STUDY.replace("alpha_2", "alpha_1"), scores).methods
    assert "best mean guarded_accuracy: alpha_1 0.01." in table.caption


def test_without_labels_nothing_chooses_among_the_weights_of_the_elbo(stored):
    text = STUDY.replace("classes: 3, ", "").replace("erm", "lda").replace("alpha_2", "beta")
    report = stored(text, lambda run: {"mcc": run.seed / 9, "elbo": -1, "validation_loss": 1})
    assert report.methods == []


def test_all_counts_and_targets_share_one_setting_and_one_table(stored):
    def by_count(run):
        """With one source the rule prefers the other value, but by less."""
        value, count = run.axes.get("method.alpha_2", 0), run.axes["data.sources"]
        information = {1: -0.1, 2: 0.3}[count] * (value == 1)
        return {"target_accuracy": 0.5 + 0.2 * (value == 1), "information": information}

    data = "data={kind: rotated_digits, target: each, sources: {grid: [1, 2]}}"
    (table,) = stored(STUDY, by_count, data).methods
    assert table.header == ["method", "sources 1", "sources 2"]
    assert [entry.mean for entry in table.rows[1].entries] == pytest.approx([0.7, 0.7])
