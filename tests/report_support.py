"""Stores a small, a large and a diverged study with made-up results, and reads PDF files."""

import re
import shutil
import subprocess

import numpy as np

from record_support import fill, planned
from skip_support import needs
from study.core.events import Checkpoint, Outcome
from study.core.predictions import Predicted, Predictions
from study.core.records import Status
from study.core.samples import Sample

MARKUP = "=1+1 <b>x</b> </script> 5% $_#&"
LONG = "iMSDA with a spline flow, a wide encoder and every extra term for the target, "
BASELINES = "\n".join(f"  '{LONG}v{n}': {{kind: erm, width: {10 + n}}}" for n in range(9))
STUDIES = {
    "small": f"""
data: {{kind: rotated_digits, domains: {{grid: [3, 4, 6]}}}}
methods:
  Source only: {{kind: erm}}
  "{MARKUP}": {{kind: dann}}
  iMSDA: {{kind: imsda, alpha_2: {{grid: [1e-3, 1e-1]}}, n_s: {{grid: [2, 16]}}}}
""",
    "large": f"""
data: {{kind: rotated_digits, domains: {{grid: [2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 30]}}}}
methods:
{BASELINES}
  '{LONG}v9': {{kind: imsda, alpha_2: {{grid: [1.2345e-5, 1e-1]}}, n_s: {{grid: [2, 16]}}}}
""",
    "diverged": """
data: {kind: rotated_digits, domains: {grid: [3, 4, 6]}}
methods:
  Source only: {kind: erm}
  Fragile: {kind: dann}
  iMSDA: {kind: imsda, lr: {grid: [0.001, 0.01, 0.1, 10]}, n_s: {grid: [2, 4]}}
""",
}
PAIRS = """
data: {kind: rotated_digits, domains: 3, target: each, sources: each}
names: {"0": A, "30": D, "60": W}
methods:
  Source only: {kind: erm}
  iMSDA: {kind: imsda, lr: {grid: [0.001, 10]}, n_s: {grid: [2, 3]}}
"""
"""A study of pairs of domains, in which every run of one cell of the grid diverges."""


def diverges(run):
    """lr 10 diverges on 3 domains, and is poor on the others. "Fragile" loses a cell and a run."""
    domains = run.axes.get("data.domains")
    if run.label == "Fragile":
        return domains == 4 or (domains, run.seed) == (6, 1)
    return run.axes.get("method.lr") == 10 and (domains == 3 or run.axes["method.n_s"] == 3)


def accuracy(run):
    """It rises with the domains. A method's last cell is its worst."""
    if run.axes.get("method.lr") == 10 or run.axes.get("method.alpha_2") == 0.1:
        gain = -0.35
    else:
        gain = 0.1 * (run.method.kind == "imsda") - 0.002 * run.axes.get("method.n_s", 0)
    noise = np.random.default_rng(int(run.id, 16)).normal(scale=0.004)
    return 0.5 + 0.01 * min(run.axes.get("data.domains", 0), 20) + gain + noise


def events_of(run):
    """Three checkpoints. The rule `information` picks the second, and the oracle the first."""
    if diverges(run):
        return [Outcome(0, Status.DIVERGED)]
    selected = accuracy(run)
    curve = [
        {"step": step, "target_accuracy": selected + more, "information": selected - abs(more)}
        | {"source_accuracy": 0.9 + selected / 20, "validation_loss": 10 / step}
        for step, more in ((10, 0.02), (20, 0), (30, -0.03))
    ]
    random, labels = np.random.default_rng(run.seed), np.arange(60) % 3
    guesses = np.where(random.random(60) < selected, labels, (labels + 1) % 3).tolist()
    checkpoints = [Predicted(metrics=metrics, classes=guesses) for metrics in curve]
    predictions = Predictions(
        target="t",
        rows=[],
        names=["cat", "dog", "<i>"],
        labels=labels.tolist(),
        checkpoints=checkpoints,
    )
    true = np.column_stack([labels % 2, random.normal(size=60)])
    sample = Sample(
        true + random.normal(0, 0.1, (60, 2)), labels, labels == 2, true, *[("a", "b")] * 2
    )
    picks = dict(zip(("oracle", "information", "last"), curve, strict=True))
    picks["source_accuracy"] = picks["information"]
    outcome = Outcome(0, Status.FINISHED, picks, predictions=predictions, sample=sample)
    return [*(Checkpoint(0, metrics["step"], metrics) for metrics in curve), outcome]


def store_study(workspace, name, *overrides):
    """Records one of `STUDIES` or the study "pairs", and returns its plan."""
    plan = planned(workspace.root, (STUDIES | {"pairs": PAIRS})[name], f"name={name}", *overrides)
    fill(workspace, plan, events_of)
    return plan


def typeset(folder, files):
    """Makes a PDF of these LaTeX files, in the plain article class."""
    needs(shutil.which("pdflatex"), "pdflatex")
    tables = "".join(rf"\input{{{path}}}\clearpage" for path in files)
    start = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (folder / "paper.tex").write_text(start + tables + r"\end{document}")
    command = ["pdflatex", "-halt-on-error", "paper.tex"]
    result = subprocess.run(command, cwd=folder, capture_output=True, stdin=subprocess.DEVNULL)
    assert result.returncode == 0, result.stdout[-2000:]
    return folder / "paper.pdf"


def pdf_text(pdf):
    """The text that lies on a PDF's pages."""
    needs(shutil.which("pdftotext"), "poppler")
    return subprocess.check_output(["pdftotext", "-raw", pdf, "-"], text=True)


def smallest_text(pdf):
    """The size in points of the smallest text with three letters or digits, so of no subscript."""
    needs(shutil.which("pdftohtml"), "poppler")
    command = ["pdftohtml", "-xml", "-i", "-stdout", "-zoom", "3", pdf]
    xml = subprocess.check_output(command, text=True)
    sizes = dict(re.findall(r'<fontspec id="(\d+)" size="(\d+)"', xml))
    return min(int(sizes[font]) / 3 for font in re.findall(r'font="(\d+)">[\w.]{3}', xml))
