import pytest

from report_support import pdf_text, smallest_text
from study import api


def test_a_figure_has_the_tables_means_and_standard_errors(three):
    paper = three.build(
        "tables: {t: {study: shift, rows: [method, alpha_2]}}\n"
        "figures: {f: {study: shift, x: alpha_2, metric: target_accuracy}}"
    )
    (plot,) = paper.figures["f"].panels
    base, _, ours = plot.series
    means = [100 * row.entries[0].mean for row in paper.tables["t"].rows]
    assert (base.shape, base.y) == ("dashes", pytest.approx(means[:1] * 3))
    assert (ours.x, ours.y) == (pytest.approx([-2, -1, 0]), pytest.approx(means[2:]))
    runs = api.runs("shift", dir=three.workspace.root).query("label == 'Ours'")
    errors = 100 * runs.groupby("method.alpha_2").target_accuracy.sem()
    assert ours.high == pytest.approx(list(errors + means[2:]))
    assert "on domain_shift (target domain 0)." in paper.figures["f"].caption
    assert r"\begin{figure}" in three.read("f.tex")


def test_an_axis_of_names_gets_dots_and_keeps_every_name(three):
    names = {0: "the upright digits", 30: "slightly turned digits", 60: "strongly turned digits"}
    paper = three.build(
        f"names: {names}\ntables: {{t: {{study: digits}}}}\nfigures: {{f: {{x: target}}}}"
    )
    (plot,) = paper.figures["f"].panels
    for series, row in zip(plot.series, paper.tables["t"].rows, strict=True):
        assert series.shape == "bars"
        assert series.y == pytest.approx([100 * entry.mean for entry in row.entries[:3]])
    assert len({series.x[0] for series in plot.series}) == 3
    drawn = three.read("f.svg")
    assert all(name in drawn for name in names.values())


def test_several_data_sets_span_the_page_and_share_their_colours(three):
    paper = three.build("figures: {f: {x: alpha_2, where: {method: [Ours, Base]}}}")
    panels = paper.figures["f"].panels
    assert [panel.title for panel in panels] == ["digits", "shift", "shapes"]
    assert {(s.name, s.style) for p in panels for s in p.series} == {("Ours", 0), ("Base", 1)}
    assert r"\begin{figure*}" in three.read("f.tex")
    assert "shapes" in pdf_text(three.folder / "paper" / "f.pdf")
    assert smallest_text(three.folder / "paper" / "f.pdf") >= 7


def test_another_axis_may_get_lines(three):
    paper = three.build("figures: {f: {study: digits, x: target, lines: alpha_2}}")
    names = [series.name for series in paper.figures["f"].panels[0].series]
    assert names == ["Base", "Close", *(f"Ours, alpha_2 {x}" for x in (0.01, 0.1, 1.0))]


def test_a_line_keeps_its_colour_in_the_next_figure(three):
    paper = three.build("figures: {a: {x: alpha_2}, b: {x: alpha_2, where: {method: Ours}}}")
    first, second = ({s.name: s.style for s in c.panels[0].series} for c in paper.figures.values())
    assert second == {"Ours": first["Ours"]} != {"Ours": 0}


def test_the_mean_of_a_target_is_over_all_its_pairs(desk):
    def scores(run):
        return {"target_accuracy": (float(run.axes["data.sources"]) + run.seed) / 100}

    text = "data: {kind: rotated_digits, domains: 3, target: each, sources: each}"
    desk.store("p", text + "\nmethods: {A: {kind: erm}}", scores_of=scores)
    paper = desk.build("tables: {t: {rows: target}}\nfigures: {f: {x: target}}", "[p.yaml]")
    (plot,) = paper.figures["f"].panels
    assert dict(zip(plot.x_names, plot.series[0].y, strict=True)) == pytest.approx(
        {"0": 46, "30": 31, "60": 16}
    )
    assert "6 pairs of domains, mean over sources" in paper.figures["f"].caption
    assert "settings" not in desk.read("protocol.tex")
    assert "diverged" not in paper.tables["t"].caption
