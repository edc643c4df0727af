"""Reads .mat, .npz and libsvm files. Nothing is ever unpickled."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from study.core.data import Array
from study.core.errors import SettingError
from study.datasets.domain import Domain, check_size

LIBSVM = (".libsvm", ".svm", ".svmlight")
SUFFIXES = (".mat", ".npz", *LIBSVM)
_USUAL_KEYS = {
    "features_key": (
        "fts",
        "features",
        "feas",
        "fea",
        "feature",
        "feats",
        "x",
        "data",
        "embeddings",
    ),
    "labels_key": ("labels", "label", "gnd", "y", "target", "targets", "classes"),
}


def read_arrays(
    path: Path, features_key: str | None, labels_key: str | None, with_labels: bool = True
) -> Domain:
    """Read one domain from a .mat or .npz file.

    If a key is None, the array is looked for under its usual names. A file with only one array is a
    domain without labels.
    """
    from scipy.io import loadmat

    with _reporting_read_errors(path), path.open("rb") as file:
        is_mat = path.suffix.lower() == ".mat"
        arrays = loadmat(file) if is_mat else np.load(file, allow_pickle=False)
        x = _find_array(path, arrays, "features_key", features_key)
        if not with_labels or len([name for name in arrays if not name.startswith("__")]) == 1:
            return _checked_domain(path, x, np.full(x.shape[:1], ""))
        y = _find_array(path, arrays, "labels_key", labels_key)
        # MATLAB pads the rows of a character matrix with spaces.
        return _checked_domain(path, x, np.char.rstrip(y) if is_mat and y.dtype.kind == "U" else y)


def read_one(path: Path, features_key: str | None, feature_range: Sequence[int]) -> Domain:
    """Read the features of one file for prediction. Its labels are not needed.

    For a libsvm file, `feature_range` is as in `read_libsvm`.
    """
    if path.suffix.lower() not in SUFFIXES:
        raise SettingError("path", f"should be a file ending in {', '.join(SUFFIXES)}.")
    if path.suffix.lower() in LIBSVM:
        return read_libsvm([path], feature_range)[path]
    return read_arrays(path, features_key, None, with_labels=False)


def read_libsvm(paths: list[Path], feature_range: Sequence[int] = ()) -> dict[Path, Domain]:
    """Read libsvm files together, because one file may lack the first or the last feature.

    `feature_range` holds the indices of those two features, if they are known from training.
    """
    from sklearn.datasets import load_svmlight_file

    loaded = {}
    for path in paths:
        with _reporting_read_errors(path):
            loaded[path] = load_svmlight_file(path, zero_based=True)
    first = 0 if any((x.indices == 0).any() for x, _ in loaded.values()) else 1
    last = max((x.shape[1] - 1 for x, _ in loaded.values()), default=0)
    if feature_range and (first < min(feature_range) or last > max(feature_range)):
        known = f"{min(feature_range)} to {max(feature_range)}"
        other = last if last > max(feature_range) else first
        raise SettingError("path", f"has a feature {other}, and the model's are {known}.")
    first, last = (min(feature_range), max(feature_range)) if feature_range else (first, last)
    check_size("path", (last + 1) * sum(len(y) for _, y in loaded.values()))
    for x, y in loaded.values():
        x.resize((len(y), last + 1))
    columns = dict.fromkeys((str(first), str(last)))
    return {
        path: replace(_checked_domain(path, x[:, first:], y), columns=columns)
        for path, (x, y) in loaded.items()
    }


@contextmanager
def _reporting_read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except SettingError:
        raise
    except Exception as error:  # A damaged file can raise nearly anything inside a parser.
        raise SettingError(
            "path",
            f"holds {path.name}, which cannot be read: {error}. Save it again as plain arrays of "
            "numbers or text (from MATLAB, with -v7).",
        ) from error


def _find_array(path: Path, arrays: Mapping[str, Any], setting: str, key: str | None) -> Any:
    names = [name for name in arrays if not name.startswith("__")]
    matches = [
        name for name in names if (name == key if key else name.lower() in _USUAL_KEYS[setting])
    ]
    if len(matches) != 1:
        raise SettingError(
            setting, f"must name one of the arrays in {path.name}: {', '.join(names)}."
        )
    return arrays[matches[0]]


def _checked_domain(path: Path, x: Any, y: Array) -> Domain:
    def refuse(problem: str) -> SettingError:
        return SettingError("path", f"holds {path.name}, {problem}")

    if x.ndim != 2 or 0 in x.shape or x.dtype.kind not in "biuf":
        raise refuse(f"whose features are {x.dtype} {x.shape}. Save a matrix of numbers.")
    check_size("path", x.shape[0] * x.shape[1])
    if y.size != x.shape[0] or y.size not in y.shape:
        raise refuse(
            f"with features of shape {x.shape} and labels of shape {y.shape}. "
            "Save one row of features for each label."
        )
    with np.errstate(over="ignore"):
        x = np.ascontiguousarray(x.toarray() if sparse.issparse(x) else x, dtype=np.float32)
    if not (finite := np.isfinite(x).all(axis=1)).all():
        raise refuse(f"whose row {finite.argmin() + 1} is not finite. Fill it in or remove it.")
    y = y.ravel()
    if y.dtype.kind in "US":
        return Domain(x, np.array(y.astype(str).tolist()))
    if y.dtype.kind not in "biuf" or not (np.isfinite(y) & (y == np.round(y))).all():
        raise refuse("whose labels are not all whole numbers or all text. Give each row a class.")
    return Domain(x, y.astype(np.int64))
