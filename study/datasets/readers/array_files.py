"""Lists the arrays of a feature file in any format, and loads those that are asked for.

An array's size is known before it is inflated. Nothing is ever unpickled.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from math import prod
from pathlib import Path
from typing import IO, Any, NamedTuple
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy

from study.core.data import Array
from study.core.errors import SettingError
from study.datasets.readers import formats
from study.datasets.readers.archives import inflated_size, open_inflated, reporting_damage

_MATLAB_NUMBERS = ("double", "single", "logical", "int", "uint")


class StoredArray(NamedTuple):
    """An array that has not been read yet.

    Attributes:
        load: Returns an array, a sparse matrix, or an HDF5 data set that reads rows on demand.
        itemsize: The bytes of one value. A long text counts as several values.
    """

    shape: tuple[int, ...]
    load: Callable[[], Any]
    itemsize: int = 8

    @property
    def size(self) -> int:
        """The number of its values."""
        return prod(self.shape) * max(1, self.itemsize // 8)


Arrays = dict[str, StoredArray]
MAX_LIBSVM_BYTES = 8_000_000_000
"""The most text that a compressed libsvm file may hold."""


def open_arrays(path: Path, file_format: str) -> AbstractContextManager[Arrays]:
    """Open a file of arrays in one of the formats of feature files, other than libsvm."""
    openers = {"mat": _mat, "npz": _npz, "npy": _npy, "hdf5": _hdf5, "safetensors": _safetensors}
    return openers[file_format](path)


def read_libsvm(
    paths: Sequence[Path], feature_range: Sequence[int] = ()
) -> tuple[list[Arrays], tuple[int, int]]:
    """Read libsvm files together, because one file may lack the first or the last feature.

    It also returns the indices of those two features. `feature_range` gives them from training.
    """
    from sklearn.datasets import load_svmlight_file

    loaded, limit = [], MAX_LIBSVM_BYTES
    for path in paths:
        with reporting_damage(path, "Write each row as LABEL INDEX:VALUE ..., or set format."):
            if formats.is_compressed(path) and inflated_size(path, limit) > limit:
                raise ValueError(f"it inflates to over {limit:,} bytes")
            with open_inflated(path) as file:
                loaded.append(load_svmlight_file(file, zero_based=True))
    first = 0 if any((x.indices == 0).any() for x, _ in loaded) else 1
    last = max(x.shape[1] - 1 for x, _ in loaded)
    if feature_range and (first < min(feature_range) or last > max(feature_range)):
        known = f"{min(feature_range)} to {max(feature_range)}"
        other = last if last > max(feature_range) else first
        raise SettingError("path", f"has a feature {other}, and the model's are {known}.")
    first, last = (min(feature_range), max(feature_range)) if feature_range else (first, last)
    files = []
    for x, y in loaded:
        x.resize((len(y), last + 1))
        features = StoredArray((len(y), last + 1 - first), partial(x.__getitem__, np.s_[:, first:]))
        files.append({"features": features, "labels": StoredArray(y.shape, y.copy)})
    return files, (first, last)


@contextmanager
def _npy(path: Path) -> Iterator[Arrays]:
    array = np.asarray(npy.open_memmap(path, "r"))
    yield {path.stem: StoredArray(array.shape, lambda: array, array.itemsize)}


@contextmanager
def _npz(path: Path) -> Iterator[Arrays]:
    def load(member: str) -> Array:
        with archive.open(member) as file:
            return npy.read_array(file, allow_pickle=False)

    def stored(member: str) -> StoredArray:
        with archive.open(member) as file:
            is_first = npy.read_magic(file) == (1, 0)
            read_header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
            shape, _, dtype = read_header(file)
        return StoredArray(shape, partial(load, member), dtype.itemsize)

    with ZipFile(path) as archive:
        members = [member for member in archive.namelist() if member.endswith(".npy")]
        yield {member.removesuffix(".npy"): stored(member) for member in members}


@contextmanager
def _safetensors(path: Path) -> Iterator[Arrays]:
    from safetensors import safe_open

    def load(name: str) -> Array:
        if file.get_slice(name).get_dtype() != "BF16":
            return np.asarray(file.get_tensor(name))
        with safe_open(path, "pt") as tensors:  # NumPy has no bfloat16.
            return np.asarray(tensors.get_tensor(name).float())

    with safe_open(path, "numpy") as file:
        shapes = {name: tuple(file.get_slice(name).get_shape()) for name in list(file.keys())}
        yield {name: StoredArray(shape, partial(load, name)) for name, shape in shapes.items()}


@contextmanager
def _mat(path: Path) -> Iterator[Arrays]:
    from scipy.io import matlab

    def load(name: str) -> Any:
        array = matlab.loadmat(file, variable_names=[name])[name]
        if array.dtype == object:
            return _cell_labels(list(array.ravel())).reshape(array.shape)
        # MATLAB pads the rows of a character matrix with spaces.
        return np.char.rstrip(array) if array.dtype.kind == "U" else array

    with path.open("rb") as file:
        if matlab.matfile_version(file)[0] == 2:  # Version 7.3 is an HDF5 file.
            with _hdf5(path) as arrays:
                yield arrays
        else:
            shapes = _mat_shapes(file).items()
            yield {n: StoredArray(shape, partial(load, n)) for n, shape in shapes if n[:2] != "__"}


def _mat_shapes(file: IO[bytes]) -> dict[str, tuple[int, ...]]:
    from scipy.io import matlab

    def shapes(stream: IO[bytes]) -> dict[str, tuple[int, ...]]:
        return {name: shape for name, shape, _ in matlab.whosmat(stream, chars_as_strings=False)}

    with suppress(TypeError):
        return shapes(file)
    # SciPy cannot list a file that holds an object, so each variable is listed alone.
    found: dict[str, tuple[int, ...]] = {}
    for _, variable in matlab.varmats_from_mat(file):
        try:
            found |= shapes(variable)
        except TypeError:
            found["a string array or table (convert it with cellstr or table2array)"] = ()
    return found


def _cell_labels(cells: list[Any]) -> Array:
    """Return a MATLAB cell array in which each cell has one text or number. Empty text is ""."""
    if any(np.size(cell) > 1 or np.asarray(cell).dtype.kind not in "biufU" for cell in cells):
        raise ValueError("a cell of its cell array holds more than one text or number")
    values = [np.ravel(cell)[0] if np.size(cell) else "" for cell in cells]
    if not any(isinstance(value, str) for value in values):
        return np.array(values)
    return np.array([value if isinstance(value, str) else f"{value:.15g}" for value in values])


@contextmanager
def _hdf5(path: Path) -> Iterator[Arrays]:
    import h5py

    def add(name: str, item: Any) -> None:
        if name.startswith("#") or "MATLAB_sparse" in item.parent.attrs:
            return  # These are parts of MATLAB's cell arrays and sparse matrices.
        shape: tuple[int, ...]
        if "MATLAB_sparse" in item.attrs:
            shape = (int(item.attrs["MATLAB_sparse"]), len(item["jc"]) - 1)
            arrays[name] = StoredArray(shape, partial(_matlab_sparse, item, shape))
        elif isinstance(item, h5py.Dataset):
            shape = (item.shape or ())[:: -1 if "MATLAB_class" in item.attrs else 1]
            arrays[name] = StoredArray(shape, partial(load, item), item.dtype.itemsize)

    def load(dataset: Any) -> Any:
        if dataset.external or dataset.is_virtual:
            raise ValueError(f"{dataset.name} is stored in other files")
        if "MATLAB_class" in dataset.attrs:
            return _matlab_array(dataset)
        if h5py.check_string_dtype(dataset.dtype):
            return dataset.asstr("utf-8")[...].astype(str)
        return dataset

    arrays: Arrays = {}
    with h5py.File(path, "r") as file:
        file.visititems(add)
        yield arrays


def _matlab_array(dataset: Any) -> Array:
    """Read an array of a version 7.3 file, in which MATLAB has reversed the axes."""
    kind = np.asarray(dataset.attrs["MATLAB_class"]).astype(str).item()
    if dataset.attrs.get("MATLAB_empty"):
        return np.empty(0)
    if kind not in ("char", "cell") and not kind.startswith(_MATLAB_NUMBERS):
        raise ValueError(f"{dataset.name} is a MATLAB {kind}, which cellstr() makes readable")
    values = dataset[...].T
    if kind == "char":
        return np.array(
            [row.astype("<u2").tobytes().decode("utf-16-le").rstrip() for row in values]
        )
    if kind == "cell":
        cells = [dataset.file[reference] for reference in values.ravel()]
        if any(cell.size > 10_000 or cell.dtype == object for cell in cells):
            raise ValueError("a cell of its cell array holds more than one text or number")
        return _cell_labels([_matlab_array(cell) for cell in cells]).reshape(values.shape)
    return np.asarray(values)


def _matlab_sparse(group: Any, shape: tuple[int, ...]) -> Any:
    from scipy.sparse import csc_array

    values = group["data"][: prod(shape)] if "data" in group else np.empty(0)
    rows = group["ir"][: prod(shape)] if "ir" in group else np.empty(0)
    matrix = csc_array((values, np.array(rows, np.int64), group["jc"][:].astype(np.int64)), shape)
    matrix.check_format()
    return matrix
