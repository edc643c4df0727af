import re
from dataclasses import replace

from report_support import pdf_text, typeset
from study_analysis.formats.latex import escape, table_latex, unsettable
from study_analysis.tables import Entry, Row, Table

LONG = "iMSDA with a spline flow, a wide encoder and every extra term"


def latex_of(header, rows):
    body = [Row(stubs, [Entry(text) for text in texts]) for stubs, texts in rows]
    return table_latex(Table((), "Title", "", header, body), "t")


def test_no_heading_or_label_is_cut_inside_a_word():
    words = ["processed.cleveland", "processed.switzerland", "a" * 50]
    latex = latex_of(["method", *words[:2]], [((words[2],), ["1.0", "2.0"])])
    assert all(word in latex for word in words)
    grouped = Table((), "T", "", ["m", f"{words[2]}: x"], [Row(("a",), [Entry("1")])])
    assert words[2] in table_latex(replace(grouped, groups=(words[2],)), "t")


def test_a_label_that_rows_share_stands_once_on_each_page(tmp_path):
    short = latex_of(["method", "n_s", "x"], [((LONG, str(n)), ["1.0"]) for n in range(6)])
    assert [short.count(word) for word in ("spline", "extra")] == [1, 1]
    # Its lines run down beside the rows, and make none of them taller.
    assert short.count(r"\begin{tabular}") == 1
    long = latex_of(["method", "n_s", "x"], [((LONG, str(n)), ["1.0"]) for n in range(60)])
    assert long.count("spline") == long.count(r"\toprule") == 2
    same = latex_of(["method", "x"], [(("Twin",), ["1.0"]), (("Twin",), ["2.0"])])
    assert same.count("Twin") == 2


def test_every_character_compiles_or_is_reported(tmp_path):
    characters = [c for c in map(chr, range(33, 0x2300)) if not c.isspace()]
    kept = [c for c in characters if not unsettable(escape(c))]
    assert set("éłšßμΔ≤−_%") <= set(kept)
    assert unsettable(escape("Wałęsa ệ 中 🙂")) == list("ęệ中🙂")
    assert escape("e\u0301") == escape("é")
    (tmp_path / "all.tex").write_text("".join(f"x {escape(c)}\n" for c in [*kept, "中"]))
    assert "[U+4E2D]" in pdf_text(typeset(tmp_path, ["all.tex"]))


def test_only_a_number_gets_a_minus_sign():
    latex = latex_of(["method", "x", "y"], [(("a",), ["-0.5 ± 1", "5e-05 utf-8"])])
    assert re.findall(r"\$-\$\S+", latex) == ["$-$0.5"]
