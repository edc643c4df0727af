"""Runs the commands behind the docs' figures, with one seed, few rows and two steps.

Each study is trained once. Its later commands are planned.
"""

import pytest

from doc_support import ROOT, TUTORIAL, call, commands
from image_support import BACKBONE, make_images, make_weights
from record_support import run_here
from run_support import read_report, study
from study.cli import app
from study.planning.plan import make_plan

pytestmark = pytest.mark.ray
FOLLOWED = {*TUTORIAL, *(ROOT / "docs" / f"{name}.md" for name in ("tutorial", "change-imsda"))}
PAGES = sorted({*(ROOT / "docs").glob("*.md")} - FOLLOWED)
COMMANDS = [["run", "quickstart"], *commands(ROOT / "README.md", *PAGES)]
RUNS = [command for command in COMMANDS if command[0] == "run"]
_FROZEN = ["--set=data.path=PACS", "--set=data.finetune=false"]
# The docs name these studies, and give no command for them.
RUNS += [["run", name, *_FROZEN] for name in ("pacs-dinov2", "pacs-loss-terms", "pacs-n-s")]
RUNS.append(["run", "synthetic-adaptation"])
THROUGH_RAY = ("quickstart", "benchmark", "pacs-blocks")
"""Starting Ray takes longer than the others' training, so they train in this process."""


def shortened(name, overrides, folder):
    changes = ["seeds=1"]
    has_images = any("PACS" in override for override in overrides)
    if has_images:
        make_images(folder / "PACS", ["art_painting", "cartoon", "sketch"])
        weights = make_weights(folder / "w.safetensors")
        changes += [f"data.backbone={BACKBONE}", f"data.weights={weights}", "data.size=32"]
    if name == "ablation":
        changes += ["data.sources={grid: [1, 2]}", "methods.iMSDA.n_s=4"]
    spec = make_plan(name, [*overrides, *changes]).spec
    if spec.data["kind"] in ("domain_shift", "multitask"):
        changes.append("data.samples=200")
    if spec.data["kind"] == "multitask":
        changes += ["data.latents=4", "data.tasks=4"]
    if "search" in spec.document.content:
        changes += ["search.trials=1", "search.final_seeds=0"]
    if spec.data.get("target") == "each" and len(spec.methods) > 20:
        changes.append("data.target=sketch" if has_images else "data.target=dslr")
    if spec.data["kind"] == "shapes":
        changes += ["data.samples=100", "data.label_shift=0.4"]
    for label, block in spec.methods.items():
        if "autoencoder_steps" in block:
            changes.append(f"methods.{label}.autoencoder_steps=2")
        if "n_components" in block:
            changes.append(f"methods.{label}.n_components=4")
        if block["kind"] not in ("lda", "fastica") and ":" not in block["kind"]:
            length = "epochs=1" if "epochs" in block else "steps=2"
            changes += [f"methods.{label}.{change}" for change in (length, "checkpoints=1")]
    return [f"--set={change}" for change in changes]


@pytest.mark.parametrize("arguments", RUNS, ids=lambda c: c[1])
def test_a_reproduction_runs_and_reports(tmp_path, monkeypatch, workspace, public_data, arguments):
    monkeypatch.chdir(tmp_path)
    for folder in ("office_caltech10_surf", "heart_disease", "spoken_digits", "watch_exercises"):
        (tmp_path / folder).symlink_to(public_data(folder))
    (tmp_path / "vowels.csv").symlink_to(public_data("hillenbrand_vowels") / "vowels.csv")
    name, given = arguments[1], app.parse_args(arguments, exit_on_error=False)[1].arguments
    short = shortened(name, given.get("overrides") or (), tmp_path)
    changes = [*(given.get("overrides") or ()), *(flag.removeprefix("--set=") for flag in short)]
    if arguments is not next(command for command in RUNS if command[1] == name):
        # The study has been trained on other data, so planning it on this data is enough.
        plan = make_plan(name, changes)
        assert not any(cell.declined for cell in plan.manifest.cells)
        return
    if name in THROUGH_RAY:
        study(tmp_path, *arguments, *short, "--no-figures")
    else:
        run_here(make_plan(name, changes, workspace.root), workspace)
        call(["report", name, "--no-figures"])
    assert set(read_report(tmp_path, name, "runs.csv").status) == {"finished"}
    for other in COMMANDS:
        if other[0] != "run" and other[1] == name:
            call(other if other[0] == "plan" else [*other, "--no-figures"])
