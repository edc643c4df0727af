"""Finds images through a table that has a row for each: its path, label, domain and split."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from platformdirs import user_cache_path

from study.core.data import Array
from study.core.errors import SettingError, StoreError
from study.core.words import counted, listed
from study.datasets.find.image_lists import Locator
from study.datasets.find.index import Index, Item, check_count
from study.datasets.find.splits import NO_SPLIT, Splits, split_name, split_named
from study.datasets.names import LetterCase
from study.datasets.readers.archives import reporting_damage
from study.datasets.readers.columns import Columns
from study.datasets.readers.delimited import read_delimited
from study.datasets.readers.pictures import content_digest
from study.datasets.readers.sheets import USUAL_LABELS, Layout, check_bytes
from study.datasets.readers.table_files import read_image_parquet

_USUAL_NAMES = {
    "image": (
        *("image", "img", "path", "file", "filename", "file_name", "filepath", "file_path"),
        *("image_path", "img_path"),
    ),
    "label": (*USUAL_LABELS, "labels"),
    "domain": ("domain",),
    "split": ("split",),
}
_FIELD = re.compile(r"\{([^{}]+)\}")


class ImageColumns(NamedTuple):
    """The settings that say how to read a table. None stands for a column's usual name."""

    image: str | None
    label: str | None
    domain: str | None
    split: str | None
    group: Sequence[str]
    encoding: str


def read_tables(
    root: Path,
    files: Sequence[Path],
    named: ImageColumns,
    splits: Splits,
    task: str,
    letter_case: LetterCase,
) -> Index:
    """Return the images of each domain, whose paths start at `root` or at the table's folder."""
    # A template alternates between fixed text and the names of columns.
    template = _FIELD.split(named.image or "")
    layout = Layout(
        (*template[1::2], named.domain or "domain", *_USUAL_NAMES["image"]),
        header=True,
        encoding=named.encoding,
    )
    tables = []
    for file in files:
        with reporting_damage(file, "Save it again as CSV or Parquet."):
            if file.suffix.lower() == ".parquet":
                tables.append(read_image_parquet(file, _unpacked))
            else:
                check_bytes(file.stat().st_size)
                tables.append(read_delimited(file.name, file, layout, as_text=True))
        check_count("path", sum(len(table.lines) for table in tables))
    columns = Columns(tables, layout, letter_case)
    if len(template) == 1:
        template = ["", _column(columns, "image", named.image), ""]
    label, domain = _column(columns, "label", named.label), _column(columns, "domain", named.domain)
    split = "" if splits == "none" else _column(columns, "split", named.split)
    columns.not_missing = {domain: "na", label: "-"}
    columns.take_decimal_marks_from([label])

    if split not in ("", domain):
        own_splits = columns.written(split)
    else:  # Hugging Face names its files like `train-00000-of-00002.parquet`.
        names = [split_named(file.stem.split("-")[0]) or "" for file in files]
        own_splits = columns.for_each_row([""] * len(files) if split or splits == "none" else names)
    rows = zip(
        _paths(columns, template, root, files),
        columns.required("domain", domain),
        (split_name(name) or NO_SPLIT for name in own_splits),
        _labels(columns, label, task),
        columns.groups([columns.find("group", name) for name in named.group]),
        columns.places,
        strict=True,
    )
    unpacked = str(_unpacked_folder())
    index = Index(root)
    for path, own_domain, own_split, own_label, group, line in rows:
        name = line if path.startswith(unpacked) else ""
        index.items.append(Item(path, own_domain, own_split, own_label, group, line, name))
    index.check_domains("domain", "Name another column.")
    index.keep_splits(splits)
    if missing := [
        f"{index.name(i)} ({i.line})" for i in index.items if not Path(i.path).is_file()
    ]:
        raise SettingError(
            "image",
            f"gives {counted(len(missing), 'path')} with no file under {root}: "
            f"{listed(missing, 3)}. To add a folder or an ending, write the column's name in "
            'braces, as in "train/{filename}.jpg".',
        )
    return index


def _column(columns: Columns, key: str, written: str | None) -> str:
    """Return the column that the setting `key` names, or else the one with a usual name."""
    if written is not None:
        return columns.find(key, written)
    matches = [name for name in columns.header if name in _USUAL_NAMES[key]]
    if len(matches) != 1 and (matches or key != "split"):
        choices = listed(matches or columns.header, 20)
        raise SettingError(key, f"is needed, to say which column gives it. Choose from: {choices}.")
    return "".join(matches)


def _labels(columns: Columns, name: str, task: str) -> Array:
    if task == "classification":
        labels = columns.classes(name)[0]
        remedy = "That is not a class. Name another column."
        columns.refuse("label", name, np.array([y[:1] == "[" for y in labels], bool), remedy)
        return labels
    if task == "none":
        return columns.for_each_row([""] * len(columns.tables))
    values = columns.values("label", name)
    return np.array([repr(value) if value == value else "" for value in values.tolist()], object)


def _paths(columns: Columns, template: list[str], root: Path, files: Sequence[Path]) -> list[str]:
    written = columns.for_each_row([template[0]] * len(files))
    for field, text in zip(template[1::2], template[2::2], strict=True):
        cells = columns.verbatim(name := columns.find("image", field))
        columns.refuse("image", name, cells == "", "Fill it in, or remove the row.")
        written = written + cells + text
    paths, locators = [], {}
    for path, file in zip(written, columns.for_each_row(list(map(str, files))), strict=True):
        if Path(path).is_absolute() and Path(path).is_file():
            paths.append(path)
            continue
        if file not in locators:
            locators[file] = Locator(path, (root, Path(file).parent))
        paths.append(str(locators[file].path(path)))
    return paths


def _unpacked_folder() -> Path:
    return user_cache_path("latent-study").absolute() / "unpacked"


def _unpacked(content: bytes) -> str:
    """Return a file in the cache that holds an image from inside a table."""
    digest = content_digest(content)
    path = _unpacked_folder() / digest[:2] / digest
    try:
        if not path.is_file() or path.stat().st_size != len(content):
            path.parent.mkdir(parents=True, exist_ok=True)
            (partial := path.with_suffix(f".{os.getpid()}")).write_bytes(content)
            partial.replace(path)
    except OSError as error:
        raise StoreError(
            f"An image cannot be unpacked to {path}: {error.strerror}. Free some space, or set "
            "XDG_CACHE_HOME to another folder."
        ) from error
    return str(path)
