import shutil
from functools import cache

import pytest
from playwright.sync_api import sync_playwright

from page_support import LAPTOP
from record_support import fill, planned, run_here
from report_support import store_study
from skip_support import needs
from study import api
from study.core.events import Outcome
from study.core.records import Status
from study.core.workspace import Workspace

SEARCHED = """
name: searched
seeds: 1
select: information
search: {sampler: random, trials: 40, pruner: median}
data: {kind: rotated_digits, domains: 2}
methods:
  M:
    kind: erm
    <<: {steps: 8, checkpoints: 2, width: 8, classifier_width: 0}
    dropout: {uniform: [0, 0.5]}
    lr: {log_uniform: [0.001, 0.1]}
"""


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
    """Gives the report of "searched" or of a study of `store_study`, made when first needed."""
    workspace = Workspace.at(tmp_path_factory.mktemp("reports"))
    shutil.copy(_empty_store, workspace.root)

    @cache
    def report(name):
        if name == "searched":
            run_here(planned(workspace.root, SEARCHED), workspace)
        else:
            store_study(workspace, name)
        return api.report(name, dir=workspace.root)

    return report


@pytest.fixture(scope="module")
def browser():
    needs(shutil.which("chromium"), "Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def opened(browser, reported, tmp_path):
    """Opens a lone copy of a study's page, offline. Nothing may go wrong in it, or ask a host."""
    contexts, problems = [], []

    def open_page(name, viewport=LAPTOP, unfolded=True, **options):
        contexts.append(browser.new_context(viewport=viewport, offline=True, **options))
        page = contexts[-1].new_page()
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error.message))
        page.on("request", lambda r: r.url.startswith("http") and problems.append(r.url))
        shutil.copy(reported(name).folder / "index.html", tmp_path)
        page.goto((tmp_path / "index.html").as_uri())
        if unfolded:
            page.get_by_role("button", name="Open all").click()
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert problems == []
