"""Follows the docs' tutorial pages, and opens what they make in a browser."""

import re
import runpy
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from doc_support import ROOT, TUTORIAL, blocks, call, commands
from run_support import read_report, start, study
from skip_support import needs

pytestmark = pytest.mark.ray


@pytest.fixture(scope="module")
def tutorial(tmp_path_factory):
    """A folder in which the tutorial pages have been followed, all but `study ui`."""
    folder = tmp_path_factory.mktemp("tutorial")
    shutil.copytree(ROOT / "docs" / "examples", folder / "docs" / "examples")
    np.savez(folder / "new.npz", x=np.eye(64))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for arguments in commands(*TUTORIAL):
            if "RUN_ID" in arguments:
                given = {
                    "RUN_ID": read_report(folder, "first", "runs.csv").run_id[0],
                    "DATA": "new.npz",
                }
                call([given.get(word, word) for word in arguments])
            elif arguments[0] == "run":
                study(folder, *arguments)
            elif arguments[0] != "ui":
                call(arguments)
        (folder / "example.py").write_text(*blocks(ROOT / "docs" / "reports.md", "python"))
        assert len(runpy.run_path("example.py")["labels"]) == 1
    return folder


@pytest.fixture
def page():
    needs(shutil.which("chromium"), "Chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield browser.new_page(viewport={"width": 1500, "height": 1000})
        browser.close()


def follow(page):
    """Saves each titled block of a page as a file, and runs each `sh` block, in their order.

    Yields the study's runs after each `study run`.
    """
    folder = Path.cwd()
    fences = re.findall(r'```(\w+)(?: title="(.+?)")?\n(.*?)```', page.read_text(), re.DOTALL)
    for language, title, text in fences:
        if title:
            (folder / title).write_text(text)
            continue
        assert language == "sh", f"A reader would not know what to do with:\n{text}"
        for program, *arguments in map(shlex.split, text.splitlines()):
            if program != "study":
                command = [sys.executable if program == "python" else program, *arguments]
                subprocess.run(command, stdin=subprocess.DEVNULL, check=True)
            elif arguments[0] == "run":
                study(folder, *arguments)
                yield read_report(folder, arguments[1].removesuffix(".yaml"), "runs.csv")
            else:
                call(arguments)


def test_the_tutorial_leads_from_csv_files_to_a_pdf(tmp_path, monkeypatch, workspace):
    needs(shutil.which("pdflatex"), "pdflatex")
    monkeypatch.chdir(tmp_path)
    first, ablation = follow(ROOT / "docs" / "tutorial.md")

    assert (len(first), len(ablation)) == (6, 15)
    assert set(ablation.status) == {"finished"}
    assert set(first.mlflow_run_id) < set(ablation.mlflow_run_id)
    accuracy = first.groupby("label").target_accuracy.mean()
    assert accuracy["iMSDA"] > accuracy["Source only"] + 0.1
    imsda = ablation[ablation.label == "iMSDA"]
    norm, entropy = (
        np.ptp(imsda.groupby(f"method.{axis}").target_accuracy.mean())
        for axis in ("batch_norm", "alpha_1")
    )
    assert norm > 3 * entropy
    both_off = imsda[(imsda["method.batch_norm"] == "pooled") & (imsda["method.alpha_1"] == 0)]
    assert both_off.target_accuracy.mean() > accuracy["Source only"]
    assert "custom.tex" in (tmp_path / "paper.log").read_text().replace("\n", "")
    assert (tmp_path / "paper.pdf").read_bytes().startswith(b"%PDF")


def test_the_guide_and_its_own_method(tutorial):
    runs = read_report(tutorial, "coral", "runs.csv")
    weak, strong = runs.groupby("method.alignment").coral.mean()
    assert strong < weak
    assert runs.source_accuracy.min() > 0.7
    assert len((tutorial / "labels.csv").read_text().splitlines()) == 65
    assert len((ROOT / "docs/examples/coral.py").read_text().splitlines()) < 40


def test_the_page_has_no_error_and_asks_no_host(tutorial, page):
    problems = []
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error.message))
    page.on("request", lambda r: r.url.startswith(("file:", "data:")) or problems.append(r.url))
    page.goto((tutorial / "studies/coral/report/index.html").as_uri())
    expect(page.locator(".findings")).to_contain_text("leads with")
    expect(page.locator(".findings")).to_be_in_viewport()
    widths = page.eval_on_selector_all("img", "all => all.map(image => image.naturalWidth)")
    assert len(widths) >= 3
    assert all(widths)
    assert problems == []


def test_the_ui_opens_on_the_runs_and_compares_them(tutorial, page):
    grids = "{kind: imsda, steps: 20, alpha_2: {grid: [1e-4, 1e-2]}, n_s: {grid: [2, 4]}}"
    changes = ["name=compared", "seeds=1", "data.domains=3", f"methods={{iMSDA: {grids}}}"]
    study(tutorial, "run", "first.yaml", "--no-figures", *(f"--set={change}" for change in changes))
    server = start(tutorial, "ui", "compared")
    try:
        page.goto(server.stdout.readline().strip())
        expect(page.get_by_text(re.compile(r"^iMSDA alpha_2=.* n_s=\d seed=0"))).to_have_count(
            4, timeout=60_000
        )
        page.locator(".ag-header-select-all input:visible").first.check()
        page.get_by_role("button", name="Compare").click()
        expect(page.get_by_role("tab", name="Parallel Coordinates Plot")).to_be_visible(
            timeout=60_000
        )
        for setting in ("method.alpha_2", "method.n_s"):
            expect(page.locator(".parcoords .axis-title", has_text=setting)).to_be_visible(
                timeout=60_000
            )
    finally:
        server.send_signal(signal.SIGINT)
        server.communicate(timeout=60)
    assert server.returncode == 0
