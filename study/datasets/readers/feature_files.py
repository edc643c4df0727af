"""Reads the features and labels of one file of arrays, or of libsvm files."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from study.core.data import Array
from study.core.errors import SettingError
from study.datasets.domain import Domain, check_size
from study.datasets.readers import formats
from study.datasets.readers.archives import inflated_size, open_inflated, reporting_damage
from study.datasets.readers.array_files import Arrays, StoredArray, open_arrays
from study.datasets.readers.matrices import blocks_of, float32_rows

MAX_LIBSVM_BYTES = 8_000_000_000
"""The most text that a compressed libsvm file may hold."""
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
_REMEDY = "Save it again as plain arrays of numbers or text, or set format."


@dataclass(frozen=True)
class ArrayLayout:
    """Where the features and labels lie in a file. The attributes are settings of `features`."""

    format: str | None = None
    features_key: str | None = None
    labels_key: str | None = None
    label_column: int | Literal["first", "last"] | None = None
    task: str = "classification"
    latents: str | None = None


@dataclass(frozen=True)
class FeatureFile:
    """The checked content of one file.

    Attributes:
        x: The features, (rows, features), in float32.
        y: The labels, (rows,), as whole numbers or text, or for regression (rows, tasks).
        known: A mask that is True for each row that has a label.
        feature_range: The numbers of the first and the last feature, if a file of new rows would
            not show them.
        z: The true latents, (rows, latents), if the study names them.
    """

    x: Array
    y: Array
    known: Array
    feature_range: Sequence[int] = ()
    z: Array | None = None


def read_arrays(
    name: str, path: Path, labels: Path | None, layout: ArrayLayout, values_before: int = 0
) -> FeatureFile:
    """Read a file of arrays. One with only features gives rows without labels.

    Args:
        name: The file's name, for messages.
        labels: The .npy file of its labels, if it is one of a pair.
        values_before: The number of values in the files that were read before it.
    """
    with reporting_damage(path, _REMEDY), open_arrays(path, _format(path, layout)) as arrays:
        others = {key: arrays[key] for key in arrays if key != layout.latents}
        stored = _find_array(name, others or arrays, "features_key", layout.features_key)
        check_size("path", values_before + stored.size)
        content = _with_labels(name, _matrix(name, stored.load()), others, labels, layout)
        if layout.latents is None:
            return content
        return replace(content, z=_true_latents(name, arrays, layout.latents, len(content.x)))


def _with_labels(
    name: str, x: Any, arrays: Arrays, labels: Path | None, layout: ArrayLayout
) -> FeatureFile:
    task = layout.task
    if layout.label_column is not None:
        x, y = _split_off_labels(name, x, layout.label_column)
        return replace(_checked(name, x, y, task), feature_range=(1, x.shape[1]))
    if labels:
        with reporting_damage(labels, _REMEDY), open_arrays(labels, "npy") as paired:
            return _checked(f"{name} and {labels.name}", x, paired[labels.stem].load(), task)
    if len(_names(arrays)) == 1 or task == "none":
        return _checked(name, x, np.full(x.shape[:1], ""))
    stored = _find_array(name, arrays, "labels_key", layout.labels_key)
    check_size("path", stored.size)
    return _checked(name, x, stored.load(), task)


def read_one(path: Path, layout: ArrayLayout, feature_range: Sequence[int]) -> Domain:
    """Read the features of one file for prediction. Its labels are not needed.

    `feature_range` is that of the files on which the model was trained.
    """
    layout = replace(
        layout, format=formats.format_of_new(path, formats.FEATURE_ENDINGS, layout.format)
    )
    if layout.format == "libsvm":
        x = read_libsvm({path.name: path}, feature_range, "none")[path.name].x
        return Domain(x, np.full(len(x), ""))
    with reporting_damage(path, _REMEDY), open_arrays(path, _format(path, layout)) as arrays:
        stored = _find_array(path.name, arrays, "features_key", layout.features_key)
        check_size("path", stored.size)
        x = _matrix(path.name, stored.load())
        if layout.label_column is not None and x.shape[1] == max(feature_range, default=0) + 1:
            x, _ = _split_off_labels(path.name, x, layout.label_column)
        content = _checked(path.name, x, np.full(x.shape[:1], ""))
    return Domain(content.x, content.y)


def read_libsvm(
    paths: dict[str, Path], feature_range: Sequence[int] = (), task: str = "classification"
) -> dict[str, FeatureFile]:
    """Read libsvm files together, because one file may lack the first or the last feature.

    `feature_range` holds the indices of those two features, if they are known from training.
    """
    if not paths:
        return {}
    from sklearn.datasets import load_svmlight_file

    loaded = {}
    for name, path in paths.items():
        with reporting_damage(path, "Write each row as LABEL INDEX:VALUE ..., or set format."):
            limit = MAX_LIBSVM_BYTES
            if formats.is_compressed(path) and inflated_size(path, limit) > limit:
                problem = f"holds {name}, which inflates to over {limit:,} bytes. Use less data."
                raise SettingError("path", problem)
            with open_inflated(path) as file:
                loaded[name] = load_svmlight_file(file, zero_based=True)
    first = 0 if any((x.indices == 0).any() for x, _ in loaded.values()) else 1
    last = max(x.shape[1] - 1 for x, _ in loaded.values())
    if feature_range and (first < min(feature_range) or last > max(feature_range)):
        known = f"{min(feature_range)} to {max(feature_range)}"
        other = last if last > max(feature_range) else first
        raise SettingError("path", f"has a feature {other}, and the model's are {known}.")
    first, last = (min(feature_range), max(feature_range)) if feature_range else (first, last)
    check_size("path", (last + 1) * sum(len(y) for _, y in loaded.values()))
    for x, y in loaded.values():
        x.resize((len(y), last + 1))
    return {
        name: replace(
            _checked(name, _matrix(name, x[:, first:]), y, task), feature_range=(first, last)
        )
        for name, (x, y) in loaded.items()
    }


def _format(path: Path, layout: ArrayLayout) -> str:
    if found := layout.format or formats.format_of(path, formats.FEATURE_ENDINGS):
        return found
    endings = ", ".join(formats.FEATURE_ENDINGS)
    raise SettingError("path", f"should be a file ending in {endings}. {formats.how_to_read(path)}")


def _names(arrays: Arrays) -> list[str]:
    return [name for name in arrays if not name.startswith("__")]


def _find_array(file: str, arrays: Arrays, setting: str, key: str | None) -> StoredArray:
    """Return the array named `key`, or else the one with a usual name, or else the only one."""
    names = _names(arrays)
    if key:
        matches = [name for name in names if name == key.removeprefix("/")]
    else:
        matches = [name for name in names if name.split("/")[-1].lower() in _USUAL_KEYS[setting]]
    if len(names) == 1 and (not key or file.endswith(".npy")):
        matches = names
    if len(matches) != 1:
        raise SettingError(setting, f"must name one of the arrays in {file}: {', '.join(names)}.")
    return arrays[matches[0]]


def _matrix(name: str, x: Any) -> Any:
    if x.ndim != 2 or 0 in x.shape or x.dtype.kind not in "biuf":
        problem = f"holds {name}, whose features are {x.dtype} {x.shape}. Save a matrix of numbers."
        raise SettingError("path", problem)
    return x


def _split_off_labels(name: str, x: Any, column: int | str) -> tuple[Array, Array]:
    width = x.shape[1]
    number = column if isinstance(column, int) else {"first": 1, "last": width}[column]
    if not 1 <= number <= width or width < 2:
        problem = f"is {column}, and {name} has {width:,} columns. Count from 1, or write last."
        raise SettingError("label_column", problem)
    y = np.concatenate([block[:, number - 1].copy() for block in blocks_of(x)])
    return float32_rows([x], width - 1, np.delete(np.arange(width), number - 1)), y


def _true_latents(name: str, arrays: Arrays, key: str, rows: int) -> Array:
    if key.removeprefix("/") not in (names := _names(arrays)):
        raise SettingError("latents", f"must name one of the arrays in {name}: {', '.join(names)}.")
    check_size("latents", (stored := arrays[key.removeprefix("/")]).size)
    z = np.asarray(stored.load())
    z = z[:, None] if z.ndim == 1 else z
    if z.ndim != 2 or len(z) != rows or z.dtype.kind not in "biuf" or not np.isfinite(z).all():
        problem = f"is {z.dtype} {z.shape} in {name}. Save {rows:,} rows of finite numbers."
        raise SettingError("latents", problem)
    return z.astype(np.float64)


def _checked(name: str, x: Any, y: Any, task: str = "classification") -> FeatureFile:
    def refuse(problem: str) -> SettingError:
        return SettingError("path", f"holds {name}, {problem}")

    y, rows = y.toarray() if hasattr(y, "toarray") else np.asarray(y), x.shape[0]
    y = np.full(rows, "") if task == "none" else y
    is_vector = y.size == rows and rows in y.shape
    if not is_vector and (y.ndim != 2 or rows not in y.shape or y.dtype.kind not in "biuf"):
        raise refuse(
            f"with features of shape {x.shape} and labels of shape {y.shape}. "
            "Save one row of features for each label."
        )
    x, start = float32_rows([x], x.shape[1]), 0
    for block in blocks_of(x):
        if not (finite := np.isfinite(block).all(axis=1)).all():
            row = start + finite.argmin() + 1
            raise refuse(f"whose row {row} is not finite. Fill it in or remove it.")
        start += len(block)
    if task == "regression" and y.dtype.kind in "biuf":
        values = (y if len(y) == rows else y.T).reshape(rows, -1).astype(np.float64)
        return FeatureFile(x, values, ~np.isnan(values).any(axis=1))
    if not is_vector:
        one_hot = y if len(y) == rows else y.T
        if (wrong := ((one_hot != 0) & (one_hot != 1)).any(1) | (one_hot.sum(1) > 1)).any():
            raise refuse(
                f"whose labels of shape {y.shape} are not one-hot in row {wrong.argmax() + 1}. "
                "Give each row one class, or set task: regression."
            )
        return FeatureFile(x, one_hot.argmax(1).astype(np.int64), one_hot.any(1))
    y = y.ravel()
    if y.dtype.kind in "US":
        y = np.array((np.char.decode(y, "utf-8") if y.dtype.kind == "S" else y).tolist())
        return FeatureFile(x, y, y != "")
    if y.dtype.kind not in "biuf" or not (np.isfinite(y) & (y == np.round(y))).all():
        raise refuse(
            "whose labels are not all whole numbers or all text. Give each row a class, or "
            "set task: regression."
        )
    return FeatureFile(x, y.astype(np.int64), np.ones(rows, bool))
