"""A column that gives the label away stops the study, until it is kept or ignored."""

import numpy as np
import pandas as pd
import pytest

from study.core.errors import SettingError
from study.datasets.tables.features import Features
from study.datasets.tables.table import Table

RANDOM = np.random.default_rng(0)
NOISE, Y = RANDOM.normal(size=(120, 2)), np.tile(np.arange(60) // 20, 2)
ROWS = np.arange(120)


def kinds(folder, column, y=Y, **settings):
    """A table and feature files with this as their third column."""
    (arrays := folder / "arrays").mkdir(exist_ok=True)
    frame = pd.DataFrame(NOISE, columns=["u", "v"]).assign(w=column, domain=ROWS // 60, label=y)
    frame.to_csv(folder / "t.csv", index=False)
    yield Table(path=folder / "t.csv", **settings), "w"
    if np.asarray(column).dtype.kind != "U" and not np.isnan(column).any():
        for name, own in {"a": slice(60), "b": slice(60, None)}.items():
            np.savez(arrays / name, x=np.c_[NOISE, column][own], y=y[own])
        yield Features(path=arrays, **settings), "3"


@pytest.mark.parametrize(
    ("column", "problem"),
    [
        (ROWS + 100, "counts rows that are sorted by label"),
        (ROWS + 20_240_001, "counts rows that are sorted by label"),
        (60 * ROWS + 1_700_000_000, "counts rows that are sorted by label"),
        (np.where(ROWS % 5, np.array(["cat", "dog", "ant"])[Y], ""), "alone gives the label"),
        (np.where(ROWS == 7, np.nan, 900 - 3 * ROWS), "counts rows that are sorted by label"),
        (ROWS % 60, "counts rows that are sorted by label"),
        (np.array(["cat", "dog", "ant"])[Y], "alone gives the label"),
        (np.array([1, 4, 2, 5, 3, 6])[2 * Y + ROWS % 2], "alone gives the label"),
        (Y + RANDOM.uniform(0, 0.5, 120), "alone gives the label"),
    ],
)
def test_a_leaking_column_must_be_kept_or_ignored(tmp_path, column, problem):
    for kind, name in kinds(tmp_path, column):
        with pytest.raises(
            SettingError, match=rf"column {name} {problem}.*ignore: \[{name}\].*keep"
        ):
            kind.load()
        ignored = kind.model_copy(update={"ignore": (name,)}).load()
        np.testing.assert_allclose(np.concatenate([d.x for d in ignored.values()]), NOISE, 1e-6)
        for keep in (name, "all"):
            files = kind.model_copy(update={"keep": (keep,)}).load()
            assert all(d.x.shape[1] > 2 for d in files.values()) and not files.cautions


@pytest.mark.parametrize(
    "leak",
    [np.exp, np.negative, lambda y: np.round(3 * y), lambda y: np.where(ROWS % 9, y, np.nan)],
)
def test_so_must_one_that_gives_the_label_of_a_regression(tmp_path, leak):
    y = np.random.default_rng(1).normal(size=120)
    for kind, name in kinds(tmp_path, leak(y), y, task="regression"):
        with pytest.raises(SettingError, match=f"column {name} (alone gives|counts rows)"):
            kind.load()
    for kind, _ in kinds(tmp_path, y + 0.3 * NOISE[:, 0], y, task="regression"):
        assert not kind.load().cautions


def test_a_count_that_says_nothing_of_the_label_only_draws_a_warning(tmp_path):
    for kind, name in kinds(tmp_path, ROWS, np.random.default_rng(1).permutation(Y)):
        (caution,) = kind.load().cautions
        assert f"column {name} counts the rows" in caution


def test_a_useful_column_is_no_leak(tmp_path):
    for kind, _ in kinds(tmp_path, Y + 0.4 * NOISE[:, 0]):
        assert not kind.load().cautions


@pytest.mark.parametrize("patients", [40, 3000])
def test_a_patients_number_gives_the_label_but_copies_and_groups_do_not(tmp_path, patients):
    random, patient = np.random.default_rng(2), np.repeat(np.arange(patients), 5)
    frame = pd.DataFrame(random.normal(size=(patients, 2))[patient], columns=["height", "u"])
    frame = frame.assign(domain=patient % 2, label=random.integers(2, size=patients)[patient])
    frame.to_csv(path := tmp_path / "t.csv", index=False)
    assert not Table(path=path).load().cautions
    frame.assign(u=random.normal(size=len(frame)), patient=patient).to_csv(path, index=False)
    with pytest.raises(SettingError, match="columns height, patient alone gives the label"):
        Table(path=path).load()
    assert not Table(path=path, group="patient").load().cautions
