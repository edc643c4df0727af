import pytest

from record_support import texts
from study import api

GRID = """
seeds: 3
data: {kind: rotated_digits, domains: 3}
methods:
  Base: {kind: erm}
  Ours: {kind: imsda, alpha_2: {grid: [0.01, 0.1, 1]}, n_s: {grid: [2, 4]}}
"""


def runs(desk, name, label, weight=None):
    frame = api.runs(name, dir=desk.workspace.root).query("label == @label")
    return frame[frame["method.alpha_2"] == weight] if weight else frame


def marks(table, column):
    return [row.entries[column].mark for row in table.rows]


def test_data_sets_stand_side_by_side_with_each_method_at_its_chosen_setting(three):
    table = three.table("{rows: [method], columns: [study], choose: [alpha_2], rank: true}")
    assert table.header == ["method", "digits", "shift", "shapes", "rank"]
    assert [row.stubs for row in table.rows] == [("Base",), ("Close",), ("Ours",)]
    for column, name in enumerate(table.header[1:4]):
        means = [
            runs(three, name, label, weight).target_accuracy.mean()
            for label, weight in (("Base", None), ("Close", None), ("Ours", 0.1))
        ]
        assert [row.entries[column].mean for row in table.rows] == pytest.approx(means)
        # The two that are close are tested, and the test cannot tell them apart.
        assert marks(table, column) in (["worse", "open", "best"], ["worse", "best", "open"])
    assert table.rows[0].entries[3].text == "3.00"
    assert sum(float(row.entries[3].text) for row in table.rows) == pytest.approx(6, abs=0.011)
    assert "Friedman" in table.caption
    assert "Nemenyi" in three.read("protocol.tex")


def test_a_caption_is_short_and_names_the_data_and_the_target(three):
    table = three.table("{rank: true}")
    assert table.title == (
        "Target accuracy (%) on digits (mean of 3 targets), "
        "shift (target domain 0) and shapes (target domain 0)"
    )
    assert "Ours: alpha_2 chosen label-free." in table.caption
    assert len(f"{table.title}. {table.caption} {table.legend}") < 300
    protocol = three.read("protocol.tex")
    assert protocol.count("most informative predictions") == 1
    assert r"On digits, Ours is at the $\alpha_2$ with the best mean information" in protocol


def test_a_stated_setting_is_shown_and_named(three):
    table = three.table("{where: {alpha_2: 1, method: [Ours, Base]}}")
    assert [row.stubs for row in table.rows] == [("Ours",), ("Base",)]
    expected = runs(three, "shift", "Ours", 1).target_accuracy.mean()
    assert table.rows[0].entries[1].mean == pytest.approx(expected)
    assert "Ours: alpha_2 = 1.0." in table.caption
    assert "chosen" not in table.caption
    assert "best mean information" not in three.read("protocol.tex")


def test_a_table_of_one_target_has_the_setting_of_the_table_of_all(three):
    whole = three.table("{study: digits}")
    one = three.table("{study: digits, where: {target: 0}}")
    custom = api.table("digits", rows=["method"], where={"target": 0}, dir=three.workspace.root)
    assert whole.header == ["method", "0", "30", "60", "average"]
    assert texts(one) == texts(custom) == [row[:2] for row in texts(whole)]
    assert "(target domain 0)" in one.title


def test_a_mean_over_settings_is_named_and_looks_untested(three):
    table = three.table("{choose: []}")
    assert table.rows[2].entries[1].mean == pytest.approx(
        runs(three, "shift", "Ours").target_accuracy.mean()
    )
    assert marks(table, 1) == ["", "best", ""]
    assert "Ours: mean over alpha_2 0.01, 0.1, 1.0." in table.caption
    assert "Unmarked: not tested" in table.legend
    assert "worse" not in table.legend


def test_columns_are_grouped_by_data_set_and_by_score(three):
    table = three.table("{study: [digits, shift], columns: [study, target]}")
    assert table.header[1:] == [*(f"digits: {t}" for t in (0, 30, 60, "average")), "shift"]
    assert r"\multicolumn{4}{c}{digits}" in three.read("t.tex")
    scores = three.table("{study: shift, metric: [target_accuracy, source_accuracy]}")
    assert scores.header == ["method", "Target accuracy (%)", "Source accuracy (%)"]
    turned = three.table("{rows: [study], columns: [method]}")
    assert turned.header == ["study", "Base", "Close", "Ours"]
    sides = [row[1:] for row in texts(three.table("{}"))]
    assert [row[1:] for row in texts(turned)] == list(map(list, zip(*sides, strict=True)))


def test_the_oracle_is_named_in_tables_figures_and_the_protocol(three):
    paper = three.build(
        "tables: {t: {select: oracle}}\nfigures: {f: {study: shift, x: alpha_2, select: oracle}}"
    )
    assert paper.tables["t"].rows[0].entries[0].text.startswith("99.0")
    for name in ("t.tex", "t.md", "f.tex", "protocol.tex"):
        assert "ORACLE" in three.read(name)
        assert "label-free" not in three.read(name)


def test_a_row_that_diverges_is_ranked_last_and_one_that_is_absent_is_not_ranked(desk):
    def scores(run):
        lucky = {"Base": 0.5, "Lucky": 0.9, "Gone": 0.9, "Extra": 0.99}[run.label]
        diverges = run.label == "Gone" or (run.label == "Lucky" and run.seed == 0)
        return None if diverges else {"target_accuracy": lucky + run.seed / 100}

    text = "data: {kind: rotated_digits}\nmethods:\n  Gone: {kind: dan}\n  Lucky: {kind: dann}\n"
    text += "  Base: {kind: erm}\n"
    desk.store("a", text, scores_of=scores)
    desk.store(
        "b", text.replace("digits", "digits, domains: 3") + "  Extra: {kind: mcd}", scores_of=scores
    )
    table = desk.table("{rank: true}", studies="[a.yaml, b.yaml]")
    assert [row[-1] for row in texts(table)] == ["3.00", "2.00", "1.00", "–"]
    assert texts(table)[3][1] == "–"


def test_along_one_axis_another_is_averaged_unless_it_is_to_be_chosen(desk):
    def scores(run):
        weight, size = run.axes.get("method.alpha_2", 0), run.axes.get("method.n_s", 0)
        best = 4 if weight == 1 else 2
        return {"target_accuracy": size / 10 + run.seed / 100, "information": size == best}

    desk.store("g", GRID, scores_of=scores)
    table = desk.table("{rows: [method, alpha_2]}", studies="[g.yaml]")
    assert [row[-1] for row in texts(table)[1:]] == ["31.0 ± 1.0"] * 3
    assert "Ours: mean over n_s 2, 4." in table.caption
    table = desk.table("{rows: [method, alpha_2], choose: n_s}", studies="[g.yaml]")
    assert [row[-1] for row in texts(table)[1:]] == ["21.0 ± 1.0", "21.0 ± 1.0", "41.0 ± 1.0"]
    assert r"$n_s$ 4 for $\alpha_2$ 1.0" in desk.read("protocol.tex")


def test_files_with_one_label_are_one_column_and_are_tested_together(desk):
    start = "seeds: 5\ndata: {kind: rotated_digits}\nmethods: "
    desk.store("theirs", start + "{Base: {kind: erm}}")
    desk.store("ours", start + "{Close: {kind: dann}}")
    both = "[{file: theirs.yaml, label: D}, {file: ours.yaml, label: D}]"
    assert marks(desk.table("{columns: [study]}", studies=both), 0) == ["worse", "best"]


def test_a_value_is_not_stated_for_a_method_that_has_another_in_some_study(desk):
    desk.store("digits")
    desk.store("fixed", "data: {kind: rotated_digits}\nmethods: {Ours: {kind: imsda, alpha_2: 5}}",
               scores_of=lambda run: {"target_accuracy": 0.5})  # fmt: skip
    with pytest.raises(api.InputError, match=r"does not hold for Ours in fixed, where it is 5\.0"):
        desk.table("{where: {alpha_2: 0.1}}", studies="[digits.yaml, fixed.yaml]")


def test_numbers_are_those_of_the_table_and_of_the_comparisons(three):
    paper = three.build("""
names: {Ours: Our method, shift: Shift}
tables: {t: {}, s: {show: settings}}
numbers:
  ours: {table: t, row: Ours, column: shift}
  loss: {table: t, row: Base, minus: Our method, column: Shift}
  weight: {table: s, row: [Ours, alpha_2], column: digits}
""")
    numbers = paper.numbers
    assert f"{numbers['ours']} ± {numbers['oursStd']}" == paper.tables["t"].rows[0].entries[1].text
    pairs = api.report("shift", figures=False, dir=three.workspace.root).comparisons
    (pair,) = pairs[
        (pairs["method.alpha_2"] == 0.1)
        & (pairs.against == "Base")
        & (pairs.metric == "target_accuracy")
    ].itertuples()
    assert [numbers[name] for name in ("loss", "lossLow", "lossHigh")] == [
        f"{-100 * value:.1f}" for value in (pair.difference, pair.high, pair.low)
    ]
    assert numbers["weight"] == "0.1"
    assert rf"\newcommand{{\loss}}{{\mbox{{$-${numbers['loss'][1:]}}}}}" in three.read(
        "numbers.tex"
    )


def test_the_settings_have_every_grid_with_its_choice(three):
    rows = {tuple(row[:2]): row[2:] for row in texts(three.table("{show: settings}"))}
    assert rows["Ours", "alpha_2"] == ["0.01, 0.1, 1 → 0.1"] * 3
    assert rows["data", "target"] == ["0, 30, 60", "0", "0"]
    assert rows["shared", "seeds"] == ["5"] * 3
    for column, name in enumerate(("digits", "shift", "shapes")):
        frame = runs(three, name, "Base").dropna(axis=1)
        for setting in frame.filter(regex=r"^method\."):
            key, value = setting.removeprefix("method."), frame[setting].iloc[0]
            shown = rows.get(("Base", key)) or rows.get(("shared", key))
            if value not in (0, "none"):
                assert shown[column] == (value if isinstance(value, str) else f"{value:g}"), key


def test_the_compute_is_the_sum_of_the_runs_shares(three):
    table = three.table("{show: compute}")
    assert table.header == ["study", "method", "runs", "seconds per run", "seconds"]
    assert texts(table)[2] == ["digits", "Ours", "45", "2.0", "90.0"]
    assert texts(table)[-1] == ["total", "", "125", "2.0", "250.0"]
    assert runs(three, "digits", "Ours").train_seconds.sum() == 90
    assert "A100" in table.caption


def test_a_studys_names_for_methods_hold_in_all_and_those_for_domains_in_its_own(desk):
    desk.store("shift")
    desk.store("digits")
    with (desk.folder / "digits.yaml").open("a") as file:
        file.write("names: {Ours: Mine, 0: upright}")
    paper = desk.build(
        "tables: {t: {where: {target: 0}}}\nnumbers: {a: {table: t, row: Ours, column: shift}}",
        "[digits.yaml, shift.yaml]",
    )
    table = paper.tables["t"]
    assert table.title.endswith("digits (target upright) and shift (target domain 0)")
    assert texts(table)[0][0] == "Mine"
    assert texts(table)[0][2].startswith(paper.numbers["a"])


def test_scores_may_be_rows_with_fewer_digits_and_no_spread(three):
    paper = three.build("""
tables:
  t: {rows: [metric, method], metric: [source_accuracy, target_accuracy], digits: 0, spread: false}
numbers: {a: {table: t, row: [Source accuracy (%), Ours], column: shift}}
""")
    assert texts(paper.tables["t"])[2] == ["Source accuracy (%)", "Ours", "90", "90", "90"]
    assert paper.numbers["a"] == "90"
    assert paper.tables["t"].caption.startswith("Mean over 5 seeds.")


def test_an_effect_is_that_of_the_report(three):
    paper = three.build(
        "tables: {t: {show: effects}}\nnumbers: {a: {table: t, row: alpha_2, column: shift}}"
    )
    effects = api.report("shift", figures=False, dir=three.workspace.root).effects
    (effect,) = effects.query(
        "axis == 'method.alpha_2' and metric == 'target_accuracy'"
    ).itertuples()
    expected = [f"{100 * value:.1f}" for value in (effect.effect, effect.low, effect.high)]
    assert list(paper.numbers.values()) == expected
    (row,) = (row for row in texts(paper.tables["t"]) if row[1] == "alpha_2")
    assert row[2] == "0.01 to 1.0"
    assert row[4] == "+{} [{}, {}]".format(*expected)


def test_a_score_whose_chance_level_moves_along_n_s_has_no_best(desk):
    def scores(run):
        return dict.fromkeys(("mcc", "separation"), run.axes["method.n_s"] / 4 + run.seed / 100)

    text = "data: {kind: domain_shift}\nmethods: {VAE: {kind: imsda, n_s: {grid: [1, 2]}}}"
    desk.store("s", text, scores_of=scores)
    table = desk.table("{rows: n_s, metric: [mcc, separation]}", studies="[s.yaml]")
    assert [marks(table, 0), marks(table, 1)] == [["", ""], ["worse", "best"]]
    assert "chance level" in table.caption
    assert table.title.startswith("MCC and Separation of VAE on")
    assert marks(api.table("s", metric="mcc", dir=desk.workspace.root), 0) == ["", ""]


def test_targets_in_the_rows_have_their_average_too(three):
    turned = three.table("{study: digits, rows: target, columns: method}")
    usual = three.table("{study: digits}")
    assert turned.rows[-1].stubs == ("average",)
    assert turned.rows[-1].entries == [row.entries[-1] for row in usual.rows]


def test_equal_means_are_all_the_best(desk):
    text = "data: {kind: rotated_digits}\nmethods: {A: {kind: erm}, B: {kind: dann}}"
    desk.store("s", text, scores_of=lambda run: {"target_accuracy": 0.5})
    assert marks(desk.table("{}", studies="[s.yaml]"), 0) == ["best", "best"]


def test_rows_stay_grouped_by_their_first_stub(three):
    table = three.table("{study: digits, rows: [target, method], where: {method: [Close, Base]}}")
    expected = [(target, label) for target in ("0", "30", "60") for label in ("Close", "Base")]
    assert [row.stubs for row in table.rows] == expected
