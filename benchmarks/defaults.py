"""Measures two defaults against their alternatives, in this process.

    python benchmarks/defaults.py regression|entropy

`regression` compares `{kind: erm}` with ridge regression. `entropy` sweeps iMSDA's `alpha_1`, and
prints the accuracy at the value that each selection rule prefers.
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.linear_model import RidgeCV

from study.core.events import Outcome
from study.core.selection import selected
from study.planning.plan import Plan, make_plan
from study.training.engine import Job, train_stack

SEEDS = [100, 101, 102]
RULES = ["target_accuracy", "guarded_accuracy", "information", "smoothness", "source_accuracy"]


def trained(plan: Plan) -> pd.DataFrame:
    """Returns a row for each run, with its axes and its metrics under the study's rule."""
    rows = []
    for planned in plan.runs:
        run, configuration = planned.run, planned.configuration
        job = Job(run.method.settings, configuration.data.built(run.seed), run.seed)
        *_, outcome = train_stack(configuration.method, [job])
        assert isinstance(outcome, Outcome)
        rows.append({"label": run.label} | run.axes | selected(outcome.selected, plan.spec.select))
    return pd.DataFrame(rows)


def regression(folder: Path) -> None:
    """The domains are thirds by one feature: age, or one that the label does not depend on."""
    problems = {
        "diabetes": (datasets.load_diabetes(return_X_y=True), 0),
        "linear, 450 rows": (datasets.make_regression(450, 40, noise=150, random_state=1), 0),
        "Friedman 1, 900 rows": (datasets.make_friedman1(900, noise=1, random_state=1), 9),
    }
    methods = {"erm": {"kind": "erm"}, "dann": {"kind": "dann"}, "imsda": {"kind": "imsda"}}
    for name, ((x, y), feature) in problems.items():
        domain = pd.qcut(x[:, feature], 3, labels=["low", "middle", "high"])
        table = pd.DataFrame(x).add_prefix("x").assign(label=y, domain=domain)
        table.to_csv(path := folder / f"{name}.csv", index=False)
        data = {"kind": "table", "path": str(path), "task": "regression"}
        runs = trained(make_plan({"seeds": SEEDS, "data": data, "methods": methods}, root=folder))
        ridge = [
            RidgeCV(np.logspace(-4, 4, 17)).fit(x[~own], y[~own]).score(x[own], y[own])
            for own in (domain == value for value in domain.categories)
        ]
        means = runs.groupby("label", sort=False).target_r2.mean().round(2).to_dict()
        print(f"{name}: ridge {np.mean(ridge):.2f}, {means}", flush=True)


def entropy(folder: Path) -> None:
    """Each choice of data takes the `alpha_1` with the best mean score over the seeds."""
    small = {"steps": 500, "width": 128, "classifier_width": 128}
    problems: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
        "data.domains": (
            {"kind": "domain_shift", "classes": 4, "domains": {"grid": [5, 9]}},
            {"steps": 1500},
        ),
        "data.max_angle": ({"kind": "rotated_digits", "max_angle": {"grid": [45, 60, 75]}}, small),
        "data.style_signal": ({"kind": "shapes", "style_signal": {"grid": [0, 0.9]}}, small),
    }
    for axis, (data, budget) in problems.items():
        method = {"kind": "imsda", "alpha_1": {"grid": [0, 0.03, 0.1, 0.3, 1, 3]}, "checkpoints": 1}
        study = {"seeds": SEEDS, "data": data, "methods": {"iMSDA": method | budget}}
        means = (
            trained(make_plan(study, root=folder)).groupby([axis, "method.alpha_1"])[RULES].mean()
        )
        chosen = {rule: means.target_accuracy[means.groupby(axis)[rule].idxmax()] for rule in RULES}
        print(
            data["kind"],
            {rule: f"{100 * own.mean():.1f}" for rule, own in chosen.items()},
            flush=True,
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        {"regression": regression, "entropy": entropy}[sys.argv[1]](Path(scratch))
