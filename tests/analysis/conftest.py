import shutil
from functools import cache

import pytest
from playwright.sync_api import sync_playwright

from record_support import fill, planned
from report_support import store_study
from skip_support import needs
from study import api
from study.core.events import Outcome
from study.core.records import Status
from study.core.workspace import Workspace


@pytest.fixture
def stored(tmp_path, workspace):
    """Stores a study whose runs get the scores `scores_of(run)`, or diverge if that is None."""

    def store(text, scores_of, *overrides):
        def events_of(run):
            if (scores := scores_of(run)) is None:
                return [Outcome(0, Status.DIVERGED)]
            metrics = scores if isinstance(scores, dict) else {"target_accuracy": scores}
            return [Outcome(0, Status.FINISHED, {"last": metrics | {"step": 1}})]

        plan = planned(tmp_path, text, "select=last", *overrides)
        fill(workspace, plan, events_of)
        return api.report(plan.spec.name, figures=False, dir=workspace.root)

    return store


@pytest.fixture(scope="session")
def reported(tmp_path_factory, _empty_store):
    """Gives the report of one of `report_support.STUDIES`, made when it is first needed."""
    workspace = Workspace.at(tmp_path_factory.mktemp("reports"))
    shutil.copy(_empty_store, workspace.root)

    @cache
    def report(name):
        store_study(workspace, name)
        return api.report(name, dir=workspace.root)

    return report


@pytest.fixture(scope="module")
def browser():
    needs(shutil.which("chromium"), "Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))
