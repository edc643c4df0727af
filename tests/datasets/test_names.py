"""Labels, categories, domains and numbers are read as they are written."""

import numpy as np
import pandas as pd
import pytest

from record_support import planned
from study.core.errors import SettingError
from study.datasets.tables.features import Features
from study.datasets.tables.table import Table

NOISE = np.random.default_rng(0).normal(size=24).round(3)
SAVE = {
    "t.csv": lambda frame, path: frame.to_csv(path, index=False),
    "t.parquet": lambda frame, path: frame.to_parquet(path),
    "t.xlsx": lambda frame, path: frame.to_excel(path, index=False),
}


def table(folder, name="t.csv", **columns):
    """Writes 24 rows in which each column's values repeat, and returns the path."""
    columns = {"u": NOISE, "domain": ["a"] * 12 + ["b"] * 12, "label": [0, 0, 0, 1]} | columns
    frame = pd.DataFrame({key: np.resize(v, 24) for key, v in columns.items() if v is not None})
    SAVE["t." + name.partition(".")[2]](frame, folder / name)
    return folder / name


def run_id(folder, data):
    study = f"seeds: 1\ndata: {{target: b, {data}}}\nmethods: {{M: {{kind: dann}}}}"
    return planned(folder, study).runs[0].run.id


@pytest.mark.parametrize("name", SAVE)
@pytest.mark.parametrize("pair", [("A", "a"), ("ill", "ill."), ("big cat", "big_cat"), ("R", "Ｒ")])
def test_two_spellings_in_one_file_need_letter_case(tmp_path, name, pair):
    path = table(tmp_path, name, label=[*pair, "other"])
    with pytest.raises(SettingError, match=f"^letter_case is needed.* both {pair[0]!r} and"):
        Table(path=path).load()
    assert Table(path=path, letter_case="keep").load()["b"].classes == {*pair, "other"}
    assert Table(path=path, letter_case="ignore").load()["b"].classes == {pair[0], "other"}


def test_feature_files_follow_the_same_rule(tmp_path):
    for name, labels in {"a": ["Sick", "Well"], "b": ["well", "sick"]}.items():
        np.savez(tmp_path / name, x=NOISE[:, None], y=np.resize(labels, 24))
    assert Features(path=tmp_path).load()["b"].y[:2].tolist() == ["Well", "Sick"]
    np.savez(tmp_path / "b", x=NOISE[:, None], y=np.resize(["A", "a"], 24))
    with pytest.raises(SettingError, match=r"^letter_case is needed"):
        Features(path=tmp_path).load()


def test_genotypes_are_three_categories_in_training_and_in_new_rows(tmp_path):
    path = table(tmp_path, gene=["AA", "Aa", "aa"])
    with pytest.raises(SettingError, match=r"letter_case is needed.* column gene"):
        Table(path=path).load()
    domain = (kind := Table(path=path, letter_case="keep")).load()["a"]
    np.testing.assert_array_equal(domain.x[:3, 1:], np.eye(3))
    new = pd.DataFrame({"U": 0, "Gene": ["aa", "Aa", "aA"]})
    assert kind.read_new(new, domain.columns).x[:, 1:].tolist() == [[0, 0, 1], [0, 1, 0], [0, 0, 0]]


def test_spellings_that_differ_between_files_are_one_value(tmp_path):
    table(tmp_path, "a.csv", domain=None, smoker=["Yes", "No", "No"], label=[">50K", "<=50K"])
    table(tmp_path, "b.csv", domain=None, smoker=["YES", "NO", "NO"], label=[">50k.", "<=50k."])
    first, second = (kind := Table(path=tmp_path)).read().values()
    assert second.y.tolist() == first.y.tolist() == [">50K", "<=50K"] * 12
    np.testing.assert_array_equal(second.x, first.x)
    new = pd.DataFrame({"u": 0, "smoker": ["yEs"]})
    assert kind.read_new(new, first.columns).x.tolist() == [[0, 0, 1]]


def test_classes_keep_their_spelling_and_the_run_ids_of_lower_case(tmp_path):
    table(tmp_path, label=["ill", "very well", "well"], smoker=["no", "yes"])
    lower = run_id(tmp_path, "kind: table, path: t.csv")
    path = table(tmp_path, label=["ill", "Very well", "WELL"], smoker=["no", "Yes"])
    assert run_id(tmp_path, "kind: table, path: t.csv") == lower
    kind = Table(path=path, target="b")
    assert kind.build(kind.load(), 0).classes == ["ill", "Very well", "WELL"]


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (["True", "False"], {"True", "False"}),
        (["007", "010"], {"007", "010"}),
        (["1", "1.0", "+1", "2.000e+00"], {"1", "2"}),
        (["Na", "K", "NA"], {"Na", "K"}),
        (["10000000000000001", "10000000000000002"], {"10000000000000001", "10000000000000002"}),
    ],
)
def test_labels_that_look_like_something_else(tmp_path, written, expected):
    assert Table(path=table(tmp_path, label=written)).read()["a"].classes == expected


def test_columns_whose_names_differ_by_case_are_two(tmp_path):
    assert list(
        Table(path=table(tmp_path, T=NOISE, t=-NOISE), ignore=["t"]).read()["a"].columns
    ) == [
        "u",
        "T",
    ]


@pytest.mark.parametrize(
    ("domains", "typed", "target"),
    [
        (["1.1", "1.10", "1.2"], "1.10", "1.10"),
        (["1.1", "1.10", "1.2"], "1.1", "1.1"),
        (["008", "009", "010"], "010", "010"),
        (["008", "009", "010"], '"010"', "010"),
        (["008", "009", "010"], "10", "010"),
        (["1.0", "2.0", "3.0"], "2.0", "2"),
    ],
)
@pytest.mark.parametrize("is_flag", [False, True])
def test_a_domain_is_named_as_the_data_spells_it(tmp_path, domains, typed, target, is_flag):
    table(tmp_path, domain=domains)
    data = "kind: table, path: t.csv" + ("" if is_flag else f", target: {typed}")
    study = f"seeds: 1\ndata: {{{data}}}\nmethods: {{M: {{kind: erm}}}}"
    cell = planned(tmp_path, study, *[f"data.target={typed}"] * is_flag).cells[0].data
    assert (cell.built(0).domains[-1], len(cell.files), cell.shape.test[-1]) == (target, 3, 8)


def test_keys_in_a_study_file_keep_their_spelling(tmp_path):
    table(tmp_path, domain=["1.1", "1.10", "1.2"])
    data = "kind: table, path: t.csv, sources: [1.10, 1.2], class_map: {1.10: {0: 1, 1: 0}}"
    study = f"data: {{{data}}}\nnames: {{1.1: Old, 1.10: New}}\nmethods: {{M: {{kind: erm}}}}"
    plan = planned(tmp_path, study)
    assert plan.manifest.names == {"1.1": "Old", "1.10": "New"}
    assert plan.cells[0].data.built(0).domains == ["1.10", "1.2", "1.1"]
    assert [d.counts["1"] for d in plan.cells[0].data.files.values()] == [2, 6, 2]


@pytest.mark.parametrize("name", SAVE)
@pytest.mark.parametrize(
    ("mark", "cell"),
    [(-999, -999.0), (-99.9, -99.9), (-99.9, np.float32(-99.9)), (-99.9, "-99.90")],
)
def test_a_missing_number_is_found_however_it_is_written(tmp_path, name, mark, cell):
    if name == "t.xlsx" and isinstance(cell, np.float32):
        cell = -99.9  # Excel has no single precision.
    values = np.array([cell, 1, 2], type(cell) if not isinstance(cell, str) else object)
    path = table(tmp_path, name, v=values.astype(str) if isinstance(cell, str) else values)
    np.testing.assert_array_equal(
        Table(path=path, missing=[mark]).read()["a"].x[:3, 1], [np.nan, 1, 2]
    )


def test_a_missing_number_is_no_label(tmp_path):
    path = table(tmp_path, label=[0.0, 1.0, -999.0])
    assert Table(path=path, missing=[-999]).read()["a"].y[:3].tolist() == ["0", "1", ""]


@pytest.mark.parametrize(
    "role", [{"ignore": ["codes"]}, {"categorical": ["codes"]}, {"group": "codes"}]
)
def test_only_columns_of_numbers_decide_the_decimal_mark(tmp_path, role):
    path = table(tmp_path, u=[1, 2, 3], codes=["1,3", "2,4"], label=["60.530", "61.200"])
    assert Table(path=path, task="regression", **role).read()["a"].y[0, 0] == 60.53
    with pytest.raises(SettingError, match=r"^decimal is needed.* 60\.530 .* and 1,3 "):
        Table(path=path, task="regression").read()


def test_true_is_one_between_files_and_false_is_not_a_missing_zero(tmp_path):
    table(tmp_path, "a.csv", domain=None, ill=[True, False], c=[True, False], label=[True, False])
    table(tmp_path, "b.csv", domain=None, ill=[True, False], c=[1, 0], label=[1, 0])
    first, second = Table(path=tmp_path, categorical=["c"]).read().values()
    assert (second.x.tolist(), second.y[:2].tolist()) == (first.x.tolist(), ["True", "False"])
    assert Table(path=tmp_path, missing=[0]).read()["a"].x[:2, 1].tolist() == [1, 0]


@pytest.mark.parametrize("letter_case", [None, "keep"])
def test_new_rows_find_categories_that_are_numbers(tmp_path, letter_case):
    path = table(tmp_path, dose=["1.0", "1.1", "1.10"])
    domain = (kind := Table(path=path, categorical=["dose"], letter_case=letter_case)).read()["a"]
    assert kind.read_new(pd.DataFrame({"u": [0], "dose": [1.0]}), domain.columns).x.tolist() == [
        [0, 1, 0, 0]
    ]
