"""The `features` kind reads every supported format, and names the file that is faulty."""

import bz2
from itertools import permutations
from pathlib import Path
from zipfile import ZipFile

import h5py
import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from scipy import sparse
from scipy.io import savemat
from sklearn.datasets import dump_svmlight_file
from sklearn.neighbors import KNeighborsClassifier

from study.core.data import UNKNOWN
from study.core.errors import SettingError
from study.datasets.readers import matrices
from study.datasets.tables.features import Features

X = np.random.default_rng(0).integers(1, 9, size=(30, 5)).astype(float)
Y = np.arange(30) % 3
WORDS = np.array(["a", "bb", "ç"])[Y]


def write_pair(folder, features, labels, x):
    (folder / features).parent.mkdir(exist_ok=True)
    np.save(folder / features, x)
    np.save(folder / labels, Y)


def write_hdf5(to, x):
    with h5py.File(f"{to}.h5", "w") as file:
        file["resnet/features"], file["resnet/labels"] = x, WORDS.astype(object)


def write_mat73(path, x, y):
    """Writes as MATLAB's `save -v7.3` does: HDF5 after a header, with the axes reversed."""

    def add(name, values, kind):
        file.create_dataset(name, data=values).attrs["MATLAB_class"] = np.bytes_(kind)
        return file[name].ref

    with h5py.File(path, "w", userblock_size=512) as file:
        if sparse.issparse(x):
            file["fts/data"], file["fts/ir"], file["fts/jc"] = x.data, x.indices, x.indptr
            file["fts"].attrs["MATLAB_sparse"] = x.shape[0]
        else:
            add("fts", x.T, "double")
        if y.dtype.kind == "U":
            codes = [np.array([[ord(letter)] for letter in word], np.uint16) for word in y]
            cells = [add(f"#refs#/{i}", word, "char") for i, word in enumerate(codes)]
            add("labels", np.array([cells], h5py.ref_dtype), "cell")
        else:
            add("labels", y[None].astype(float), "double")
    with open(path, "r+b") as file:  # noqa: PTH123
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


def write_compressed_libsvm(to, x):
    with bz2.open(f"{to}.svm.bz2", "wb") as file:
        dump_svmlight_file(x, Y, file)


def write_safetensors(to, x, dtype):
    tensors = {"features": torch.tensor(x.copy(), dtype=dtype), "labels": torch.tensor(Y)}
    save_file(tensors, f"{to}.safetensors")


WRITERS = {
    "mat 7.3": lambda to, x: write_mat73(f"{to}.mat", x, Y),
    "mat 7.3, sparse, cells": lambda to, x: write_mat73(f"{to}.mat", sparse.csc_array(x), WORDS),
    "mat, characters": lambda to, x: savemat(f"{to}.mat", {"x": x, "y": WORDS}),
    "mat, one-hot columns": lambda to, x: savemat(f"{to}.mat", {"x": x, "y": np.eye(3)[:, Y]}),
    "hdf5": write_hdf5,
    "safetensors": lambda to, x: write_safetensors(to, x, torch.float16),
    "safetensors, bfloat16": lambda to, x: write_safetensors(to, x, torch.bfloat16),
    "libsvm, compressed": write_compressed_libsvm,
    "npy": lambda to, x: write_pair(to.parent, f"{to.name}_features", f"{to.name}_labels", x),
    "npy, x and y": lambda to, x: write_pair(to.parent, f"{to.name}_x", f"{to.name}_y", x),
    "npy, X first": lambda to, x: write_pair(to.parent, f"X_{to.name}", f"y_{to.name}", x),
    "npy, folders": lambda to, x: write_pair(to, "features", "labels", np.asfortranarray(x)),
    "mat, labels from 1": lambda to, x: savemat(f"{to}.mat", {"fts": x, "labels": Y[:, None] + 1}),
    "mat, sparse": lambda to, x: savemat(f"{to}.mat", {"fea": sparse.csc_array(x), "gnd": Y}),
    "npz, text labels": lambda to, x: np.savez(to, X=x, Y=np.array(["a", "bb", "c"])[Y]),
    "libsvm from 0": lambda to, x: dump_svmlight_file(x, Y, f"{to}.svm"),
    "libsvm from 1": lambda to, x: dump_svmlight_file(x, Y, f"{to}.libsvm", zero_based=False),
}


def build(folder, **overrides):
    kind = Features(path=folder, **{"target": "b"} | overrides)
    return kind.build(kind.read(), 0)


@pytest.fixture
def folder(tmp_path):
    np.savez(tmp_path / "a", x=X, y=Y)
    np.savez(tmp_path / "b", x=X[::-1], y=Y)
    return tmp_path


def test_surf_features_give_the_published_nearest_neighbour_figures(public_data):
    path = public_data("office_caltech10_surf")
    kind = Features(path=path, row_norm="l1", scale="per_domain", target="webcam")
    domains = {
        name.split("_")[0]: domain for name, domain in kind.prepared(kind.read(), 0)[0].items()
    }
    accuracy = {
        (source_name, target_name): 100
        * KNeighborsClassifier(1).fit(source.x, source.y).score(target.x, target.y)
        for (source_name, source), (target_name, target) in permutations(domains.items(), 2)
    }
    assert accuracy["Caltech10", "amazon"] == pytest.approx(23.7, abs=0.05)
    assert accuracy["dslr", "webcam"] == pytest.approx(63.4, abs=0.05)
    assert np.mean(list(accuracy.values())) == pytest.approx(31.4, abs=0.05)


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_every_format_gives_the_same_data(folder, write):
    (other := folder / "other").mkdir()
    write(other / "a", X)
    write(other / "b", X[::-1])
    (other / "._a.mat").write_text("left by macOS")
    clean, data = build(folder), build(other)
    for split in ("train", "validation", "test"):
        np.testing.assert_array_equal(getattr(data, split).x, getattr(clean, split).x)
        np.testing.assert_array_equal(getattr(data, split).y, getattr(clean, split).y)
    kind = Features(path=other)
    new = kind.read_new(Path(kind.find().items[0].path), data.columns)
    np.testing.assert_array_equal(new.x, X)


def test_a_constant_column_and_a_class_that_no_source_has(folder):
    np.savez(folder / "b", x=np.c_[X[:, :4], np.ones(30)], y=np.array([1, 2, 7])[Y])
    data = build(folder)
    assert np.isfinite(data.train.x).all()
    assert data.outputs == 3
    assert data.test.y[:3].tolist() == [1, 2, 3]
    assert data.unseen == ["7"]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": X[:, :3], "y": Y}, "Every domain needs the same features"),
        ({"x": X[1:], "y": Y}, "one row of features for each label"),
        ({"x": np.where(np.arange(30)[:, None] == 6, np.nan, X), "y": Y}, "row 7 is not finite"),
        ({"x": X, "y": np.ones((30, 3))}, "not one-hot in row 1"),
        ({"x": X, "y": Y + 0.5}, "not all whole numbers"),
        ({"x": X, "y": WORDS}, "one with text labels"),
        ({"u": X, "v": X, "y": Y}, "features_key must name one of the arrays in b.npz: u, v, y"),
    ],
)
def test_a_faulty_file_is_named(folder, arrays, message):
    np.savez(folder / "b", **arrays)
    with pytest.raises(SettingError, match=message):
        build(folder)


def test_nothing_is_unpickled(folder):
    class Trap:
        def __reduce__(self):
            return (folder / "sprung").mkdir, ()

    np.savez(folder / "b", x=X, y=np.array([Trap()] * 30))
    with pytest.raises(SettingError, match=r"b\.npz, which cannot be read"):
        build(folder)
    assert not (folder / "sprung").exists()


def test_domains_that_count_from_0_and_from_1_are_refused(folder):
    np.savez(folder / "b", x=X + 1, y=Y + 1)
    kind = Features(path=folder, target="b")
    with pytest.raises(SettingError, match="a, whose labels count from 0, and b"):
        kind.cautions(kind.read())
    cautions = Features(path=folder, target="b", shifted_labels=True).cautions(kind.read())
    assert "b has no row with the label 0" in cautions[1]


def test_a_file_of_features_alone_is_a_target_without_labels(folder):
    np.savez(folder / "b", x=X)
    assert build(folder).test.y is None


def test_labels_of_every_form_keep_their_values(folder):
    one_hot = np.eye(3)[Y]
    one_hot[1] = 0
    np.savez(folder / "b", x=X, y=one_hot)
    assert build(folder).test.y[:3].tolist() == [0, UNKNOWN, 2]
    savemat(folder / "c.mat", {"x": X, "y": WORDS.astype(object)})
    write_mat73(folder / "d.mat", X, WORDS)
    files = Features(path=folder, files="[cd].mat").read()
    assert [domain.y.tolist() for domain in files.values()] == [WORDS.tolist()] * 2


@pytest.mark.parametrize(("column", "position"), [("last", 5), ("first", 0), (3, 2)])
def test_the_label_may_be_a_column(tmp_path, column, position):
    for name in "ab":
        np.save(tmp_path / name, np.insert(X, position, Y, axis=1))
    with pytest.raises(SettingError, match="label_column is needed"):
        Features(path=tmp_path).read()
    domain = (kind := Features(path=tmp_path, label_column=column)).read()["a"]
    assert (domain.x.tolist(), domain.y.tolist()) == (X.tolist(), Y.tolist())
    np.save(tmp_path / "new", X)
    for name in ("a.npy", "new.npy"):
        np.testing.assert_array_equal(kind.read_new(tmp_path / name, domain.columns).x, X)


def test_an_object_in_a_mat_file_does_not_hide_the_arrays(folder):
    opaque = np.array([14, 16, 6, 8, 17, 0], np.uint32).tobytes()
    for name, arrays in {"c.mat": {"x": X, "y": Y}, "d.mat": {"x": X}}.items():
        savemat(folder / name, arrays)
        (folder / name).write_bytes((folder / name).read_bytes() + opaque)
    assert (
        Features(path=folder, files={"a": "a.npz", "c": "c.mat"}).read()["c"].y.tolist()
        == Y.tolist()
    )
    assert "convert it with cellstr" in Features(path=folder).read().cautions[0]


def test_large_features_stay_on_disk(tmp_path, monkeypatch):
    for name in ("MAPPED_VALUES", "SPILLED_VALUES", "_BLOCK_VALUES"):
        monkeypatch.setattr(matrices, name, 40)
    for name, dtype in {"a": "f4", "b_train": "f4", "b_test": "f2"}.items():
        write_pair(tmp_path, f"{name}_features", f"{name}_labels", X.astype(dtype))
    files = Features(path=tmp_path).read()
    np.testing.assert_array_equal(files["b"].x, np.r_[X, X])
    assert files["a"].x.base.filename == tmp_path / "a_features.npy"
    assert isinstance(files["b"].x.base, np.memmap)
    np.save(tmp_path / "b_test_features", np.where(np.arange(30)[:, None] == 20, np.inf, X))
    with pytest.raises(SettingError, match="row 21 is not finite"):
        Features(path=tmp_path).read()


def test_sizes_are_checked_before_anything_is_inflated(tmp_path):
    header = {"descr": "<f4", "fortran_order": False, "shape": (10**6, 10**6)}
    with ZipFile(tmp_path / "a.npz", "w") as archive, archive.open("x.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, header)
    with h5py.File(tmp_path / "b.h5", "w") as file:
        file.create_dataset("x", (10**6, 10**6), "f4", compression="gzip")
    savemat(tmp_path / "c.mat", {"x": sparse.csc_array((10**8, 10**4))}, do_compression=True)
    for name in ("a.npz", "b.h5", "c.mat"):
        with pytest.raises(SettingError, match="makes 1,000,000,000,000 numbers"):
            Features(path=tmp_path).read_new(tmp_path / name, None)


@pytest.mark.parametrize(
    ("features", "labels"), [("X_{}", "Y_{}"), ("{}_features", "{}_labels"), ("fea_{}", "gnd_{}")]
)
@pytest.mark.parametrize("turn", [np.asarray, np.transpose], ids=["rows", "columns"])
def test_one_mat_file_may_hold_all_domains(tmp_path, features, labels, turn):
    # The labels of `tar` fit both of its axes, and `new` has none, so `src` shows how they lie.
    rows = {"src": X, "tar": X[:5], "new": X[5:12]}
    arrays = {features.format(name): turn(x) for name, x in rows.items()}
    arrays |= {labels.format(name): Y[: len(rows[name]), None] for name in ("src", "tar")}
    savemat(tmp_path / "all.mat", arrays | {"note": "made by hand"})
    files = Features(path=tmp_path / "all.mat").load()
    assert {name: d.x.tolist() for name, d in files.items()} == {
        n: x.tolist() for n, x in rows.items()
    }
    assert (files["tar"].y.tolist(), files["new"].labelled) == (Y[:5].tolist(), 0)
    assert bool(files.notes) == (turn is np.transpose)


def test_one_file_may_have_an_array_of_domains(tmp_path):
    np.savez(path := tmp_path / "all.npz", x=X, y=Y, site=np.repeat([7, 8], 15))
    with pytest.raises(SettingError, match=r"holds one domain.* under domain, or set target: none"):
        Features(path=path).load()
    files = Features(path=path, domain="site").load()
    assert (list(files), files["8"].x.tolist()) == (["7", "8"], X[15:].tolist())


@pytest.mark.parametrize(
    "others",
    [{"classes": ["a", "b", "c"]}, {"data": np.arange(30)}, {"mean": X[0], "names": WORDS}],
)
def test_other_arrays_beside_the_features_are_passed_over(folder, others):
    savemat(folder / "c.mat", {"fts": X, "labels": Y} | others)
    savemat(folder / "d.mat", {"fts": X} | others)
    files = Features(path=folder).read()
    assert (files["c"].y.tolist(), files["d"].labelled) == (Y.tolist(), 0)
    assert files["c"].x.tolist() == files["d"].x.tolist() == X.tolist()
    assert "d.mat is read without labels" in files.cautions[0]


@pytest.mark.parametrize("name", ["npy", "hdf5", "safetensors", "mat 7.3", "mat, labels from 1"])
def test_rows_of_any_shape_are_flattened(tmp_path, name):
    windows = np.arange(360.0).reshape(30, 3, 4)
    for domain in "ab":
        WRITERS[name](tmp_path / domain, windows)
    kind = Features(path=tmp_path)
    np.testing.assert_array_equal(kind.read()["b"].x, windows.reshape(30, 12))
    new = kind.read_new(Path(kind.find().items[0].path), None)
    np.testing.assert_array_equal(new.x, windows.reshape(30, 12))
    WRITERS[name](tmp_path / "b", windows.reshape(30, 4, 3))
    with pytest.raises(SettingError, match=r"with 4 × 3 features and .* with 3 × 4"):
        kind.read()


def test_zero_beside_plus_and_minus_one_is_no_label_in_svmlight_files(tmp_path):
    dump_svmlight_file(X, Y - 1, f"{tmp_path}/a.svm")
    dump_svmlight_file(X + 1, 0 * Y, f"{tmp_path}/b.svm")
    files = Features(path=tmp_path).load()
    assert (files["a"].y[:3].tolist(), files["b"].labelled) == (["-1", "", "1"], 0)
    assert "class_map: {0: 0}" in files.notes[0]
    assert Features(path=tmp_path, class_map={0: 0}).load()["a"].classes == {"-1", "0", "1"}


def test_a_regression_target_of_minus_ones_has_no_labels(tmp_path):
    np.savez(tmp_path / "a", x=X, y=Y - 1.0)
    np.savez(tmp_path / "b", x=X + 1, y=np.full(30, -1.0))
    files = (kind := Features(path=tmp_path, task="regression")).load()
    assert (kind.targets(files), files["a"].y[:3, 0].tolist()) == (["b"], [-1, 0, 1])


def test_ignored_columns_are_left_out_of_new_rows_too(tmp_path):
    wide = np.c_[Y, np.arange(30), X]
    for name in "ab":
        np.save(tmp_path / name, wide)
    domain = (kind := Features(path=tmp_path, label_column=1, ignore=[2], files="?.npy")).read()[
        "a"
    ]
    for new in (wide, wide[:, 1:], X):
        np.save(tmp_path / "new", new)
        assert kind.read_new(tmp_path / "new.npy", domain.columns).x.tolist() == X.tolist()
    assert domain.x.tolist() == X.tolist()


def test_new_rows_must_lie_as_those_of_training(tmp_path):
    for name in "ab":
        np.savez(tmp_path / name, x=X.T.reshape(1, 5, 30)[[0, 0]], y=Y)
    domain = (kind := Features(path=tmp_path, files="?.npz")).read()["a"]
    np.savez(new := tmp_path / "new.npz", x=X[:2].T.reshape(1, 5, 2)[[0, 0]])
    assert kind.read_new(new, domain.columns).x.tolist() == np.c_[X, X][:2].tolist()
    np.savez(new, x=np.zeros((3, 5, 2)))
    with pytest.raises(SettingError, match=r"shape \(5, 2\), and the model's are \(2, 5\)"):
        kind.read_new(new, domain.columns)


def test_one_file_may_hold_splits_and_loses_no_domain(tmp_path):
    arrays = {
        f"{role}_{name}": own
        for name in ("a", "b_test", "b_train")
        for role, own in zip("XY", (X, Y), strict=True)
    }
    savemat(path := tmp_path / "all.mat", arrays)
    assert Features(path=path).read()["b"].splits.tolist() == ["train"] * 30 + ["test"] * 30
    assert len(Features(path=path, splits=["test"]).read()["b"].y) == 30
    savemat(path, arrays | {"c": X, "c_labels": Y})
    with pytest.raises(SettingError, match="labels of c, and no features"):
        Features(path=path).read()


def test_groups_are_matched_between_files_however_they_are_stored(tmp_path):
    np.savez(tmp_path / "a", x=np.c_[Y, X].astype(int), y=Y, who=WORDS)
    np.savez(tmp_path / "b", x=np.c_[Y, X + 0.5], y=np.r_[np.nan, Y[1:]], who=np.char.upper(WORDS))
    for group in ("who", 1):
        first, second = Features(path=tmp_path, group=group).read().values()
        assert first.groups.tolist() == second.groups.tolist()
    assert second.y[:2].tolist() == ["", "1"]
