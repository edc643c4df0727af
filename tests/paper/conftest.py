import shutil

import numpy as np
import pytest

from record_support import fill
from study import api
from study.core.events import Outcome, TimeSpent
from study.core.records import Status
from study.core.workspace import Workspace
from study.planning.plan import make_plan

METHODS = """
seeds: 5
methods:
  Base: {kind: erm}
  Close: {kind: dann}
  Ours: {kind: imsda, alpha_2: {grid: [0.01, 0.1, 1]}}
"""
STUDIES = {
    "digits": "data: {kind: rotated_digits, domains: 3, target: each}" + METHODS,
    "shift": "data: {kind: domain_shift, classes: 3, domains: 3, samples: 200}" + METHODS,
    "shapes": "data: {kind: shapes, domains: 3, samples: 100, test_rows: 100}" + METHODS,
}


def made_up(run):
    """The rule prefers alpha_2 0.1, except on the target 0 alone. Accuracy is best at 1."""
    weight = run.axes.get("method.alpha_2")
    mean = {"Base": 0.4, "Close": 0.596}.get(run.label) or {0.01: 0.3, 0.1: 0.598, 1: 0.7}[weight]
    noise = np.random.default_rng(int(run.id, 16)).normal(scale=0.02)
    information = (weight == 0.1) + 1.5 * (weight == 0.01 and run.axes.get("data.target") == "0")
    return {"target_accuracy": mean + noise, "information": information, "source_accuracy": 0.9}


class Desk:
    """A folder with study files, their made-up results and a paper file."""

    def __init__(self, folder, workspace):
        self.folder, self.workspace = folder, workspace

    def store(self, name, text=None, *overrides, scores_of=made_up):
        def events_of(run):
            if (scores := scores_of(run)) is None:
                return [TimeSpent(1, "A100"), Outcome(0, Status.DIVERGED)]
            picks = {"last": scores | {"step": 1}}
            picks["oracle"] = picks["last"] | {"target_accuracy": 0.99}
            return [TimeSpent(2, "A100"), Outcome(0, Status.FINISHED, picks)]

        (path := self.folder / f"{name}.yaml").write_text(text or STUDIES[name], encoding="utf-8")
        fill(self.workspace, make_plan(path, overrides), events_of)

    def build(self, text, studies="[digits.yaml, shift.yaml, shapes.yaml]"):
        (self.folder / "paper.yaml").write_text(f"studies: {studies}\n{text}", encoding="utf-8")
        return api.paper(self.folder / "paper.yaml", dir=self.workspace.root)

    def table(self, keys, **options):
        return self.build(f"tables:\n  t: {keys}", **options).tables["t"]

    def read(self, name):
        return (self.folder / "paper" / name).read_text(encoding="utf-8")


@pytest.fixture
def desk(tmp_path, workspace):
    """It has no study yet."""
    return Desk(tmp_path, workspace)


@pytest.fixture(scope="session")
def three(tmp_path_factory, _empty_store):
    """A desk with `STUDIES`. A test must not change them."""
    folder = tmp_path_factory.mktemp("paper")
    (folder / "studies").mkdir()
    shutil.copy(_empty_store, folder / "studies")
    desk = Desk(folder, Workspace.at(folder / "studies"))
    for name in STUDIES:
        desk.store(name)
    return desk
