"""Files' names are read as domains and splits, and no file is left out in silence."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

from record_support import planned
from study.core.errors import InputError, SettingError
from study.datasets.audit.labels import label_cautions
from study.datasets.tables.features import Features
from study.datasets.tables.table import Table

OFFICE = ("amazon", "dslr", "webcam")


def write(folder, names):
    """Writes four rows to each file. Their one feature is the file's position in `names`."""
    for i, name in enumerate(names):
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".npz"):
            np.savez(path, x=np.full((4, 1), i), y=[0, 1, 0, 1])
        else:
            path.write_text(f"{i},0\n{i},1\n" * 2)
    return folder


def positions(files):
    return {name: domain.x[::4, 0].tolist() for name, domain in files.items()}


@pytest.mark.parametrize(
    "layout",
    ["{}_{}", "{1}-{0}", "{}/{}", "{1}/{0}", "{0}/{0}_{1}", "{}/{}/f", "{}/{}-00000-of-00001"],
)
@pytest.mark.parametrize(("kind", "ending"), [(Table, ".csv"), (Features, ".npz")])
def test_splits_are_read_as_splits(tmp_path, layout, kind, ending):
    names = [layout.format(*pair) + ending for pair in product("ab", ("train", "test"))]
    files = kind(path=write(tmp_path, names)).read()
    assert positions(files) == {"a": [0, 1], "b": [2, 3]}
    assert files["b"].splits.tolist() == ["train"] * 4 + ["test"] * 4
    assert not files.cautions and not files.left_out
    files = kind(path=tmp_path, splits=["test"]).read()
    assert positions(files) == {"a": [1], "b": [3]}
    assert [group.names for group in files.left_out] == [[names[0]], [names[2]]]
    assert len(kind(path=tmp_path, splits="none").read()) == 4


def test_a_split_column_chooses_rows_and_is_no_feature(tmp_path):
    rows = [
        f"{d},{split},{i},{i % 2}" for i, (d, split) in enumerate(product("ab", ("Train", "val")))
    ]
    (path := tmp_path / "t.csv").write_text("\n".join(["domain,split,u,label", *rows]))
    for splits in (None, "none"):
        assert Table(path=path, splits=splits).read()["b"].x.tolist() == [[2], [3]]
    domain = Table(path=path, splits=["val"]).read()["b"]
    assert (domain.x.tolist(), domain.splits.tolist()) == ([[3]], ["validation"])
    assert list(Table(path=path, domain="split").read()) == ["Train", "val"]


def test_files_of_splits_may_have_a_domain_column(tmp_path):
    (tmp_path / "train.csv").write_text("domain,u,label\na,1,0\nb,2,1\n")
    (tmp_path / "test.csv").write_text("domain,u,label\na,3,0\nb,4,1\n")
    files = Table(path=tmp_path, splits=["train"]).read()
    assert positions(files) == {"a": [1], "b": [2]}


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["a_train_vgg", "a_test_vgg", "b_train_vgg"], {"a_vgg": [0, 1], "b_vgg": [2]}),
        (["a-00000-of-00002", "a-00001-of-00002", "b-00000-of-00001"], {"a": [0, 1], "b": [2]}),
    ],
)
def test_splits_inside_a_name_and_shards_are_joined(tmp_path, names, expected):
    assert positions(Table(path=write(tmp_path, [f"{n}.csv" for n in names])).read()) == expected


def test_a_column_of_splits_is_known_by_its_name_or_by_its_words(tmp_path):
    (path := tmp_path / "t.csv").write_text("domain,set,u,label\na,train,1,0\nb,test,2,-1\n")
    files = Table(path=path).read()
    assert (positions(files), files["b"].splits.tolist()) == ({"a": [1], "b": [2]}, ["test"])
    assert "test of b has the label -1" in label_cautions(files)[-1]
    path.write_text("domain,split,u,label\na,0,1,0\nb,1,2,1\n")
    assert "split is taken for the splits" in Table(path=path).read().cautions[0]
    assert positions(Table(path=path, splits=[0, 1]).read()) == {"a": [1], "b": [2]}


def test_a_lone_matrix_beside_the_domains_is_pointed_out(tmp_path):
    np.save(write(tmp_path, ["a.npz", "b.npz"]) / "pca", np.ones((4, 1)))
    assert "pca.npy is read as a domain" in Features(path=tmp_path).read().cautions[0]


def test_a_test_split_may_lack_labels(tmp_path):
    write(tmp_path, ["a.npz", "b_train.npz"])
    np.savez(tmp_path / "b_test", x=np.ones((2, 1)))
    kind = Features(path=tmp_path, target="b")
    data = kind.build(kind.load(), 0)
    assert data.test.y[:4].tolist() == [0, 1, 0, 1] and data.target_rows[4] == "b_test.npz:1"


@pytest.mark.parametrize(
    "names",
    [["source_train", "target_test"], ["test", "train"], ["men_old", "men_young", "women_old"]],
)
def test_names_that_join_no_files_stay_as_they_are(tmp_path, names):
    assert list(Table(path=write(tmp_path, [f"{name}.csv" for name in names])).read()) == names


def test_features_of_fine_tuned_networks_need_a_source(tmp_path):
    write(tmp_path / "data", [f"{a}_{b}.csv" for a, b in product(OFFICE, OFFICE)])
    study = "seeds: 1\ndata: {kind: table, path: data}\nmethods: {M: {kind: erm}}"
    with pytest.raises(InputError, match=r'files: "amazon_\*.csv" and sources: \[amazon\]'):
        planned(tmp_path, study)
    plan = planned(tmp_path, study.replace("data}", 'data, files: "dslr_*.csv", sources: [dslr]}'))
    assert [run.configuration.data.settings.target for run in plan.runs] == ["amazon", "webcam"]
    kind = Table(path=tmp_path / "data", files="dslr_*.csv", target="dslr")
    assert positions(files := kind.read()) == {"amazon": [3], "dslr": [4], "webcam": [5]}
    assert "fine-tuned on dslr" in kind.cautions(files)[0]
    assert len(Table(path=tmp_path / "data", files="*").read()) == 9


def test_files_may_map_domains_to_files(tmp_path):
    write(tmp_path / "data", ["1.csv", "2.csv", "more/3.csv", "more/4.csv"])
    study = "seeds: 1\nmethods: {M: {kind: erm}}\ndata: {kind: table, path: data, files: %s}"
    plan = planned(tmp_path, study % '{a: 2.csv, b: [1.csv, "more/*.csv"]}')
    assert positions(plan.runs[0].configuration.data.settings.read()) == {"a": [1], "b": [0, 2, 3]}


@pytest.mark.parametrize(
    ("names", "settings", "message"),
    [
        (["a.csv", "a_test.csv", "b.csv"], {}, "both a.csv and a_test.csv. Set splits: none"),
        (["a_train.csv", "a_test.csv"], {}, "are two domains, set splits: none"),
        (["a/1.csv", "a/2.csv", "b/1.csv"], {}, "list each domain's files"),
        (["a.txt", "b.txt"], {}, "set format"),
        (["a.npz", "b.npz"], {}, "a.npz is for kind: features"),
        (["a.csv", "b.csv"], {"splits": ["train"]}, "the data has no splits"),
        (["a_train.csv", "a_test.csv", "b.csv"], {"splits": ["train", "tset"]}, "names tset"),
        (["a.csv", "b.csv"], {"files": "c*"}, "matches no file"),
        (["a.csv", "b.csv"], {"files": {"a": "a.csv", "b": "*"}}, "names a.csv twice"),
        (["a.csv", "b.csv", "c.pkl"], {"files": {d: f"{d}*" for d in "abc"}}, "gives c nothing"),
    ],
)
def test_unclear_names_stop_with_the_key_that_settles_them(tmp_path, names, settings, message):
    with pytest.raises(SettingError, match=message):
        Table(path=write(tmp_path, names), **settings).load()


def test_format_reads_files_whose_ending_says_nothing(tmp_path):
    for name in ("books.txt", "dvd", "README.txt"):
        (tmp_path / name).write_text("-1 1:0.5\n+1 2:2\n")
    files = (kind := Features(path=tmp_path, format="libsvm")).read()
    assert {name: d.y.tolist() for name, d in files.items()} == {"books": [-1, 1], "dvd": [-1, 1]}
    assert kind.read_new(tmp_path / "dvd", files["dvd"].columns).x.tolist() == [[0.5, 0], [0, 2]]


@pytest.mark.parametrize(
    ("name", "warning"),
    [
        ("c.pkl", "c.pkl is a pickle"),
        ("c.csv", "for kind: table"),
        ("c/train.npz", "under files"),
        ("c_labels.npy", "Name a pair"),
        ("README.md", None),
    ],
)
def test_a_file_that_is_not_read_is_reported(tmp_path, name, warning):
    files = Features(path=write(tmp_path, ["a.npz", "b.npz", name])).read()
    assert (list(files), [group.names for group in files.left_out]) == (["a", "b"], [[name]])
    assert [warning in caution for caution in files.cautions] == [True] * bool(warning)


@pytest.mark.parametrize("name", ["c.csv", "c.csv.gz", "c.tsv.bz2", "c.xlsx"])
def test_a_typo_stops_the_study_in_every_format(tmp_path, name):
    frame = pd.DataFrame([["1", 0], ["2", 1], ["3x", 0], ["4", 1]])
    path = write(tmp_path, ["a.csv", "b.csv"]) / name
    (frame.to_excel if "xlsx" in name else frame.to_csv)(path, index=False, header=False)
    with pytest.raises(SettingError, match=f"'3x' in the column 1 at {name}:3"):
        Table(path=tmp_path, header=False).load()


def test_a_stray_file_that_cannot_be_read_names_the_key_that_leaves_it_out(tmp_path):
    np.save(write(tmp_path, ["a.npz", "b.npz"]) / "mean", np.ones((4, 2)))
    with pytest.raises(SettingError, match=r"If mean\.npy is not a domain, name the files"):
        Features(path=tmp_path).load()
    assert list(Features(path=tmp_path, files="*.npz").load()) == ["a", "b"]
