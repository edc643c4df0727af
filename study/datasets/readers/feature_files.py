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
    """Reads a .mat or .npz file. A key of None stands for any of the usual names.

    A file with features alone is a domain without labels.
    """
    from scipy.io import loadmat

    with _reading(path), path.open("rb") as file:
        is_mat = path.suffix.lower() == ".mat"
        arrays = loadmat(file) if is_mat else np.load(file, allow_pickle=False)
        x = _pick(path, arrays, "features_key", features_key)
        if not with_labels or len([name for name in arrays if not name.startswith("__")]) == 1:
            return _domain(path, x, np.full(x.shape[:1], ""))
        y = _pick(path, arrays, "labels_key", labels_key)
        # MATLAB pads the rows of a character matrix with spaces.
        return _domain(path, x, np.char.rstrip(y) if is_mat and y.dtype.kind == "U" else y)


def read_one(path: Path, features_key: str | None, ends: Sequence[int]) -> Domain:
    """The features of one file, whatever its labels are."""
    if path.suffix.lower() not in SUFFIXES:
        raise SettingError("path", f"should be a file ending in {', '.join(SUFFIXES)}.")
    if path.suffix.lower() in LIBSVM:
        return read_libsvm([path], ends)[path]
    return read_arrays(path, features_key, None, with_labels=False)


def read_libsvm(paths: list[Path], ends: Sequence[int] = ()) -> dict[Path, Domain]:
    """Reads the files together, since one alone may lack the first or the last feature.

    `ends` has the numbers of those two, where they are known from training.
    """
    from sklearn.datasets import load_svmlight_file

    loaded = {}
    for path in paths:
        with _reading(path):
            loaded[path] = load_svmlight_file(path, zero_based=True)
    first = 0 if any((x.indices == 0).any() for x, _ in loaded.values()) else 1
    last = max((x.shape[1] - 1 for x, _ in loaded.values()), default=0)
    if ends and (first < min(ends) or last > max(ends)):
        known, other = f"{min(ends)} to {max(ends)}", last if last > max(ends) else first
        raise SettingError("path", f"has a feature {other}, and the model's are {known}.")
    first, last = (min(ends), max(ends)) if ends else (first, last)
    check_size("path", (last + 1) * sum(len(y) for _, y in loaded.values()))
    for x, y in loaded.values():
        x.resize((len(y), last + 1))
    columns = dict.fromkeys((str(first), str(last)))
    return {
        path: replace(_domain(path, x[:, first:], y), columns=columns)
        for path, (x, y) in loaded.items()
    }


@contextmanager
def _reading(path: Path) -> Iterator[None]:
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


def _pick(path: Path, arrays: Mapping[str, Any], setting: str, key: str | None) -> Any:
    names = [name for name in arrays if not name.startswith("__")]
    matches = [
        name for name in names if (name == key if key else name.lower() in _USUAL_KEYS[setting])
    ]
    if len(matches) != 1:
        raise SettingError(
            setting, f"must name one of the arrays in {path.name}: {', '.join(names)}."
        )
    return arrays[matches[0]]


def _domain(path: Path, x: Any, y: Array) -> Domain:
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
