"""What `study paper` writes, and when it refuses."""

import re
import shutil
import subprocess

import pytest

from doc_support import ROOT, blocks, call
from record_support import run_file, texts
from report_support import pdf_text, smallest_text
from run_support import environment, study
from skip_support import needs
from study import api

SHORT = """
methods:
  Source only: {kind: erm, <<: &short {steps: 6, checkpoints: 2}}
  iMSDA: {kind: imsda, alpha_2: {grid: [0.001, 0.1]}, <<: *short}
"""
TUNED = """
seeds: 2
data: {kind: rotated_digits, domains: {grid: [2, 3]}}
methods: {ERM: {kind: erm, steps: 4, checkpoints: 1, lr: {choice: [0.01, 0.1]}}}
"""


def written(folder):
    return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.iterdir()}


@pytest.mark.slow
def test_the_manuals_paper_compiles_and_a_sliced_run_does_not_change_it(
    tmp_path, workspace, public_data, monkeypatch
):
    needs(shutil.which("pdflatex"), "pdflatex")
    monkeypatch.chdir(tmp_path)
    page = ROOT / "docs" / "paper.md"
    (tmp_path / "paper.yaml").write_text(*blocks(page, "yaml"))
    (tmp_path / "text.tex").write_text(*blocks(page, "latex"))
    (tmp_path / "heart_disease").symlink_to(public_data("heart_disease"))
    (tmp_path / "digits.yaml").write_text("data: {kind: rotated_digits, domains: 3}" + SHORT)
    (tmp_path / "shapes.yaml").write_text(
        "data: {kind: shapes, samples: 100, test_rows: 100}" + SHORT
    )
    run_file("digits.yaml", workspace)
    run_file("shapes.yaml", workspace)

    refused = study(tmp_path, "paper", "paper.yaml", expect=1).stderr
    assert "Heart lacks results: 60 runs missing.\n" in refused
    assert "\n  study run heart-disease --set data.path=heart_disease\n" in refused
    assert not (tmp_path / "paper").exists()
    run_file("heart-disease", workspace, "data.path=heart_disease")
    in_ascii = environment(LC_ALL="C", PYTHONUTF8="0", PYTHONCOERCECLOCALE="0")
    printed = study(tmp_path, "paper", "paper.yaml", env=in_ascii).stdout

    for _ in range(2):
        log = subprocess.check_output(
            ["pdflatex", "-halt-on-error", "text"], stdin=subprocess.DEVNULL
        )
    assert not re.findall(rb"undefined|multiply|too large|Overfull \\hbox \(\d\d", log)
    text = " ".join(pdf_text(tmp_path / "text.pdf").replace("-\n", "").split())
    paper = api.paper("paper.yaml")
    ours = paper.tables["main"].rows[0].entries[0].text
    assert f"Ours has {ours} in Table 1".replace(" ", "") in text.replace(" ", "")
    assert ours.replace("±", r"\xb1") in printed
    for expected in ("Figure 1 varies", "Table 2: Settings", "Table 3: Training time", "Friedman"):
        assert expected in text
    assert "processed.switzerland" in text
    assert smallest_text(tmp_path / "text.pdf") >= 6.5
    assert float(texts(paper.tables["cost"])[-1][-1]) > 0

    before = written(tmp_path / "paper")
    run_file("digits.yaml", workspace, "methods.iMSDA.alpha_2=0.5", "seeds=4", "select=last")
    assert len(api.report("digits", figures=False).tables[0].rows) == 2
    api.paper("paper.yaml")
    after = written(tmp_path / "paper")
    del before[".paper.yaml.written"], after[".paper.yaml.written"]
    assert after == before


def test_slices_do_not_reopen_a_search_that_has_tried_everything(desk):
    (path := desk.folder / "s.yaml").write_text(TUNED)
    run_file(path, desk.workspace)
    keys = "tables: {t: {}, s: {show: settings}, c: {show: compute}}"
    before = desk.build(keys, "[s.yaml]").tables
    for override in ("data.domains=2", "search.trials=1"):
        run_file(path, desk.workspace, override)
    assert desk.build(keys, "[s.yaml]").tables == before
    assert texts(before["c"])[-1][1] == "8"
    assert ["ERM", "search", "2 trials (random)"] in texts(before["s"])
    (lr,) = (row[2] for row in texts(before["s"]) if row[1] == "lr")
    assert re.fullmatch(r".*0\.01.*0\.1.* → 0\.0?1.*", lr)


def test_edited_code_stops_it_with_the_reason_and_the_command(desk, tmp_path, monkeypatch):
    code = "def train(data, report):\n    return %s\n"
    (tmp_path / "mine.py").write_text(code % 0.336)
    text = "data: {kind: rotated_digits}\nmethods: {Mine: {kind: 'mine.py:train'}}"
    desk.store("my study", text, scores_of=lambda run: {"target_accuracy": 0.336})
    assert texts(desk.table("{}", studies="[my study.yaml]")) == [["Mine", "33.6 ± 0.0"]]
    before = written(tmp_path / "paper")
    (tmp_path / "mine.py").write_text(code % 0.357)
    monkeypatch.chdir(tmp_path.parent)
    with pytest.raises(api.StoreError, match=r"3 runs missing\. mine\.py changed") as stopped:
        desk.table("{}", studies="[my study.yaml]")
    assert f"(cd {tmp_path.name} && study run 'my study.yaml')" in str(stopped.value)
    assert written(tmp_path / "paper") == before


def test_failed_runs_stop_it_too(desk, monkeypatch):
    monkeypatch.chdir(desk.folder)
    (desk.folder / "mine.py").write_text("def train(data, report):\n    raise ValueError\n")
    text = "seeds: 1\ndata: {kind: rotated_digits}\nmethods: {Mine: {kind: 'mine.py:train'}}"
    (desk.folder / "s.yaml").write_text(text)
    run_file("s.yaml", desk.workspace)
    with pytest.raises(api.StoreError, match=r"1 run failed\. `study status s` says why\.\n"):
        desk.table("{}", studies="[s.yaml]")


def test_only_its_own_files_are_replaced_or_removed(desk):
    desk.store("shift")
    (folder := desk.folder / "paper").mkdir()
    (folder / "main.tex").write_text("The manuscript")
    with pytest.raises(api.InputError, match=r"main\.tex .* would be overwritten"):
        desk.build("tables: {main: {}}", "[shift.yaml]")
    assert [path.name for path in folder.iterdir()] == ["main.tex"]

    desk.build("tables: {a: {}, b: {}}", "[shift.yaml]")
    (folder / "a.tex").write_bytes((folder / "a.tex").read_bytes().replace(b"\n", b"\r\n"))
    (folder / "b.md").write_text("Notes")
    desk.build("tables: {a: {title: New}}", "[shift.yaml]")
    assert "New on" in desk.read("a.tex")
    assert sorted(path.name for path in folder.glob("[bm]*")) == ["b.md", "main.tex"]
    (folder / "a.tex").write_text("Edited by hand")
    with pytest.raises(api.InputError, match=r"a\.tex"):
        desk.build("tables: {a: {title: New}}", "[shift.yaml]")


def test_a_relative_store_is_found_from_where_the_command_starts(three, tmp_path, monkeypatch):
    expected = three.table("{}")
    monkeypatch.chdir(three.folder / "studies")
    paper = api.paper("../paper.yaml", dir=".", tracking_uri="sqlite:///mlflow.db")
    assert paper.tables["t"] == expected


def test_characters_that_cannot_be_set_are_reported_and_markup_stays_text(three):
    paper = three.build(
        "names: {Ours: 我们, Base: '=1 \\input{x} 5% & _'}\n"
        "tables: {t: {}}\nfigures: {f: {study: shift, x: alpha_2}}"
    )
    of_markup, of_figure, of_latex = paper.warnings
    assert of_markup.startswith("names: Base is printed as it is written")
    assert "f.pdf lacks 我, 们" in of_figure
    assert "cannot set 我, 们" in of_latex
    assert r"\input{x}" not in three.read("t.tex") + three.read("protocol.tex")
    assert "\n'=1" in three.read("t.csv")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("table: {t: {}}", r"paper\.yaml:2: table is not a setting of a paper file\. Did you mean"),
        ("tables:\n  t: {row: method}", r":3: tables\.t\.row is not a setting .* mean rows\?"),
        ("tables:\n  t:\n    rows: alpha2", r":4: tables\.t\.rows .* Did you mean alpha_2"),
        ("tables: {t: {study: digit}}", r"tables\.t\.study has digit, .* Did you mean digits\?"),
        ("tables: {t: {metric: mcc}}", "has mcc, which digits did not record"),
        ("tables: {t: {where: {alpha_2: 7}}}", r"where\.alpha_2 has 7, which matches no cell"),
        ("tables: {t: {choose: target}}", "only a method's hidden axis can be chosen"),
        ("tables: {t: {study: digits, rank: true}}", "rank needs two or more data sets"),
        ("tables: {t: {rows: method, columns: method}}", "rows both have method"),
        ("tables: {t: {select: best}}", "best, which is no selection rule"),
        ("tables: {t: {show: compute, rank: true}}", "rank does not go with show: compute"),
        ("tables: {../t: {}}", "cannot be a file's name"),
        ("tables: {Numbers: {}}", "another file's name"),
        ("tables: {t: {}}\nfigures: {t: {x: alpha_2}}", "another file's name"),
        ("tables: {t: [method]}", "needs a mapping"),
        ("figures: {f: {}}", r"figures\.f\.x is missing"),
        ("figures: {f: {x: method}}", "Name an axis of a grid"),
        ("tables: {t: {}}\nnumbers: {a1: {table: t, row: Ours}}", "Use only letters"),
        ("tables: {t: {}}\nnumbers: {a: {table: t, row: Ours}}", "column must name one of these"),
        ("tables: {t: {}}\nnumbers: {a: {table: t, row: Our, column: shift}}", "Did you mean Ours"),
        ("names: {Base: Ours}\ntables: {t: {}}", r"names\.Base is Ours, which is also"),
        ("tables: {t: {select: elbo}}", "is elbo, but no run of digits has that score"),
        ("tables: {t: {}}\nnumbers: {alpha: {table: t, row: Ours, column: shift}}", "LaTeX has"),
        ("output: paper", "tables is missing"),
    ],
)
def test_a_mistake_is_named_with_its_line(three, text, message):
    with pytest.raises(api.InputError, match=message):
        three.build(text)


def test_a_name_that_names_nothing_draws_a_warning(three):
    names = "{Bsae: B, Ours: O, digits: D, alpha_2: A, lr: L, 30: T, domain_shift: S}"
    (warning,) = three.build(f"names: {names}\ntables: {{t: {{}}}}").warnings
    assert warning.startswith("names: Bsae is not")
    assert warning.endswith("Did you mean Base?")


def test_the_command_takes_a_paper_of_figures_alone(three, capsys):
    three.build("figures: {f: {study: shift, x: alpha_2}}")
    call(["paper", str(three.folder / "paper.yaml"), "--dir", str(three.workspace.root)])
    assert capsys.readouterr().out.endswith("to \\input: f.tex, numbers.tex, protocol.tex\n")


def test_two_studies_need_two_labels(three):
    with pytest.raises(api.InputError, match="two studies called shift, and both have the method"):
        three.table("{}", studies="[shift.yaml, shift.yaml]")


def test_the_protocol_names_fresh_seeds_only_where_they_are_reported(desk):
    (path := desk.folder / "s.yaml").write_text(TUNED + "search: {final_seeds: 2}")
    run_file(path, desk.workspace)
    desk.table("{}", studies="[s.yaml]")
    assert "Tuned cells report the fresh seeds 2 and 3." in desk.read("protocol.tex")
    desk.table("{select: oracle}", studies="[s.yaml]")
    assert "fresh seeds" not in desk.read("protocol.tex")
