"""The formats of tables and feature files, and the endings that stand for them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

TableFormat = Literal["csv", "parquet", "xlsx", "arff"]
FeatureFormat = Literal["mat", "npz", "npy", "hdf5", "safetensors", "libsvm"]
TABLE_ENDINGS: Mapping[str, TableFormat] = {
    ".csv": "csv",
    ".tsv": "csv",
    ".tab": "csv",
    ".data": "csv",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".xlsx": "xlsx",
    ".xlsm": "xlsx",
    ".arff": "arff",
}
FEATURE_ENDINGS: Mapping[str, FeatureFormat] = {
    ".mat": "mat",
    ".npz": "npz",
    ".npy": "npy",
    ".h5": "hdf5",
    ".hdf5": "hdf5",
    ".safetensors": "safetensors",
    ".libsvm": "libsvm",
    ".svm": "libsvm",
    ".svmlight": "libsvm",
}
COMPRESSED = (".gz", ".bz2", ".xz", ".zip")
_TEXT_FORMATS = ("csv", "arff", "libsvm")
_PICKLES = (".pkl", ".pickle", ".pt", ".pth", ".joblib")
TELLING = {*TABLE_ENDINGS, *FEATURE_ENDINGS, *_PICKLES, ".xls", ".ods", ".tar"} - {".data"}
"""The endings that tell what a file holds. `.data` is CSV only unless `format` says otherwise."""


def is_compressed(path: Path) -> bool:
    """Return whether the file's name ends as an archive's does."""
    return path.suffix.lower() in COMPRESSED


def ending(path: Path) -> str:
    """Return the ending that tells the format: `.csv` for both `a.CSV` and `a.csv.gz`."""
    return (Path(path.stem) if is_compressed(path) else path).suffix.lower()


def format_of(path: Path, endings: Mapping[str, str]) -> str | None:
    """Return the format that the file's name stands for. Only text may be compressed."""
    found = endings.get(ending(path))
    return found if found in _TEXT_FORMATS or not is_compressed(path) else None


def format_of_new(path: Path, endings: Mapping[str, str], trained_on: str | None) -> str | None:
    """Return the format of a file to predict: by its ending, or else the study's `format`."""
    found = format_of(path, endings)
    return found if found and ending(path) in TELLING else trained_on or found


def how_to_read(path: Path) -> str:
    """Return advice on a file that a kind of data does not read."""
    if format_of(path, TABLE_ENDINGS):
        return f"{path.name} is a table, for kind: table."
    if format_of(path, FEATURE_ENDINGS):
        return f"{path.name} is for kind: features."
    if ending(path) in _PICKLES:
        return f"{path.name} is a pickle, which can run code. Save it as .npz or .safetensors."
    if ending(path) in (".xls", ".ods"):
        return f"Save {path.name} as .xlsx or CSV, for kind: table."
    if is_compressed(path) and ending(path) in (*TABLE_ENDINGS, *FEATURE_ENDINGS, ".tar"):
        return f"Unpack {path.name} first."
    return f"The ending of {path.name} does not tell its format: set format, or convert the file."
