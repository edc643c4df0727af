"""The `features` kind reads every supported format, and names the file that is faulty."""

from itertools import permutations

import numpy as np
import pytest
from scipy import sparse
from scipy.io import savemat
from sklearn.datasets import dump_svmlight_file
from sklearn.neighbors import KNeighborsClassifier

from study.core.errors import SettingError
from study.datasets.tables.features import Features

X = np.random.default_rng(0).integers(1, 9, size=(30, 5)).astype(float)
Y = np.arange(30) % 3
WRITERS = {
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


def test_a_constant_column_and_a_class_that_no_source_has(folder):
    np.savez(folder / "b", x=np.c_[X[:, :4], np.ones(30)], y=np.array([1, 2, 7])[Y])
    data = build(folder)
    assert np.isfinite(data.train.x).all()
    assert data.outputs == 3
    assert data.test.y[:3].tolist() == [1, 2, -1]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": X[:, :3], "y": Y}, "Every domain needs the same features"),
        ({"x": X.T, "y": Y}, "one row of features for each label"),
        ({"x": np.where(np.arange(30)[:, None] == 6, np.nan, X), "y": Y}, "row 7 is not finite"),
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
    assert not Features(path=folder, target="b", shifted_labels=True).cautions(kind.read())


def test_a_file_of_features_alone_is_a_target_without_labels(folder):
    np.savez(folder / "b", x=X)
    assert build(folder).test.y is None
