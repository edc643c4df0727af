import numpy as np
import pandas as pd
import pytest
from scipy import stats

STUDY = """
seeds: 16
data: {kind: rotated_digits, domains: 5, sources: {grid: [1, 2, 4]}}
methods: {M: {kind: erm}}
"""


def accuracy(run):
    """The source 45 is worth 20 points."""
    used = run.data.settings.in_use({})
    return 0.5 + 0.2 * ("45" in used) + np.random.default_rng(int(run.id, 16)).normal(scale=0.01)


def test_the_report_names_the_sources_and_says_what_each_adds(stored):
    report = stored(STUDY, accuracy)
    runs = report.runs[report.runs["data.sources"] == 2]
    has_it = runs.sources_used.str.contains("45")
    assert (runs.sources_used.str.count(", ") == 1).all()
    assert ((runs.target_accuracy > 0.6) == has_it).all()
    assert "Each seed draws its sources from 0, 15, 30, 45" in report.tables[0].caption

    (path,) = report.folder.glob("tables/*what-each-source-adds.csv")
    text = pd.read_csv(path, index_col=0).iloc[3, 0].lstrip("'")
    gain, low, _ = map(float, text.replace("[", ",").strip("]").split(","))
    sides = [100 * runs.target_accuracy[side] for side in (has_it, ~has_it)]
    welch = stats.ttest_ind(*sides, equal_var=False).confidence_interval(1 - 0.05 / 4)
    assert gain == pytest.approx(sides[0].mean() - sides[1].mean(), abs=0.05)
    assert welch.low - 0.5 < low < welch.low + 0.05
    assert any(
        line.startswith("The source 45, in place of another, gains M") for line in report.findings
    )


def test_a_few_draws_are_listed_and_tell_nothing_of_one_source(stored):
    report = stored(STUDY, accuracy, "seeds=2", "data.sources=1")
    first, second = report.runs.sources_used
    assert f"order: {first} (seed 0); {second} (seed 1)." in report.tables[0].caption
    assert not list(report.folder.glob("tables/*source-adds*"))
