"""Marks, tables of differences, findings and comparisons.csv all say the same."""

import numpy as np
import pytest

from record_support import texts
from run_support import read_report
from study import api
from study.core.errors import InputError
from study.core.records import Cell, Trial
from study.core.settings import digest
from study.core.statistics.cells import CellFamily, ScoredCell

STUDY = """
data: {kind: rotated_digits, domains: {grid: [3, 4]}}
methods:
  Base: {kind: erm}
  Poor: {kind: dan}
  Close: {kind: dann}
  Twin: {kind: mcd}
  Best: {kind: imsda}
"""
MEANS = {"Base": 0.5, "Poor": 0.2, "Close": 0.79, "Twin": 0.7995, "Best": 0.8}


def noise(*key):
    return np.random.default_rng(int(digest(key), 16)).normal()


def accuracy(run):
    is_twin = run.label == "Twin"
    luck = noise("Best" if is_twin else run.label, run.seed, run.axes.get("data.domains"))
    return MEANS[run.label] + 0.004 * luck + 1e-5 * is_twin * run.seed


def test_marks_differences_and_findings_follow_the_comparisons(tmp_path, stored):
    report = stored(STUDY, accuracy)
    comparisons = read_report(tmp_path, "s", "comparisons.csv")
    assert list(comparisons)[:9] == [
        *("label", "against", "data.domains", "metric", "difference", "low", "high"),
        *("verdict", "seeds_needed"),
    ]
    by_pair = comparisons.set_index(["label", "against", "data.domains"])
    (table,) = report.tables
    for column in (0, 1):
        marks = [row.entries[column].mark for row in table.rows]
        verdicts = [by_pair.verdict[label, "Best", column + 3] for label in list(MEANS)[1:4]]
        assert marks == ["worse", "worse", "open", "tied", "best"]
        assert verdicts == ["worse", "open", "equivalent"]
    assert (comparisons.seeds_needed.notna() == (comparisons.verdict == "open")).all()

    gain = comparisons[comparisons.against == "Base"].nlargest(1, "difference").iloc[0]
    quoted = f"{100 * gain.difference:+.1f} [{100 * gain.low:.1f}, {100 * gain.high:.1f}]"
    (differences,) = report.folder.glob("tables/*minus-base.csv")
    assert f"{quoted} better" in differences.read_text()
    assert f"{gain.label} gains {100 * gain.difference:.1f} points" in report.findings[0]
    assert f"interval {100 * gain.low:.1f} to {100 * gain.high:.1f})" in report.findings[0]
    assert "6 better and 2 worse." in report.findings[0]
    assert "4 are clear, 2 are within the margin and 2 are open." in report.findings[-1]
    assert "the 8 comparisons with the baseline, and apart for the 12" in table.legend


def test_a_part_of_the_table_keeps_the_marks_of_the_whole(workspace, stored):
    (whole,) = stored(STUDY, accuracy).tables
    turned = api.table("s", rows=["domains"], columns=["method"], dir=workspace.root)
    part = api.table("s", where={"domains": 4}, dir=workspace.root)
    marks = [row.entries[1].mark for row in whole.rows]
    assert [entry.mark for entry in turned.rows[1].entries] == marks
    assert [row.entries[0].mark for row in part.rows] == marks
    assert part.legend == whole.legend


def test_two_seeds_give_no_verdict_anywhere(stored):
    report = stored(STUDY, accuracy, "seeds=2")
    assert set(report.comparisons.verdict) == {"open"}
    assert {entry.mark for row in report.tables[0].rows for entry in row.entries} == {"", "best"}
    assert "No test is made" in report.tables[0].legend
    assert "Its lead is not tested" in report.findings[-1]


def test_a_lone_surviving_seed_neither_ties_nor_leads(stored):
    def diverging(run):
        lone = {"Poor": 0.096, "Close": 0.99}
        return accuracy(run) if run.label not in lone else None if run.seed else lone[run.label]

    (table,) = stored(STUDY, diverging).tables
    assert [row.entries[0].mark for row in table.rows] == ["worse", "", "", "tied", "best"]
    assert "Unmarked: not tested." in table.legend
    assert "passed over if some of its runs diverged" in table.legend


def test_a_baseline_without_results_is_pointed_out(stored):
    report = stored(STUDY, lambda run: None if run.label == "Base" else accuracy(run))
    assert report.findings[0] == "Every run of Base diverges."
    assert report.findings[1].startswith("The baseline Base has no result")


def test_two_rows_of_the_same_single_run_are_no_test(stored):
    method = "methods={Best: {kind: imsda, alpha_2: {grid: [0, 1]}, ablate: terms}}"
    report = stored(STUDY, lambda run: noise(run.id), "seeds=1", method)
    assert "95% confidence" not in report.tables[0].legend
    assert "seed" not in set(report.effects.axis)


def test_another_studys_rounds_do_not_cut_a_fixed_studys_seeds(workspace, stored):
    stored(STUDY, accuracy, "seeds=5")
    stored(STUDY, accuracy, "name=t", "seeds={min: 3, max: 6}", "methods={Best: {kind: erm_pca}}")
    comparisons = api.report(["s", "t"], figures=False, dir=workspace.root).comparisons
    assert set(comparisons.query("study == 's' and `against.study` == 's'").seeds) == {5}


@pytest.mark.parametrize(("key", "compared"), [("max_angle", False), ("scale", True)])
def test_searches_that_chose_different_problems_are_not_compared(key, compared):
    scored = [
        ScoredCell(
            "s",
            Cell(label=label, axes={}),
            Trial(values={f"data.{key}": label}, config_id=label),
            {0: 1, 1: 2},
            frozenset(),
            (),
        )
        for label in "ab"
    ]
    assert bool(CellFamily(scored, 1, 0.01).pairs()) == compared


def test_the_margin_and_the_metric_are_the_studys(stored):
    def scores(run):
        return {"target_accuracy": 0.5, "source_accuracy": accuracy(run)}

    (table,) = stored(STUDY, scores, "metric=source_accuracy", "margin=0.1").tables
    assert table.metrics == ("source_accuracy",)
    assert [row.entries[0].mark for row in table.rows] == ["worse", "worse", "tied", "tied", "best"]
    with pytest.raises(InputError, match="Did you mean target_accuracy"):
        stored(STUDY, scores, "metric=target_acuracy")


def test_ablate_says_what_each_term_earns(stored):
    text = """
    data: {kind: rotated_digits, target: each, domains: 2}
    methods:
      M: {kind: imsda, ablate: terms, neighbours: 1}
    """

    def earned(run):
        settings = run.method.settings
        gain = 0.2 * bool(settings.alpha_1 and settings.neighbours) - 0.1 * bool(settings.alpha_2)
        return 0.5 + gain + 0.0005 * noise(run.id)

    report = stored(text, earned)
    average = report.comparisons.query("purpose == 'term' and `data.target` == 'average'")
    assert dict(zip(average.against, average.verdict, strict=True)) == {
        "M without alpha_1": "better",
        "M without neighbours": "better",
        "M without target_entropy": "equivalent",
        "M without beta": "equivalent",
        "M without alpha_2": "worse",
    }
    assert any(
        line.startswith("With the term alpha_2, M loses") and line.endswith("3 worse.")
        for line in report.findings
    )
    (table,) = report.folder.glob("tables/*what-each-loss-term-earns.csv")
    assert table.read_text().splitlines()[0] == "method,term,0,60,average"


class TestSeveralDataSets:
    TEXT = """
    data: {kind: rotated_digits, domains: 2, target: each}
    methods: {Base: {kind: erm}, Best: {kind: imsda}}
    """
    OTHER = ("name=t", "data={kind: domain_shift, classes: 3, domains: 3, target: each}")

    @pytest.fixture
    def store(self, workspace, stored):
        stored(self.TEXT, accuracy)
        stored(self.TEXT, lambda run: accuracy(run) / 2, *self.OTHER)
        return {"dir": workspace.root}

    def test_each_has_its_own_table_and_its_own_best(self, store):
        tables = api.tables(["s", "t"], rows=["method"], columns=["target"], **store)
        assert [table.title.rpartition(" ")[2] for table in tables] == [
            "rotated_digits",
            "domain_shift",
        ]
        assert [len(table.header) for table in tables] == [4, 5]
        for table in tables:
            assert [{entry.mark for entry in row.entries} for row in table.rows] == [
                {"worse"},
                {"best"},
            ]
        assert "no such cell" not in str(texts(api.table(["s", "t"], columns=["target"], **store)))

    @pytest.mark.slow
    def test_no_comparison_or_figure_mixes_them(self, store, stored):
        counts = "data.domains={grid: [2, 3]}"
        stored(self.TEXT, accuracy, counts)
        stored(self.TEXT, accuracy, *self.OTHER, counts)
        report = api.report(["s", "t"], **store)
        assert (report.comparisons.study == report.comparisons["against.study"]).all()
        assert {path.stem for path in report.folder.glob("figures/*by-domains*")} == {
            "data-1-by-domains",
            "data-2-by-domains",
        }

    def test_two_studies_of_the_same_data_are_compared(self, store, stored):
        stored(self.TEXT, accuracy, "name=u", "data.target=60", "methods={Poor: {kind: dan}}")
        (table,) = api.tables(["s", "u"], **store)
        assert texts(table)[2][:3] == ["u", "Poor", "no such cell"]
        assert [row.entries[1].mark for row in table.rows] == ["worse", "best", "worse"]
        assert not table.rows[2].entries[2].by_seed

    def test_other_data_settings_are_other_data(self, store, stored):
        stored(self.TEXT, accuracy, "name=u", "data.domains=3")
        assert len(api.tables(["s", "u"], **store)) == 2

    def test_each_kind_of_a_grid_keeps_its_own_settings(self, workspace, stored):
        kinds = "data={kind: {grid: [rotated_digits, domain_shift]}, domains: 3}"
        stored(self.TEXT, accuracy, kinds, "methods.Base=null")
        stored(
            self.TEXT,
            accuracy,
            "name=u",
            "data={kind: domain_shift, domains: 3, n_s: 4}",
            "methods.Base=null",
        )
        assert len(api.tables(["s", "u"], dir=workspace.root)) == 3

    def test_one_study_of_two_folders_never_averages_them(self, tmp_path, workspace, stored):
        for seed, folder in enumerate(("first", "second")):
            (tmp_path / folder).mkdir()
            for domain in "ab":
                features = np.random.default_rng(seed).normal(size=(40, 3)) + (domain == "a")
                np.savez(tmp_path / folder / f"{domain}.npz", x=features, y=np.arange(40) % 2)
        text = self.TEXT.replace(
            "rotated_digits, domains: 2, target: each", "features, path: {grid: [first, second]}"
        )
        report = stored(text, accuracy, "methods.Best.n_s={grid: [1, 2]}")
        assert "Averaged over path" not in (report.folder / "report.md").read_text()
        assert set(report.effects.data_set) == {"first", "second"}
        assert not report.effects.axis.str.contains("path").any()
        assert len(api.tables("s", rows=["n_s"], dir=workspace.root)) == 2
        assert len(api.tables("s", columns=["path"], dir=workspace.root)) == 1

    def test_rows_on_different_data_do_not_compete(self, workspace, stored):
        stored(STUDY, accuracy)
        table = api.table("s", rows=["domains"], where={"method": "Best"}, dir=workspace.root)
        assert {entry.mark for row in table.rows for entry in row.entries} == {""}
