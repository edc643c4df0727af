import re
import shutil
import subprocess
import sys

import pytest

from image_support import BACKBONE, make_images, make_weights
from record_support import fill, finished, planned, run_here, texts
from report_support import LONG, pdf_text, smallest_text, typeset
from run_support import read_report
from study import api
from study.core.errors import InputError
from study.core.events import Outcome
from study.core.records import Status

HOSTILE = "=1+1 | <b>[x]* \\\\input{x} 5% $_#&~^ é 日"
STUDY = f"""
seeds: 3
select: last
data: {{kind: rotated_digits, domains: 2, target: each}}
methods:
  "{HOSTILE}": {{kind: erm}}
  iMSDA: {{kind: imsda, n_s: {{grid: [2, 4]}}, alpha_2: {{grid: [1e-4, 1]}}}}
published:
  - {{label: Theirs, source: Some paper, values: {{0: 1.5, 60: 2.5, average: 2}}}}
"""


def accuracy(run):
    """iMSDA gains 10 points, give or take; alpha_2 1 adds 0.1, which seeds cannot tell."""
    base = 0.5 + 0.1 * (run.axes["data.target"] == "60") + 0.02 * run.seed
    if run.label != "iMSDA":
        return base
    wobble = [0.01, -0.01, 0.003][run.seed] * (run.axes["method.alpha_2"] == 1)
    return base + 0.1 + 0.001 * (run.seed - 1) + wobble - 0.2 * (run.axes["method.n_s"] == 4)


@pytest.fixture
def store(tmp_path, workspace):
    fill(workspace, planned(tmp_path, STUDY), lambda run: finished(accuracy(run), oracle=0.9))
    return {"dir": workspace.root}


@pytest.mark.slow
def test_a_baseline_with_axes_is_named_with_them(store):
    report = api.report("s", baseline="iMSDA", figures=False, **store)
    assert "minus iMSDA, n_s 2, alpha_2 0.0001" in (report.folder / "report.md").read_text()


@pytest.mark.slow
def test_every_table_names_its_backbone(tmp_path, workspace):
    make_images(tmp_path / "images")
    make_weights(tmp_path / "w.safetensors")
    text = f"""
    select: last
    data: {{kind: images, path: images, backbone: {BACKBONE}, weights: w.safetensors, size: 32}}
    methods: {{A: {{kind: erm}}, B: {{kind: imsda, n_s: {{grid: [2, 4]}}}}}}
    """
    fill(workspace, planned(tmp_path, text), lambda run: finished(0.5 + run.seed / 10))
    folder = api.report("s", figures=False, dir=workspace.root).folder
    tables = {path.stem[3:]: path.read_text() for path in folder.glob("tables/*.tex")}
    assert {"target-accuracy-minus-a", "target-accuracy-what-the-oracle-adds"} < set(tables)
    del tables["domains-of-images"], tables["classes-of-images"]
    assert all("frozen, at 32 pixels" in table for table in tables.values())


def test_the_tables_that_the_axes_imply(tmp_path, store):
    report = api.report("s", figures=False, **store)
    (table,) = report.tables
    assert table.header == ["method", "n_s", "alpha_2", "0", "60", "average"]
    assert texts(table)[1] == ["iMSDA", "2", "0.0001", "62.0 ± 2.1", "72.0 ± 2.1", "67.0 ± 2.1"]
    assert [row.entries[-1].mark for row in table.rows] == [
        "worse",
        "open",
        "best",
        "worse",
        "worse",
        "",
    ]
    assert texts(table)[-1] == ["Theirs (published)", "", "", "1.5", "2.5", "2"]
    assert "Some paper" in table.caption

    markdown = (report.folder / "report.md").read_text()
    for expected in (
        "of iMSDA, by n_s\n",
        "of iMSDA, by n_s and alpha_2\n",
        "Averaged over alpha_2 (0.0001, 1.0).",
        "what the oracle adds",
    ):
        assert expected in markdown
    assert re.search(r"\+10\.0 \\\[\d\.\d, 1\d\.\d\\\] better", markdown)
    results = read_report(tmp_path, "s", "results.csv")
    axes = ["data.target", "method.n_s", "method.alpha_2"]
    assert list(results) == ["label", *axes, "selection", "metric", "mean", "std", "n"]
    cell = results[results["method.n_s"].isna() & (results["data.target"] == 60)]
    assert dict(zip(cell.selection, cell["mean"], strict=True)) == {"last": 0.62, "oracle": 0.9}


def test_any_other_table(store):
    table = api.table(
        "s", rows=["n_s"], columns=["alpha_2"], where={"target": 60, "method": "imsda"}, **store
    )
    assert table.header == ["method", "n_s", "alpha_2 0.0001", "alpha_2 1.0"]
    assert texts(table)[1][:3] == ["iMSDA", "4", "52.0 ± 2.1"]
    assert "At target 60." in table.caption
    assert len(api.table("s", where={"alpha_2": "1e-4"}, **store).rows) == 3
    assert "ORACLE" not in table.caption
    assert "ORACLE" in api.table("s", select="oracle", **store).caption
    for mistake, message in [
        ({"rows": ["ns"]}, "Did you mean|Choose"),
        ({"where": {"n_s": 3}}, "no cell"),
        ({"metric": "mcc"}, "not recorded"),
    ]:
        with pytest.raises(InputError, match=message):
            api.table("s", **mistake, **store)


def test_no_two_studies_share_a_latex_label(tmp_path, workspace):
    text = "seeds: 1\nselect: last\ndata: {kind: rotated_digits}\nmethods: {M: {kind: erm}}"
    names, files = ["a b", "a-b", "a.20.b", "é_日+1"], []
    for name in names:
        fill(workspace, planned(tmp_path, text, f"name={name}"), lambda run: finished(0.5))
        folder = api.report(name, figures=False, dir=workspace.root).folder
        api.table(name, write=True, dir=workspace.root)
        for table in ("01-results", "custom"):
            files.append(tmp_path / f"{len(files)}.tex")
            shutil.copy(folder / f"tables/{table}.tex", files[-1])
    labels = [re.search(r"\\label\{(.+)\}", file.read_text())[1] for file in files]
    assert labels[2:4] == ["tab:a-b:01-results", "tab:a-b:custom"]
    assert len(set(labels)) == 8
    (references := tmp_path / "text.tex").write_text("/".join(rf"\ref{{{x}}}" for x in labels))
    typeset(tmp_path, files)
    assert "1/2/3/4/5/6/7/8" in pdf_text(typeset(tmp_path, [references, *files]))


def test_a_rebuilt_report_leaves_no_custom_table_of_older_results(tmp_path, workspace, store):
    folder = api.report("s", figures=False, **store).folder / "tables"
    api.table("s", rows=["method"], write=True, **store)
    (folder / "custom-notes.txt").write_text("Mine.")
    assert len([*folder.glob("custom*")]) == 3
    fill(workspace, planned(tmp_path, STUDY, "methods.iMSDA.lr=0.5"), lambda run: finished(0.1))
    api.report("s", figures=False, **store)
    assert [path.name for path in folder.glob("custom*")] == ["custom-notes.txt"]


def test_gaps_and_collapse_are_explained_and_studies_share_a_report(tmp_path, workspace, store):
    def events_of(run):
        if run.axes["data.target"] == "60" or run.seed:
            return [Outcome(0, Status.DIVERGED if run.seed else Status.FAILED, note="Why.")]
        return [
            Outcome(
                0, Status.FINISHED, {"last": {"target_accuracy": 0.1, "variety": 0.2, "step": 1}}
            )
        ]

    fill(workspace, planned(tmp_path, STUDY, "name=t", "methods.iMSDA=null"), events_of)
    report = api.report(["s", "t"], figures=False, **store)
    row = next(row for row in texts(report.tables[0]) if row[0] == "t")
    assert row[-3:-1] == ["10.0† (n=1; 2 diverged)", "1 failed, 2 diverged"]
    assert "collapsed" in report.tables[0].caption
    assert not report.complete


@pytest.mark.slow
def test_labels_stay_text_and_the_latex_compiles(tmp_path, store):
    report = api.report("s", figures=False, **store)
    assert r"=1+1 \| \<b\>\[x\]\*" in (report.folder / "report.md").read_text()
    assert "<b>[x]" not in (report.folder / "index.html").read_text()
    for file in ("runs.csv", "results.csv", "tables/01-target-accuracy.csv"):
        assert (
            read_report(tmp_path, "s", file)
            .filter(["label", "method"])
            .iloc[0, 0]
            .startswith("'=1+1")
        )

    assert "U+65E5" in pdf_text(typeset(tmp_path, report.folder.glob("tables/*.tex")))


@pytest.mark.slow
def test_a_long_and_wide_latex_table_keeps_every_entry_on_a_page(tmp_path, stored):
    grid = (
        f"{{kind: imsda, lr: {{grid: {[n / 1000 for n in range(1, 55)]}}}, n_s: {{grid: [2, 4]}}}}"
    )
    domains = "{kind: rotated_digits, domains: {grid: [2, 3, 4, 5, 6, 7]}}"
    numbers = iter(range(200, 999))
    text = f"seeds: 1\ndata: {domains}\nmethods: {{'{LONG}': {grid}}}"
    report = stored(text, lambda run: next(numbers) / 1000)
    (table,) = report.tables
    assert len(table.rows) == 108
    pdf = typeset(tmp_path, report.folder.glob("tables/01-*.tex"))
    log = pdf.with_suffix(".log").read_text(errors="replace")
    assert not re.search("Float too large|Overfull", log)
    assert {entry.text for row in table.rows for entry in row.entries} <= set(pdf_text(pdf).split())
    assert set(re.findall(r"Table (\d+)", pdf_text(pdf))) == {"1"}
    assert smallest_text(pdf) >= 7


def test_the_usual_table_of_four_targets_stays_in_one_piece(tmp_path, stored):
    text = """
    data: {kind: rotated_digits, domains: 4, target: each}
    methods: {Source only (published): {kind: erm}, A: {kind: dann}, B: {kind: dan}, C: {kind: mcd}}
    """

    def scores(run):
        is_lost = (run.label, run.axes["data.target"]) == ("A", "0") and run.seed
        return None if is_lost else 0.5 + int(run.id, 16) % 100 / 1000

    (table,) = stored(text, scores).folder.glob("tables/01-*.tex")
    assert "diverged" in table.read_text()
    assert table.read_text().count(r"\begin{table*}") == 1
    assert smallest_text(typeset(tmp_path, [table])) >= 7


@pytest.mark.slow
def test_seed_agreement_picks_one_checkpoint_for_all_seeds(tmp_path, workspace):
    text = "data: {kind: rotated_digits, seed: 0}\nmethods: {M: {kind: erm, steps: 80, width: 16}}"
    run_here(planned(tmp_path, text), workspace)
    runs = api.runs("s", select="seed_agreement", dir=workspace.root)
    assert runs.step.nunique() == 1
    assert 0.3 < runs.seed_agreement[0] < 2.4


@pytest.mark.slow
def test_a_report_imports_neither_torch_nor_ray(store):
    script = f"""
import sys
from study import api
api.report("s", dir={str(store["dir"])!r})
sys.exit(bool({{"torch", "ray"}} & set(sys.modules)))
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_a_label_that_latex_cannot_set_is_reported(stored):
    report = stored("data: {kind: rotated_digits}\nmethods: {Wałęsa: {kind: erm}}", lambda run: 0.5)
    assert "pdfLaTeX cannot set ę," in (report.folder / "report.md").read_text("utf-8")
