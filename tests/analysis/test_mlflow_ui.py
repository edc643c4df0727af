"""Follows the link that `study ui` prints, and those of the report, in Chromium."""

import re
import shutil
import signal

import pytest
from playwright.sync_api import expect

from report_support import store_study
from run_support import start
from study import api
from study.core.workspace import Workspace

pytestmark = pytest.mark.slow
PATIENCE = {"timeout": 60_000}
BEST = "iMSDA domains=6 alpha_2=0.001 n_s=2"


@pytest.fixture(scope="module")
def served(tmp_path_factory, _empty_store):
    """The printed link and the report's folder, of a study that was moved after it had run."""
    first, folder = tmp_path_factory.mktemp("first"), tmp_path_factory.mktemp("moved")
    shutil.copy(_empty_store, first)
    store_study(Workspace.at(first), "small", change := "data.domains={grid: [6]}")
    api.run(first / "s.yaml", ["name=small", change], figures=False, dir=first)
    first.rename(folder / "studies")
    server = start(folder, "ui", "small", "--port", "0")
    try:
        yield server.stdout.readline().strip(), folder / "studies/small/report"
    finally:
        server.send_signal(signal.SIGINT)
        server.communicate(timeout=60)
    assert server.returncode == 0


@pytest.fixture
def page(browser):
    context = browser.new_context(viewport={"width": 1280, "height": 1100})
    yield context.new_page()
    context.close()


def test_the_link_opens_on_cells_and_scores_and_there_is_a_way_back(served, page):
    link, folder = served
    page.goto(link)
    expect(page.get_by_text(re.compile("^Group: ")).first).to_contain_text(BEST, **PATIENCE)
    mean = page.locator('.ag-cell[col-id="metrics.`selected/target_accuracy`"]').first
    expect(mean).to_be_in_viewport()
    runs = api.runs("small", dir=folder.parents[1])
    best = runs[(runs["method.alpha_2"] == 0.001) & (runs["method.n_s"] == 2)]
    shown = float(mean.inner_text().split()[0])
    assert shown == pytest.approx(best.target_accuracy.mean(), abs=1e-3)
    expect(page.locator('.ag-header-cell[col-id="params.`axis.alpha_2`"]')).to_be_in_viewport()
    run = page.get_by_role("link", name=f"{BEST} seed=0")
    assert run.evaluate(
        "link => [link, ...link.children].every(e => e.scrollWidth <= e.offsetWidth + 1)"
    )

    page.get_by_role("button", name="Override saved view").click()
    page.locator(".ag-header-select-all input:visible").first.check()
    page.get_by_role("button", name="Compare").click()
    axis = page.locator(".parcoords .y-axis", has_text="axis.alpha_2")
    expect(axis).to_contain_text("none", **PATIENCE)
    expect(page.locator(".parcoords .axis-title", has_text="method.")).to_have_count(0)
    page.get_by_role("link", name="small", exact=True).last.click()
    page.get_by_role("link", name=re.compile("seed=0")).first.click(**PATIENCE)
    expect(page.get_by_role("tab", name="Artifacts")).to_be_visible(**PATIENCE)
    page.get_by_role("link", name="Runs", exact=True).first.click()
    expect(page.get_by_text(re.compile("^Group: "))).to_have_count(6, **PATIENCE)


def test_the_report_and_mlflow_lead_to_each_other(served, page):
    link, folder = served
    page.goto((folder / "index.html").as_uri())
    page.get_by_label("MLflow's address").fill(link)
    page.keyboard.press("Tab")
    page.goto(page.locator("tbody a").nth(2).get_attribute("href"))
    expect(page.get_by_role("link", name=BEST)).to_have_count(3, **PATIENCE)
    expect(page.get_by_text("3 matching runs")).to_be_visible()

    page.goto(page.get_by_role("link", name="Open the whole report").evaluate("link => link.href"))
    report = page.frame_locator("iframe.mlflow-html-iframe")
    expect(report.locator(".findings")).to_contain_text("leads with", **PATIENCE)
    expect(report.locator("#explorer tbody tr")).to_have_count(6, **PATIENCE)
