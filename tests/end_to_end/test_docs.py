"""Follows the docs' tutorial pages."""

import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from doc_support import ROOT, TUTORIAL, blocks, call, commands
from run_support import read_report, study
from skip_support import needs

pytestmark = pytest.mark.ray
FENCES = re.compile(r'```(\w+)(?: title="(.+?)")?\n(.*?)```', re.DOTALL)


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


def follow(page):
    """Saves each titled block of a page as a file, and runs each `sh` block, in their order.

    Yields the study's runs after each `study run`.
    """
    folder = Path.cwd()
    for language, title, text in FENCES.findall(page.read_text()):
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
    log = (tmp_path / "paper.log").read_text().replace("\n", "")
    assert "ablation.tex" in log
    assert "undefined" not in log
    assert (tmp_path / "paper.pdf").read_bytes().startswith(b"%PDF")


def test_change_imsda_leads_from_a_bug_to_a_sweep_of_two_versions(tmp_path, workspace):
    page, printed, statuses = ROOT / "docs" / "change-imsda.md", "", []
    for language, title, text in FENCES.findall(page.read_text()):
        if language == "sh":
            _, *arguments = shlex.split(text)
            is_bug = len(statuses) == 1
            result = study(
                tmp_path, *arguments, *["--no-figures"] * ("run" in arguments), expect=is_bug
            )
            printed = result.stdout + result.stderr
            statuses.append(result.returncode)
            assert "one at a time" not in printed
        elif language == "text":
            assert text.strip() in printed
        elif language == "diff":
            old, new = ("".join(re.findall(rf"^\{sign}(.*\n)", text, re.M)) for sign in "-+")
            before = (tmp_path / title).read_text()
            assert old in before
            (tmp_path / title).write_text(before.replace(old, new) if old else before + new)
        else:
            (tmp_path / title).write_text(text)
    assert statuses == [0, 1, 0, 0, 0, 0]
    assert re.search(r"To train: 8 runs in [12] stack", printed)
    runs = read_report(tmp_path, "mine", "runs.csv")
    assert runs.groupby("label").size().to_dict() == {"iMSDA": 4, "Mine": 8, "Variances": 8}
    assert runs.source_accuracy.min() > 0.7
    gaps = runs.groupby(["label", "method.spread"]).gap.mean().unstack()
    assert (gaps[1] < gaps[0.1]).all()


def test_the_guide_and_its_own_method(tutorial):
    runs = read_report(tutorial, "coral", "runs.csv")
    weak, strong = runs.groupby("method.alignment").coral.mean()
    assert strong < weak
    assert runs.source_accuracy.min() > 0.7
    assert len((tutorial / "labels.csv").read_text().splitlines()) == 65
    assert len((ROOT / "docs/examples/coral.py").read_text().splitlines()) < 40


def test_the_page_of_a_trained_study_has_its_figures(tutorial):
    page = (tutorial / "studies/coral/report/index.html").read_text()
    assert "leads with" in page
    assert {"curves", "confusions", "t-sne"} <= set(re.findall('data-figure="(.+?)"', page))
