"""The `table` kind reads untidy files correctly, and says where a file is ambiguous."""

import io

import numpy as np
import pandas as pd
import pytest

from study.core.errors import SettingError
from study.datasets.readers import sheets
from study.datasets.tables.table import Table

CLEAN = """\
Site,Age,Blood pressure,Smoker,Outcome
North,61,120.5,yes,ill
North,45,,no,well
North,52,1300.25,no,well
South,70,141,yes,ill
South,38,99.5,,well
South,66,150,no,ill
"""
X = [[61, 120.5, 0, 1], [45, np.nan, 1, 0], [52, 1300.25, 1, 0]]
X += [[70, 141, 0, 1], [38, 99.5, 0, 0], [66, 150, 1, 0]]
NAMED = {"domain": "site", "label": "outcome"}
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
HEADER, BODY = CLEAN.split("\n", 1)
SAVED = {
    "clean": CLEAN,
    "semicolons and decimal commas": GERMAN,
    "points between thousands": GERMAN.replace("1300", "1.300"),
    "commas between thousands": CLEAN.replace("1300.25", '"1,300.25"'),
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "empty rows": "\n" + CLEAN.replace("\nSouth", "\n,,,,\n\nSouth") + ",,,,\n",
    "a title": "Patients, 2026\n\n" + CLEAN,
    "a padded title": "sep=;\nPatients;;;;\n" + GERMAN,
    "upper case": CLEAN.upper(),
    "mixed case": CLEAN.replace("yes,ill", "Yes,ILL", 1).replace("South,66", "SOUTH,66"),
    "a full stop after a word": CLEAN.replace("yes,ill", "yes.,ill.", 1),
    "spaces": CLEAN.replace(",", " , "),
    "a trailing delimiter": CLEAN.replace("\n", ",\n"),
    "words for missing": CLEAN.replace(",,", ",N/A,"),
    "a repeated header": CLEAN.replace("South,70", f"{HEADER}\nSouth,70"),
    "a row of totals": CLEAN + "Total,332,1811.25,,\n",
    "wide letters": CLEAN.replace("North", "Ｎｏｒｔｈ", 1),
    "row numbers": pd.read_csv(io.StringIO(CLEAN)).to_csv(),
}


def read(folder, text, **overrides):
    (folder / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return Table(path=folder / "t.csv", **NAMED | overrides).read()


def assert_clean(domains):
    assert [name.lower() for name in domains] == ["north", "south"]
    np.testing.assert_array_equal(np.concatenate([domain.x for domain in domains.values()]), X)
    labels = np.concatenate([domain.y for domain in domains.values()]).tolist()
    assert labels == ["ill", "well", "well", "ill", "well", "ill"]


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_a_file_as_people_save_it_gives_the_clean_result(tmp_path, text):
    assert_clean(read(tmp_path, text))


@pytest.mark.parametrize("text", [BODY, "Patients\n" + BODY, CLEAN])
def test_columns_go_by_number_with_or_without_a_header(tmp_path, text):
    assert_clean(read(tmp_path, text, domain=1, label=5))


def test_parquet_and_a_folder_give_the_same(tmp_path):
    frame = pd.read_csv(io.StringIO(CLEAN))
    frame.to_parquet(tmp_path / "t.parquet")
    assert_clean(Table(path=tmp_path / "t.parquet", **NAMED).read())
    (folder := tmp_path / "sites").mkdir()
    frame.iloc[:3, 1:].to_csv(folder / "north.csv", index=False)
    frame.iloc[3:, :0:-1].to_csv(folder / "south.tsv", index=False, sep="\t")
    assert_clean(Table(path=folder, label="outcome").read())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("45", "4 5?"), "'4 5\\?' in the column age at t.csv:3"),
        (CLEAN.replace("141,", "141,x,"), "t.csv:5 with 6 cells, where most rows have 5"),
        (CLEAN + "Total: 6\n", "t.csv:8 with 1 cells"),
        (CLEAN.replace("Age", "Smoker"), "two columns named smoker"),
        (CLEAN.replace("South,38", ",38"), "at t.csv:6. Give every row a domain"),
        (GERMAN.replace("99,5", "99.5"), "both 99.5 at t.csv:6 and 120,5 at t.csv:2"),
        ("site;x;outcome\na;1,234;0\nb;2,500;1\n", "1,234 at t.csv:2 can be read in two ways"),
        (CLEAN.replace("well", "0.5").replace("ill", "1"), "set positive_above"),
        (CLEAN.replace("North", "Süd").encode("cp1252"), "give its encoding"),
        (CLEAN.encode("utf-16"), "give its encoding"),
        (HEADER, "holds no table"),
        ("site,id,outcome\n" + "".join(f"{i % 2},p{i},{i % 3}\n" for i in range(30)), "column id"),
    ],
)
def test_what_is_unclear_is_named(tmp_path, text, message):
    with pytest.raises(SettingError, match=message):
        read(tmp_path, text)


def test_limits_refuse_before_parsing(tmp_path, monkeypatch):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(sheets.MAX_BYTES + 1)
    with pytest.raises(SettingError, match="the limit is 200,000,000"):
        Table(path=tmp_path / "huge.csv").read()
    monkeypatch.setattr(sheets, "MAX_CELLS", 20)
    with pytest.raises(SettingError, match="the limit is 20"):
        read(tmp_path, CLEAN)


def test_a_domain_without_labels_is_the_target(tmp_path):
    files = read(tmp_path, CLEAN + "East,50,100,no,\nEast,51,,yes,\nEast,52,100,no,\n")
    assert Table(path=tmp_path).targets(files) == ["East"]
    data = Table(path=tmp_path, target="east").build(files, 0)
    assert (data.test.y, data.target_rows) == (None, ["t.csv:8", "t.csv:9", "t.csv:10"])
    assert np.isfinite(data.train.x).all()


def test_a_label_that_one_row_has_is_pointed_out(tmp_path):
    files = read(tmp_path, CLEAN.replace("yes,ill", "yes,il", 1))
    assert "label 'il'" in Table(path=tmp_path, target="south").cautions(files)[0]


def test_no_label_moves_the_inputs(tmp_path):
    kind = Table(path=tmp_path, target="south")
    swapped = CLEAN.replace("70,141,yes,ill", "70,141,yes,well").replace(
        "38,99.5,,well", "38,99.5,,ill"
    )
    first, second = (kind.build(read(tmp_path, text), 0) for text in (CLEAN, swapped))
    np.testing.assert_array_equal(first.train.x, second.train.x)


def test_the_heart_files_as_they_are(public_data):
    kind = Table(path=public_data("heart_disease"), positive_above=0, target="va")
    files = kind.read()
    assert [len(domain.y) for domain in files.values()] == [303, 294, 123, 200]
    assert [(domain.y == "1").sum() for domain in files.values()] == [139, 106, 115, 149]
    data = kind.build(files, 0)
    assert (len(data.train.x) + len(data.validation.x), data.shape.features) == (920, 13)
    assert np.isfinite(data.train.x).all()
