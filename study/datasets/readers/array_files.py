"""Lists the arrays of a .mat, .npz, .npy, HDF5 or safetensors file, and loads those asked for.

An array's size is known before it is inflated. Nothing is ever unpickled.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from math import prod
from pathlib import Path
from typing import IO, Any, NamedTuple
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy

from study.core.data import Array

_MATLAB_NUMBERS = ("double", "single", "logical", "int", "uint")


class StoredArray(NamedTuple):
    """An array that has not been read yet.

    Attributes:
        size: The number of its values, in which 8 bytes of a long text count as one.
        load: Returns an array, a sparse matrix, or an HDF5 data set that reads rows on demand.
    """

    size: int
    load: Callable[[], Any]


Arrays = dict[str, StoredArray]


def open_arrays(path: Path, file_format: str) -> AbstractContextManager[Arrays]:
    """Open a file of arrays in one of the formats of feature files, other than libsvm."""
    openers = {"mat": _mat, "npz": _npz, "npy": _npy, "hdf5": _hdf5, "safetensors": _safetensors}
    return openers[file_format](path)


def _size(shape: tuple[int, ...], dtype: np.dtype[Any]) -> int:
    return prod(shape) * max(1, dtype.itemsize // 8)


@contextmanager
def _npy(path: Path) -> Iterator[Arrays]:
    array = np.asarray(npy.open_memmap(path, "r"))
    yield {path.stem: StoredArray(_size(array.shape, array.dtype), lambda: array)}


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
        return StoredArray(_size(shape, dtype), partial(load, member))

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
        sizes = {name: prod(file.get_slice(name).get_shape()) for name in list(file.keys())}
        yield {name: StoredArray(size, partial(load, name)) for name, size in sizes.items()}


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
            yield {
                name: StoredArray(n, partial(load, name)) for name, n in _mat_sizes(file).items()
            }


def _mat_sizes(file: IO[bytes]) -> dict[str, int]:
    from scipy.io import matlab

    def sizes(stream: IO[bytes]) -> dict[str, int]:
        return {
            name: prod(shape) for name, shape, _ in matlab.whosmat(stream, chars_as_strings=False)
        }

    with suppress(TypeError):
        return sizes(file)
    # SciPy cannot list a file that holds an object, so each variable is listed alone.
    found: dict[str, int] = {}
    for _, variable in matlab.varmats_from_mat(file):
        try:
            found |= sizes(variable)
        except TypeError:
            found["a string array or table (convert it with cellstr or table2array)"] = 0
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
        if "MATLAB_sparse" in item.attrs:
            size = int(item.attrs["MATLAB_sparse"]) * (len(item["jc"]) - 1)
            arrays[name] = StoredArray(size, partial(_matlab_sparse, item))
        elif isinstance(item, h5py.Dataset):
            arrays[name] = StoredArray(_size(item.shape or (), item.dtype), partial(load, item))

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


def _matlab_sparse(group: Any) -> Any:
    from scipy.sparse import csc_array

    shape = (int(group.attrs["MATLAB_sparse"]), len(group["jc"]) - 1)
    values = group["data"][: prod(shape)] if "data" in group else np.empty(0)
    rows = group["ir"][: prod(shape)] if "ir" in group else np.empty(0)
    matrix = csc_array((values, np.array(rows, np.int64), group["jc"][:].astype(np.int64)), shape)
    matrix.check_format()
    return matrix
