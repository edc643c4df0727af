"""Runs the docs' commands. Reproductions take hours, so those are only checked and planned."""

import re
import runpy
import shlex
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from image_support import BACKBONE, make_images, make_weights
from run_support import needs, read_report, start, study
from study.cli import app, main
from study.planning.bundled import bundled_studies

pytestmark = pytest.mark.ray
ROOT = Path(__file__).parents[2]
TUTORIAL = ["study-files", "reports", "extending"]
FOLDERS = {"office_caltech10_surf", "heart_disease"}


def blocks(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)
    return [block for block in found if not block.startswith("# Needs a")]


def commands(*pages):
    lines = (
        "".join(b for page in pages for b in blocks(page, "sh")).replace("\\\n", "").splitlines()
    )
    words = (shlex.split(line, comments=True) for line in lines)
    return [each[1:] for each in words if each and each[0].endswith("study")]


def call(arguments):
    with pytest.raises(SystemExit) as stopped:
        main(arguments)
    assert stopped.value.code == 0, arguments


@pytest.fixture(scope="module")
def tutorial(tmp_path_factory):
    """A folder in which the tutorial pages have been followed, all but `study ui`."""
    folder = tmp_path_factory.mktemp("tutorial")
    shutil.copytree(ROOT / "docs" / "examples", folder / "docs" / "examples")
    np.savez(folder / "new.npz", x=np.eye(64))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for arguments in commands(*(ROOT / "docs" / f"{name}.md" for name in TUTORIAL)):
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


def test_the_tutorial_and_its_own_method(tutorial):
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
    widths = page.eval_on_selector_all("img", "all => all.map(each => each.naturalWidth)")
    assert len(widths) >= 3
    assert all(widths)
    assert problems == []


def test_the_ui_opens_on_the_runs_and_compares_them(tutorial, page):
    grids = "{kind: imsda, steps: 20, alpha_2: {grid: [1e-4, 1e-2]}, n_s: {grid: [2, 4]}}"
    changes = ["name=compared", "seeds=1", "data.domains=3", f"methods={{iMSDA: {grids}}}"]
    study(tutorial, "run", "first.yaml", "--no-figures", *(f"--set={each}" for each in changes))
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


OTHERS = [ROOT / "README.md", *(p for p in (ROOT / "docs").glob("*.md") if p.stem not in TUTORIAL)]


@pytest.mark.parametrize("arguments", commands(*OTHERS), ids=lambda each: "-".join(each[:2]))
def test_reproductions_plan(tmp_path, monkeypatch, public_data, arguments):
    monkeypatch.chdir(tmp_path)
    _, bound, _ = app.parse_args(arguments, exit_on_error=False)
    assert bound.args[0] in bundled_studies() or arguments[0] == "report"
    if arguments[0] == "run":
        overrides = list(bound.arguments.get("overrides") or ())
        if "data.path=PACS" in overrides:
            make_images(tmp_path / "PACS", ["art_painting", "cartoon", "sketch"])
            overrides += [
                f"data.backbone={BACKBONE}",
                f"data.weights={make_weights(tmp_path / 'w.safetensors')}",
            ]
        for name in FOLDERS:
            (tmp_path / name).symlink_to(public_data(name))
        call(["plan", bound.args[0], *(f"--set={each}" for each in overrides)])
