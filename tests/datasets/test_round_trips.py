"""Random tables and arrays, written in every format, are read back with the same values."""

import tempfile
from pathlib import Path

import arff
import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from safetensors.numpy import save_file
from scipy.io import savemat
from sklearn.datasets import dump_svmlight_file

from study.datasets.tables.features import Features
from study.datasets.tables.table import Table

SEEDED = settings(
    max_examples=15,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=HealthCheck,
)
NUMBERS = st.floats(-(2.0**40), 2.0**40, width=32, allow_subnormal=False)
WORDS = st.sampled_from(
    [
        "A",
        "a",
        "Aa",
        "Süd",
        "süd",
        "x, y",
        'say "so"',
        "a;b",
        "it's",
        "猫",
        "007",
        "7",
        "v1.10",
        "+",
    ]
)


def _arff(frame, path):
    types = [(name, "NUMERIC" if frame[name].dtype.kind == "f" else "STRING") for name in frame]
    rows = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
    path.write_text(arff.dumps({"relation": "r", "attributes": types, "data": rows}), "utf-8")


def _with_title(frame, path):
    path.write_text("My table\r\n\r\n" + frame.to_csv(index=False) + "\r\n", "utf-8-sig")


TABLES = {
    "t.csv": lambda frame, path: frame.to_csv(path, index=False),
    "row numbers.csv.gz": lambda frame, path: frame.to_csv(path, na_rep="NA"),
    "t.tsv": lambda frame, path: frame.to_csv(path, sep="\t", index=False, quoting=1),
    "German.csv.zip": lambda frame, path: frame.to_csv(path, sep=";", decimal=",", index=False),
    "title.csv": _with_title,
    "t.parquet": lambda frame, path: frame.to_parquet(path),
    "t.xlsx": lambda frame, path: frame.to_excel(path, index=False, startrow=1),
    "t.arff": _arff,
}


@st.composite
def frames(draw):
    rows = draw(st.integers(4, 12))

    def column(values):
        return draw(st.lists(values, min_size=rows, max_size=rows))

    domains = draw(
        st.lists(st.sampled_from(["1.1", "1.10", "010", "EU", "NA"]), min_size=2, unique=True)
    )
    numbers = {f"n {i}": column(NUMBERS | st.just(np.nan)) for i in range(draw(st.integers(1, 3)))}
    # The first value shows the decimal mark, which 1,234 alone would leave in doubt.
    numbers["n 0"][0] = 0.25
    words = {"Kind": column(WORDS), "domain": np.resize(domains, rows), "label": column(WORDS)}
    return pd.DataFrame(numbers, dtype=float).assign(**words)


@pytest.mark.parametrize("name", TABLES)
@SEEDED
@given(frames())
def test_a_table_is_read_as_it_was_written(name, frame):
    with tempfile.TemporaryDirectory() as folder:
        TABLES[name](frame, path := Path(folder, name))
        kind = Table(path=path, letter_case="keep", categorical=["kind"])
        files = kind.read()
        new = kind.read_new(path, next(iter(files.values())).columns)
    assert set(files) == set(frame.domain)
    one_hot = frame.Kind.to_numpy()[:, None] == np.array(sorted(set(frame.Kind)), object)
    expected = np.c_[frame.filter(like="n "), one_hot].astype(np.float32)
    np.testing.assert_array_equal(new.x, expected)
    for domain, rows in files.items():
        np.testing.assert_array_equal(rows.x, expected[frame.domain == domain])
        assert rows.y.tolist() == frame.label[frame.domain == domain].tolist()


def _hdf5(to, x, y):
    with h5py.File(f"{to}.h5", "w") as file:
        file["x"], file["y"] = x, y


ARRAYS = {
    "mat": lambda to, x, y: savemat(f"{to}.mat", {"x": x, "y": y}),
    "npz": lambda to, x, y: np.savez(to, x=x, y=y),
    "npy": lambda to, x, y: [np.save(f"{to}_x", x), np.save(f"{to}_y", y)],
    "hdf5": _hdf5,
    "safetensors": lambda to, x, y: save_file({"x": x, "y": y}, f"{to}.safetensors"),
    "libsvm": lambda to, x, y: dump_svmlight_file(
        x.reshape(len(x), -1).astype(float), y, f"{to}.svm"
    ),
}


@pytest.mark.parametrize("name", ARRAYS)
@SEEDED
@given(st.data(), st.lists(st.integers(2, 5), min_size=2, max_size=3))
def test_arrays_are_read_as_they_were_written(name, data, shape):
    # A libsvm file cannot show a first or last feature that is always zero.
    x = data.draw(arrays(np.float32, (2, *shape), elements=NUMBERS.filter(bool)))
    y = data.draw(arrays(np.int64, (2, shape[0]), elements=st.integers(-5, 1000)))
    with tempfile.TemporaryDirectory() as folder:
        for i in range(2):
            ARRAYS[name](Path(folder, "ab"[i]), x[i], y[i])
        files = Features(path=folder).read()
    np.testing.assert_array_equal([d.x for d in files.values()], x.reshape(2, shape[0], -1))
    np.testing.assert_array_equal([d.y for d in files.values()], y)
