"""The `features` kind reads every supported format, and names the file that is faulty."""

import bz2
from itertools import permutations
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
    new = kind.read_new(kind.find().files[0].path, data.columns)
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
        ({"x": X.T, "y": Y}, "one row of features for each label"),
        ({"x": np.where(np.arange(30)[:, None] == 6, np.nan, X), "y": Y}, "row 7 is not finite"),
        ({"x": X, "y": np.ones((30, 3))}, "not one-hot in row 1"),
        ({"x": X, "y": Y + 0.5}, "not all whole numbers"),
        ({"x": X, "y": Y.astype(str)}, "one with text labels"),
        ({"pool": X, "y": Y}, "features_key must name one of the arrays in b.npz: pool, y"),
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
    np.savez(folder / "b", x=X, y=Y + 1)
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
    with pytest.raises(SettingError, match="convert it with cellstr"):
        Features(path=folder).read()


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


def test_columns_that_count_rows_or_give_the_label_are_pointed_out(folder):
    assert not Features(path=folder).read().cautions
    for name in "ab":
        np.savez(folder / name, x=np.c_[np.arange(30), X, Y], y=Y)
    counting, giving = Features(path=folder).read().cautions
    assert "column 1 counts the rows" in counting and "column 7 alone gives the label" in giving
