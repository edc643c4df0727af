import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_diabetes
from sklearn.linear_model import RidgeCV

from record_support import planned, run_here
from study import api
from study.core.selection import merit, selected

SEARCH = """
data: {kind: domain_shift, classes: 3}
methods:
  Entropy: {kind: imsda, alpha_1: {log_uniform: [0.01, 1]}}
  Other: {kind: imsda, lr: {log_uniform: [0.01, 1]}}
"""


def test_a_search_of_the_entropy_weight_gets_a_rule_that_it_cannot_inflate(tmp_path):
    manifest = planned(tmp_path, SEARCH).manifest
    assert manifest.rules_by_label() == {"Entropy": "guarded_accuracy", "Other": "information"}
    assert not manifest.warnings
    written = planned(tmp_path, SEARCH, "select=information").manifest
    assert set(written.rules_by_label().values()) == {"information"}
    assert "Entropy: the search tunes alpha_1" in written.warnings[0]


def test_a_trial_of_an_earlier_release_is_judged_by_the_same_score():
    stored = {"last": {"source_accuracy": 0.8, "variety": 0.5, "information": 0.9}}
    assert merit("guarded_accuracy", selected(stored, "guarded_accuracy")) == 0.4


@pytest.mark.slow
def test_default_regression_is_level_with_ridge_regression(tmp_path, workspace):
    table = load_diabetes(as_frame=True).frame.rename(columns={"target": "label"})
    table["domain"] = pd.qcut(table.age, 3, labels=["young", "middle", "old"])
    table.to_csv(tmp_path / "t.csv", index=False)
    text = "data: {kind: table, path: t.csv, task: regression}\nmethods: {M: {kind: erm}}"
    plan = planned(tmp_path, text, "seeds=2")
    run_here(plan, workspace)
    x, ridge = table.drop(columns=["label", "domain"]), []
    for own in (table.domain == name for name in ("young", "middle", "old")):
        ridge.append(
            RidgeCV(np.logspace(-3, 1))
            .fit(x[~own], table.label[~own])
            .score(x[own], table.label[own])
        )
    assert plan.manifest.select == "validation_loss"
    assert api.runs("s", dir=workspace.root).target_r2.mean() > np.mean(ridge) - 0.03


@pytest.mark.slow
def test_default_imsda_adapts_on_its_own_problem(tmp_path, workspace):
    text = """
seeds: 6
data: {kind: domain_shift, classes: 4, samples: 1000}
methods:
  Base: {kind: erm, <<: &short {steps: 1500, batch_size: 48, checkpoints: 1}}
  iMSDA: {kind: imsda, <<: *short}
"""
    run_here(planned(tmp_path, text), workspace)
    means = (
        api.runs("s", dir=workspace.root).groupby("label")[["target_accuracy", "variety"]].mean()
    )
    assert means.variety["iMSDA"] > 0.8
    assert means.target_accuracy["iMSDA"] > means.target_accuracy["Base"] + 0.05
