"""Gives the arrays of a feature file their roles, and reads them as rows."""

import sys
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path
from typing import Any, Literal

import numpy as np

from study.core.data import Array
from study.core.errors import SettingError
from study.datasets.domain import Domain, check_size
from study.datasets.names import tidy
from study.datasets.readers import formats
from study.datasets.readers.archives import reporting_damage
from study.datasets.readers.array_files import Arrays, StoredArray, open_arrays, read_libsvm
from study.datasets.readers.matrices import blocks_of, float32_rows
from study.datasets.readers.roles import FEATURES, LABELS, USUAL_ROLES, Roles, without_role

REMEDY = "Save it again as plain arrays of numbers or text, or set format."
ROW_SHAPE, ROWS_LAST = "shape", "rows last"
"""The keys of `Domain.columns` that say how the rows lie, if they are not those of a matrix."""
_KEYS = {FEATURES: "features_key", LABELS: "labels_key"}
_IN_FILES: Roles = {**USUAL_ROLES, "target": LABELS, "domain": "domain"}


@dataclass(frozen=True)
class ArrayLayout:
    """Where the features and labels lie in a file. The attributes are settings of `features`."""

    format: str | None = None
    features_key: str | None = None
    labels_key: str | None = None
    label_column: int | Literal["first", "last"] | None = None
    task: str = "classification"
    latents: str | None = None
    domain: str | None = None
    group: str | None = None
    ignore: tuple[str, ...] = ()

    @property
    def keys(self) -> dict[str, str]:
        """The name that the study file gives to the array of each role."""
        domain = None if self.domain == "none" else self.domain
        group = None if self.group and self.group.isdecimal() else self.group
        names = (self.features_key, self.labels_key, self.latents, group, domain)
        pairs = zip((FEATURES, LABELS, "latents", "group", "domain"), names, strict=True)
        return {role: name.removeprefix("/") for role, name in pairs if name}

    @property
    def roles(self) -> Roles:
        """The words that show an array's role, beside the name of its domain."""
        return {**USUAL_ROLES, **{name.casefold(): role for role, name in self.keys.items()}}

    @property
    def taken(self) -> int:
        """The number of columns that are not features."""
        return len(self.taken_columns("", sys.maxsize))

    def taken_columns(self, name: str, width: int) -> dict[int, str]:
        """Return the positions of the columns that are not features, each with its setting."""
        written = [("ignore", number) for number in self.ignore]
        written += [("group", self.group)] if self.group and self.group.isdecimal() else []
        written += [] if self.label_column is None else [("label_column", str(self.label_column))]
        taken: dict[int, str] = {}
        for key, text in written:
            number = int(text) if text.isdecimal() else {"first": 1, "last": width}.get(text, 0)
            if not 1 <= number <= width or len({*taken, number - 1}) == width:
                problem = f"has {text}, and {name} has {width:,} columns. Count them from 1"
                raise SettingError(key, f"{problem}, and leave one or more as features.")
            taken[number - 1] = key
        return taken

    def format_of(self, path: Path) -> str:
        """Return the format of a file."""
        if found := self.format or formats.format_of(path, formats.FEATURE_ENDINGS):
            return found
        problem = f"should be a file ending in {', '.join(formats.FEATURE_ENDINGS)}."
        raise SettingError("path", f"{problem} {formats.how_to_read(path)}")


def by_role(file: str, arrays: Arrays, layout: ArrayLayout) -> Arrays:
    """Return the arrays that the study file names, or else those that have a usual name."""
    keys = layout.keys
    others = {name: arrays[name] for name in arrays if name not in keys.values()}
    names = {role: [key] * (key in arrays) for role, key in keys.items()}
    for role in {FEATURES, LABELS, "domain"} - keys.keys():
        names[role] = [n for n in others if _IN_FILES.get(n.split("/")[-1].lower()) == role]
    if FEATURES not in keys and len(names[FEATURES]) != 1:
        unnamed = names[FEATURES] or [name for name in others if name not in names[LABELS]]
        names[FEATURES] = [
            n for n in unnamed if len(unnamed) == 1 or not _is_vector(arrays[n].shape)
        ]
    if len(names[FEATURES]) == 1 and LABELS not in keys and len(names[LABELS]) != 1:
        sizes = set(arrays[names[FEATURES][0]].shape) - {1}
        candidates = names[LABELS] or [name for name in others if name.lower() == "classes"]
        names[LABELS] = [name for name in candidates if sizes & set(arrays[name].shape)]
    for role, found in names.items():
        if len(found) > 1 or not (
            found or role == LABELS or (role == "domain" and role not in keys)
        ):
            problem = f"must name one of the arrays in {file}: {', '.join(arrays)}."
            raise SettingError(_KEYS.get(role, role), problem)
    return {role: arrays[found[0]] for role, found in names.items() if found}


def by_domain(arrays: Arrays, layout: ArrayLayout) -> dict[str, Arrays]:
    """Return the arrays of each domain by their role, in a file with names such as `X_src`."""
    parts: dict[str, Arrays] = defaultdict(dict)
    for name, stored in arrays.items():
        domain, role = without_role(name, layout.roles)
        if domain and role and parts[domain].setdefault(role, stored) is not stored:
            raise SettingError(_KEYS[role], f"is needed, since {domain} has two arrays of {role}.")
    whole = {domain: own for domain, own in parts.items() if FEATURES in own}
    if len(whole) > 1 and (lost := [d for d in parts if d not in whole and LABELS in parts[d]]):
        problem = f"has labels of {lost[0]}, and no features. Name them as in X_{lost[0]}."
        raise SettingError("path", problem)
    return whole


def has_rows_last(arrays: Arrays, if_unclear: bool = False) -> bool:
    """Whether the features have a column for each label, as is usual in MATLAB, and not a row."""
    shape = arrays[FEATURES].shape
    if LABELS not in arrays or len(shape) < 2 or shape[0] == shape[-1]:
        return if_unclear
    return _is_vector(arrays[LABELS].shape) and prod(arrays[LABELS].shape) == shape[-1]


def read_rows(name: str, arrays: Arrays, layout: ArrayLayout, rows_last: bool) -> Domain:
    """Read one file's rows. `y` has numbers if all have a label, and otherwise text."""
    x = _matrix(name, arrays, rows_last)
    rows, width = x.shape[0], prod(x.shape[1:])
    taken = layout.taken_columns(name, width)
    columns = {
        taken[i]: np.concatenate([block[:, i].copy() for block in blocks_of(x)])
        for i in taken
        if taken[i] != "ignore"
    }
    y = columns.get("label_column")
    if y is None and LABELS in arrays and layout.task != "none":
        y = _loaded(arrays, LABELS)
    if "group" in columns:
        arrays = arrays | {"group": StoredArray((rows,), columns["group"].copy)}
    if "latents" in layout.keys and "latents" not in arrays:
        raise SettingError(
            "latents", f"names an array that {name} lacks. Add it, or remove the key."
        )
    return Domain(
        _finite(name, x, np.delete(np.arange(width), list(taken)) if taken else None),
        np.full(rows, "")
        if y is None or layout.task == "none"
        else _labels(name, x, y, layout.task),
        z=_true_latents(name, arrays, rows) if "latents" in arrays else None,
        groups=names_in(name, arrays, "group", rows),
    )


def names_in(file: str, arrays: Arrays, role: str, rows: int) -> Array | None:
    """Return the array that names each row's domain or group, as text."""
    if role not in arrays:
        return None
    values = _loaded(arrays, role)
    if values.size != rows or (values != values).any() or (values == "").any():
        raise SettingError(role, f"is {values.shape} in {file}. Give each of {rows:,} rows one.")
    if values.dtype.kind == "f" and not (values % 1).any():
        values = values.astype(np.int64)
    return _as_text(values.ravel())


def read_one(path: Path, layout: ArrayLayout, columns: Mapping[str, list[str] | None]) -> Domain:
    """Read the features of one file for prediction, with or without the columns that are none.

    `columns` is the `Domain.columns` of the files on which the model was trained.
    """
    own_format = formats.format_of_new(path, formats.FEATURE_ENDINGS, layout.format)
    file_format = replace(layout, format=own_format).format_of(path)
    feature_range = [int(index) for index in columns if index.isdecimal()]
    features, row_shape = max(feature_range, default=0), columns.get(ROW_SHAPE) or []

    def read(arrays: Arrays, width: int) -> Domain:
        shape = list(map(str, arrays[FEATURES].shape))
        rows_last = ROWS_LAST in columns and shape[:-1] == row_shape
        x = _matrix(path.name, arrays, rows_last)
        if x.ndim > 2 and row_shape[1:] and list(map(str, x.shape[1:])) != row_shape:
            problem = (
                f"has rows of shape {x.shape[1:]}, and the model's are ({', '.join(row_shape)})."
            )
            raise SettingError("path", problem)
        taken, own = layout.taken_columns(path.name, width), prod(x.shape[1:])
        kept = np.delete(np.arange(width), list(taken))
        if own == width - 1 and "label_column" in taken.values():
            kept -= kept > next(i for i in taken if taken[i] == "label_column")
        x = _finite(path.name, x, kept if taken and len(kept) < own <= width else None)
        return Domain(x, np.full(len(x), ""))

    if file_format == "libsvm":
        (arrays,), _ = read_libsvm([path], feature_range)
        return read(arrays, arrays[FEATURES].shape[1])
    with reporting_damage(path, REMEDY), open_arrays(path, file_format) as arrays:
        key = layout.features_key if file_format != "npy" else None
        arrays = by_role(path.name, arrays, ArrayLayout(None, key, layout.labels_key))
        return read(arrays, features + layout.taken)


def _is_vector(shape: tuple[int, ...]) -> bool:
    return prod(shape) == max(shape, default=1)


def _loaded(arrays: Arrays, role: str) -> Array:
    check_size("path", arrays[role].size)
    values = arrays[role].load()
    return np.asarray(values.toarray() if hasattr(values, "toarray") else values)


def _matrix(name: str, arrays: Arrays, rows_last: bool) -> Any:
    check_size("path", arrays[FEATURES].size)
    x = arrays[FEATURES].load()
    if x.ndim == 0 or 0 in x.shape or x.dtype.kind not in "biuf":
        problem = f"holds {name}, whose features are {x.dtype} {x.shape}. Save rows of numbers."
        raise SettingError("path", problem)
    if rows_last:
        return x.T if hasattr(x, "tocsr") else np.moveaxis(np.asarray(x), -1, 0)
    return x


def _finite(name: str, x: Any, columns: Array | None) -> Array:
    x, start = float32_rows([x], prod(x.shape[1:]) if columns is None else len(columns), columns), 0
    for block in blocks_of(x):
        if not (finite := np.isfinite(block).all(axis=1)).all():
            problem = f"holds {name}, whose row {start + finite.argmin() + 1} is not finite."
            raise SettingError("path", f"{problem} Fill it in or remove it.")
        start += len(block)
    return np.asarray(x)


def _true_latents(name: str, arrays: Arrays, rows: int) -> Array:
    z = _loaded(arrays, "latents")
    z = z[:, None] if z.ndim == 1 else z
    if z.ndim != 2 or len(z) != rows or z.dtype.kind not in "biuf" or not np.isfinite(z).all():
        problem = f"is {z.dtype} {z.shape} in {name}. Save {rows:,} rows of finite numbers."
        raise SettingError("latents", problem)
    return z.astype(np.float64)


def _as_text(values: Array) -> Array:
    distinct, positions = np.unique(values, return_inverse=True)
    texts = np.char.decode(distinct, "utf-8") if distinct.dtype.kind == "S" else distinct
    return np.array([tidy(str(text)) for text in texts])[positions]


def _labels(name: str, x: Any, y: Array, task: str) -> Array:
    def refuse(problem: str) -> SettingError:
        return SettingError("path", f"holds {name}, {problem}")

    rows, are_numbers = x.shape[0], y.dtype.kind in "biuf"
    is_vector = y.size == rows and rows in y.shape
    if not is_vector and (y.ndim != 2 or rows not in y.shape or not are_numbers):
        shapes = f"with features of shape {x.shape} and labels of shape {y.shape}."
        raise refuse(f"{shapes} Save one row of features for each label.")
    y = (y if len(y) == rows else y.T).reshape(rows, -1)
    if y.dtype.kind in "US":
        return _as_text(y[:, 0])
    if task == "regression" and are_numbers:
        return y.astype(np.float64)
    if not is_vector:
        if (wrong := ((y != 0) & (y != 1)).any(1) | (y.sum(1) > 1)).any():
            raise refuse(
                f"whose labels of shape {y.shape} are not one-hot in row {wrong.argmax() + 1}. "
                "Give each row one class, or set task: regression."
            )
        classes = y.argmax(1).astype(np.int64)
        return classes if y.any(1).all() else np.where(y.any(1), classes.astype(str), "")
    is_known = y[:, 0] == y[:, 0]
    if not are_numbers or not (np.isfinite(y) & (y == np.round(y)))[is_known].all():
        problem = "whose labels are not all whole numbers or all text."
        raise refuse(f"{problem} Give each row a class, or set task: regression.")
    classes = np.where(is_known, y[:, 0], 0).astype(np.int64)
    return classes if is_known.all() else np.where(is_known, classes.astype(str), "")
