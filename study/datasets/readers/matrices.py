"""Puts rows of features together as float32, without a large matrix ever lying whole in memory."""

from collections.abc import Iterator, Sequence
from math import prod
from tempfile import TemporaryFile
from typing import Any

import numpy as np
from platformdirs import user_cache_path

from study.core.data import SHARED_VALUES, Array
from study.core.errors import StoreError

MAPPED_VALUES = SHARED_VALUES
"""A float32 .npy file with more values than this stays on disk."""
SPILLED_VALUES = 2**26
"""A converted or joined matrix with more values than this is kept in a temporary file."""
_BLOCK_VALUES = 2**22


def float32_rows(parts: Sequence[Any], width: int, columns: Array | None = None) -> Array:
    """Return the rows of all parts as one matrix of `width` features.

    Args:
        parts: Arrays, sparse matrices or HDF5 data sets.
        columns: The positions of the features among the parts' columns. By default all.
    """
    first, rows = parts[0], sum(part.shape[0] for part in parts)
    is_whole = len(parts) == 1 and columns is None and isinstance(first, np.ndarray)
    is_ready = is_whole and first.dtype == np.float32 and first.flags.c_contiguous
    if is_ready and (first.flags.writeable or first.size > MAPPED_VALUES):
        return np.asarray(first if first.ndim == 2 else first.reshape(rows, width))
    blocks = (block for part in parts for block in blocks_of(part))
    with np.errstate(over="ignore"):
        converted = (
            np.ascontiguousarray(block if columns is None else block[:, columns], np.float32)
            for block in blocks
        )
        if rows * width <= SPILLED_VALUES:
            return np.concatenate(list(converted))
        return _spilled(converted, (rows, width))


def blocks_of(matrix: Any) -> Iterator[Array]:
    """Yield some rows at a time of an array, a sparse matrix or an HDF5 data set.

    A row of several dimensions, such as (channels, time), is flattened.
    """
    matrix = matrix.tocsr() if (is_sparse := hasattr(matrix, "tocsr")) else matrix
    step = max(1, _BLOCK_VALUES // prod(matrix.shape[1:]))
    for start in range(0, matrix.shape[0], step):
        block = matrix[start : start + step]
        yield block.toarray() if is_sparse else block.reshape(len(block), -1)


def _spilled(blocks: Iterator[Array], shape: tuple[int, int]) -> Array:
    folder = user_cache_path("latent-study")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryFile(dir=folder) as file:
            file.writelines(block.data for block in blocks)
            file.flush()
            return np.asarray(np.memmap(file, np.float32, "r", shape=shape))
    except OSError as error:
        if error.errno is None:
            raise  # HDF5 reports a damaged file in this way.
        raise StoreError(
            f"The features cannot be converted in {folder}: {error.strerror}. Make room there, "
            "choose another folder with XDG_CACHE_HOME, or save one float32 .npy file per domain."
        ) from error
