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
    "a title like a column, and a comment": "Outcome\n# by site, age, and so on\n" + CLEAN,
    "a padded title": "sep=;\nPatients;;;;\n" + GERMAN,
    "names in upper case": HEADER.upper() + "\n" + BODY,
    "quotes after spaces": CLEAN.replace(",yes", ', "yes"'),
    "spaces": CLEAN.replace(",", " , "),
    "a trailing delimiter": CLEAN.replace("\n", ",\n"),
    "words for missing": CLEAN.replace(",,", ",N/A,"),
    "a repeated header": CLEAN.replace("South,70", f"{HEADER}\nSouth,70"),
    "a row of totals": CLEAN + "Total,332,1811.25,,\n",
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
        (CLEAN.replace("Age", "Smoker"), "two columns named Smoker"),
        (CLEAN.replace("South,38", ",38"), "at t.csv:6. Give every row a domain"),
        (GERMAN.replace("99,5", "99.5"), "both 99.5 at t.csv:6 and 120,5 at t.csv:2"),
        ("site;x;outcome\na;1,234;0\nb;2,500;1\n", "1,234 at t.csv:2 can be read in two ways"),
        (CLEAN.replace("well", "0.5").replace("ill", "1"), "set positive_above"),
        (CLEAN.replace("North", "Süd").encode("cp1252"), "give its encoding"),
        (CLEAN.encode("utf-16"), "give its encoding"),
        (HEADER, "with no rows"),
        ("site,id,outcome\n" + "".join(f"{i % 2},p{i},{i % 3}\n" for i in range(30)), "column id"),
    ],
)
def test_what_is_unclear_is_named(tmp_path, text, message):
    with pytest.raises(SettingError, match=message):
        read(tmp_path, text)


def test_limits_refuse_before_parsing(tmp_path, monkeypatch):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(sheets.MAX_BYTES + 1)
    with pytest.raises(SettingError, match="the limit is 2,000,000,000"):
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
    kind = Table(path=tmp_path, target="south", unseen_classes=True)
    assert "label 'il'" in kind.cautions(files)[0]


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


def frame_of(rows=24):
    """Noise for two sites, with the rows sorted by class."""
    noise = np.random.default_rng(0).normal(size=(rows, 2)).round(4)
    labels = np.arange(rows) * 3 // rows
    return pd.DataFrame({"site": ["a", "b"] * (rows // 2), "u": noise[:, 0], "outcome": labels})


@pytest.mark.parametrize(
    ("change", "left_out"),
    [
        (lambda frame: frame.reset_index(), "index holds row numbers"),
        (
            lambda frame: frame.sample(frac=1, random_state=0).reset_index().sort_values("index"),
            "index",
        ),
        (
            lambda frame: frame.assign(outcome_name="c" + frame.outcome.astype(str)),
            "names the label",
        ),
    ],
)
def test_a_column_that_is_surely_not_data_is_left_out(tmp_path, change, left_out):
    changed = change(frame_of())
    files, clean = read(tmp_path, changed.to_csv()), read(tmp_path, frame_of().to_csv(index=False))
    assert [d.fingerprint for d in files.values()] == [d.fingerprint for d in clean.values()]
    assert left_out in files.cautions[0] and "row names" in files.cautions[1]
    assert not clean.cautions
    (extra,) = set(changed) - set(frame_of())
    assert extra in read(tmp_path, changed.to_csv(), keep=[extra])["a"].columns


def test_class_name_is_left_out_whatever_the_labels(tmp_path):
    frame = frame_of().rename(columns={"outcome": "label"}).assign(class_name=["p", "q", "r"] * 8)
    assert list(read(tmp_path, frame.to_csv(), label=None)["a"].columns) == ["u"]


@pytest.mark.parametrize("index", [True, False])
@pytest.mark.parametrize("labels", [None, ["cat", "dog"] * 3])
def test_an_array_saved_by_pandas_gains_no_row_and_no_feature(tmp_path, index, labels):
    x = np.arange(18).reshape(6, 3) / 8
    for name in "ab":
        frame = (
            pd.DataFrame(x).assign(label=labels) if labels else pd.DataFrame(np.c_[x, [0, 1] * 3])
        )
        frame.to_csv(tmp_path / f"{name}.csv", index=index)
    domain = Table(path=tmp_path).read()["a"]
    np.testing.assert_array_equal(domain.x, x)
    assert domain.y.tolist() == (labels or ["0", "1"] * 3)


def test_plus_and_minus_are_labels_and_na_is_a_domain(tmp_path):
    text = "site,u,outcome\nNA,1,+\nNA,-,-\nEU,NA,-\nEU,4,NA\n"
    files = read(tmp_path, text)
    assert {name: d.y.tolist() for name, d in files.items()} == {"EU": ["-", ""], "NA": ["+", "-"]}
    np.testing.assert_array_equal([d.x[:, 0] for d in files.values()], [[np.nan, 4], [1, np.nan]])
    assert "NA is read as a domain of 2 rows" in files.cautions[0]
    assert read(tmp_path, text.replace("+", "ill"))["NA"].y.tolist() == ["ill", ""]


@pytest.mark.parametrize("word", ["0x1F", "inf", "1d5"])
def test_what_only_a_program_takes_for_a_number_is_refused(tmp_path, word):
    with pytest.raises(SettingError, match=f"'{word}' in the column age at t.csv:3"):
        read(tmp_path, CLEAN.replace("45", word))


def test_a_header_can_be_declared(tmp_path):
    files = read(tmp_path, "7,8,9\na,1,0\nb,2,1\n", header=True, domain="7", label="9")
    assert [domain.x.tolist() for domain in files.values()] == [[[1]], [[2]]]


ARFF = """% Patients
@relation patients
@attribute Site {North,South}
@attribute Age integer [1,120]
@attribute 'Blood pressure' real
@attribute Smoker {no,yes}
@attribute Outcome {ill,well}
@data
""" + BODY.replace(",,", ",?,").replace("South,66,150,no,ill", "{0 South, 1 66, 2 150}")
FRAME = pd.read_csv(io.StringIO(CLEAN))
FORMATS = {
    **dict.fromkeys(("t.csv.gz", "t.csv.bz2", "t.csv.xz", "t.csv.zip"), FRAME.to_csv),
    "t.xlsx": lambda path: FRAME.to_excel(path, startrow=2, startcol=1, index=False),
    "t.arff": lambda path: path.write_text(ARFF),
    "spaces.txt": lambda path: FRAME.to_csv(path, sep=" ", na_rep="NA", index=False),
    "from_r.txt": lambda path: FRAME.set_axis(range(1, 7)).to_csv(path, index_label=False),
}


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_clean_result_and_can_be_predicted(tmp_path, name):
    FORMATS[name](path := tmp_path / name)
    assert_clean(files := Table(path=path, **NAMED).read())
    new = Table(path=tmp_path, **NAMED).read_new(path, files["North"].columns)
    np.testing.assert_array_equal(new.x, X)


def test_a_workbook_with_several_sheets_needs_one_named(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "t.xlsx") as book:
        FRAME[:2].to_excel(book, sheet_name="pilot")
        FRAME.to_excel(book, sheet_name="main")
    with pytest.raises(SettingError, match=r"sheet is needed.*pilot, main"):
        Table(path=path, **NAMED).read()
    assert_clean(Table(path=path, sheet="main", decimal=",", **NAMED).read())


@pytest.mark.parametrize("name", ["t.csv.gz", "t.csv.zip", "t.xlsx"])
def test_an_archive_is_measured_before_it_is_read(tmp_path, monkeypatch, name):
    frame = pd.concat([FRAME] * 100)
    (frame.to_excel if name == "t.xlsx" else frame.to_csv)(path := tmp_path / name, index=False)
    monkeypatch.setattr(sheets, "MAX_BYTES", path.stat().st_size + 1)
    with pytest.raises(SettingError, match="bytes of tables or more"):
        Table(path=path, **NAMED).read()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("t.csv.gz", "t.csv.gz, which cannot be read: Not a gzipped file"),
        ("t.xlsx", "Save it again as xlsx"),
        ("t.xls", "Save t.xls as .xlsx"),
        ("t.mat", "for kind: features"),
    ],
)
def test_a_file_that_is_no_table_is_named(tmp_path, name, message):
    (tmp_path / name).write_bytes(b"\0\1\2")
    with pytest.raises(SettingError, match=message):
        Table(path=tmp_path / name).read()


def test_dates_in_an_arff_file_are_left_out_and_integers_keep_their_fractions(tmp_path):
    (path := tmp_path / "t.arff").write_text(
        "@relation r\n@attribute 'seen on' DATE \"yyyy-MM-dd HH:mm\"\n@attribute n integer\n"
        "@attribute domain {a,b}\n@attribute class {p,q}\n"
        '@data\n"2020-01-02 10:00",1.5,a,p\n?,2,b,q'
    )
    files = Table(path=path).read()
    assert [domain.x.tolist() for domain in files.values()] == [[[1.5]], [[2]]]
    assert "seen_on holds dates, and is left out" in files.cautions[0]


def test_a_word_far_down_a_column_of_numbers_is_found(tmp_path):
    text = CLEAN + BODY * 100 + "South,oops,1,no,ill\n"
    with pytest.raises(SettingError, match=r"'oops' in the column age at t\.csv:608"):
        read(tmp_path, text)
    assert np.isnan(read(tmp_path, text, missing=["Oops"])["South"].x[-1, 0])


@pytest.mark.parametrize("later", ["ok", '5" scar'])
def test_a_quote_that_is_not_closed_loses_no_rows(tmp_path, later):
    notes = ["note", "ok", '"see chart', "ok", "ok", later, "ok"]
    text = "\n".join(f"{row},{note}" for row, note in zip(CLEAN.split("\n"), notes, strict=False))
    with pytest.raises(SettingError, match="a quote in line 3 is not closed"):
        read(tmp_path, text, ignore=["note"])
    assert_clean(read(tmp_path, text.replace("chart", 'the\nchart"'), ignore=["note"]))


def test_a_column_that_one_file_leaves_empty_is_no_padding(tmp_path):
    (tmp_path / "a.csv").write_text("1.5,2,0,\n2.5,3,1,\n")
    (tmp_path / "b.csv").write_text(",4,0,\n,5,1,\n")
    target = (kind := Table(path=tmp_path)).read()["b"]
    np.testing.assert_array_equal(target.x, [[np.nan, 4], [np.nan, 5]])
    assert target.y.tolist() == ["0", "1"]
    (new := tmp_path / "new.txt").write_text(",7")
    np.testing.assert_array_equal(kind.read_new(new, target.columns).x, [[np.nan, 7]])


def test_a_column_without_values_is_pointed_out(tmp_path):
    FRAME.assign(twice="=B2*2").to_excel(path := tmp_path / "t.xlsx", index=False)
    assert (
        "twice has no values. If it holds formulas" in Table(path=path, **NAMED).read().cautions[0]
    )


def test_an_arff_file_may_have_tabs_and_comments_and_its_faults_have_a_line(tmp_path):
    text = ARFF.replace("@attribute Smoker {no,yes}", "@ATTRIBUTE\tSmoker\t{no,yes} % asked")
    (path := tmp_path / "t.arff").write_text(text)
    assert_clean(Table(path=path, **NAMED).read())
    path.write_text(text.replace("45", "4x"))
    with pytest.raises(SettingError, match="line 10"):
        Table(path=path, **NAMED).read()
