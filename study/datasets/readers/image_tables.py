"""Reads a table with a row for each image: its path, label, domain and split."""

import csv
import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from platformdirs import user_cache_path

from study.core.errors import SettingError, StoreError, suggest
from study.core.words import counted, listed
from study.datasets.readers.found_images import (
    NO_SPLIT,
    FoundImages,
    ImageFile,
    check_count,
    class_name,
)
from study.datasets.readers.image_lists import MAX_BYTES, Locator, names_image
from study.datasets.readers.pictures import content_digest
from study.datasets.readers.splits import Splits, split_named

_USUAL_NAMES = {
    "image": (
        *("image", "img", "path", "file", "filename", "file_name", "filepath", "file_path"),
        *("image_path", "img_path"),
    ),
    "label": ("label", "labels", "class", "target", "y"),
    "domain": ("domain",),
    "split": ("split",),
}
_FIELD = re.compile(r"\{([^{}]+)\}")
_WHOLE_NUMBER = re.compile(r"(-?\d+)(?:\.0*)?")
_FRACTION = re.compile(r"-?\d*\.\d+")
_NO_NUMBER = frozenset({"", "?", "na", "n/a", "nan", "none", "null"})
_Row = tuple[int, dict[str, Any]]


class Columns(NamedTuple):
    """The settings that name a table's columns. None stands for the usual name."""

    image: str | None = None
    label: str | None = None
    domain: str | None = None
    split: str | None = None


def is_table(file: Path) -> bool:
    """Whether a file is Parquet, or CSV or TSV with a header."""
    if file.suffix.lower() not in (".csv", ".tsv") or not file.is_file():
        return file.suffix.lower() == ".parquet"
    with file.open(encoding="utf-8-sig", errors="replace") as text:
        return not names_image(text.readline(100_000))


def read_tables(
    key: str, root: Path, files: Sequence[Path], columns: Columns, splits: Splits, has_classes: bool
) -> FoundImages:
    """Return the images of each domain. `key` is the setting that names the files."""
    found, missing, count = FoundImages(root), [], 0
    for file in files:
        for domain, image in _read_table(key, root, file, columns, splits):
            check_count(key, count := count + 1)
            found.domains.setdefault(domain, []).append(image)
    if len(found.domains) < 2:
        problem = f"gives {counted(len(found.domains), 'domain')}. Name a column with two or more."
        raise SettingError("domain", problem)
    found.sort_domains()
    found.keep_splits(splits)
    for image in chain(*found.domains.values()):
        if not Path(image.path).is_file():
            missing.append(f"{found.name(image)} ({image.line})")
    if missing:
        raise SettingError(
            "image",
            f"gives {counted(len(missing), 'path')} with no file under {root}: "
            f"{listed(missing, 3)}. To add a folder or an ending, write the column's name in "
            'braces, as in "train/{filename}.jpg".',
        )
    if has_classes:
        _tidy_labels(found)
    found.count_once(key)
    found.report_unlisted()
    return found


def _read_table(
    key: str, root: Path, file: Path, columns: Columns, splits: Splits
) -> Iterator[tuple[str, ImageFile]]:
    is_parquet = file.suffix.lower() == ".parquet"
    rows = _parquet_rows(key, file) if is_parquet else _csv_rows(key, file)
    if (first := next(rows, None)) is None:
        raise SettingError(key, f"names {file}, which has no rows.")
    header = list(first[1])
    # A template alternates between fixed text and the names of columns.
    template = _FIELD.split(columns.image or "")
    if len(template) == 1:
        template = ["", _column("image", columns.image, header), ""]
    template[1::2] = [_column("image", name, header) for name in template[1::2]]
    label = _column("label", columns.label, header)
    domain = _column("domain", columns.domain, header)
    split = "" if splits == "none" else _column("split", columns.split, header)
    # Hugging Face names its files like `train-00000-of-00002.parquet`.
    file_split = splits != "none" and split != domain and split_named(file.stem.split("-")[0])
    locator = None
    for number, row in chain([first], rows):
        place = f"{file.name}:{number}"
        if not (domain_name := _text(row[domain])):
            raise SettingError("domain", f"is empty at {place}. Fill it in, or remove the row.")
        split_name = _text(row[split]) if split not in ("", domain) else file_split or ""
        split_name = split_named(split_name) or split_name or NO_SPLIT
        cell = row[template[1]]
        content = cell.get("bytes") if isinstance(cell, dict) else cell
        if is_unpacked := isinstance(content, bytes):
            path = _unpacked(content)
        else:
            parts = [_text(row[part]) if i % 2 else part for i, part in enumerate(template)]
            if not all(parts[1::2]):
                raise SettingError("image", f"is empty at {place}. Fill it in, or remove the row.")
            written = "".join(parts)
            locator = locator or Locator(written, (root, file.parent))
            is_here = Path(written).is_absolute() and Path(written).is_file()
            path = Path(written) if is_here else locator.path(written)
        yield domain_name, ImageFile(str(path), _text(row[label]), place, split_name, is_unpacked)


def _column(key: str, written: str | None, header: Sequence[str]) -> str:
    """Return the column that the setting `key` names, or else the one with a usual name."""
    if written in header:
        return str(written)
    wanted = _USUAL_NAMES[key] if written is None else (written.casefold(),)
    matches = [name for name in header if name.casefold() in wanted]
    if len(matches) == 1 or (key == "split" and written is None and not matches):
        return "".join(matches)
    if written is not None:
        problem = f"names {written}, which is not a column. {suggest(written, header)}"
    else:
        choices = listed(matches or [name for name in header if name], 20)
        problem = f"is needed, to say which column gives the {key}. Choose from: {choices}."
    raise SettingError(key, problem)


def _text(cell: Any) -> str:
    """Write a cell as a CSV file would have it. Hugging Face stores a path as {path: ...}."""
    cell = cell.get("path") if isinstance(cell, dict) else cell
    if isinstance(cell, float):
        cell = None if cell != cell else int(cell) if cell.is_integer() else cell
    return "" if cell is None else str(cell).strip()


def _tidy_labels(found: FoundImages) -> None:
    """Spell labels as folders and lists do. Among numbers, `NA` and its like mean no label."""
    labels = {image.label for image in chain(*found.domains.values())}
    for label in labels:
        if label.startswith("[") or (_FRACTION.fullmatch(label) and float(label) % 1):
            problem = f"has the value {label[:40]}, which is not a class."
            raise SettingError("label", f"{problem} Name another column, or set task: regression.")
    numbers = {label: _WHOLE_NUMBER.fullmatch(label) for label in labels}
    are_numbers = all(numbers[label] or label.casefold() in _NO_NUMBER for label in labels)
    tidy = {
        label: (str(int(number[1])) if number else "") if are_numbers else class_name(label)
        for label, number in numbers.items()
    }
    for images in found.domains.values():
        images[:] = [replace(image, label=tidy[image.label]) for image in images]


def _csv_rows(key: str, file: Path) -> Iterator[_Row]:
    """Yield each row with its line number. Cells stay text, so `004` keeps its zeros."""
    if file.stat().st_size > MAX_BYTES:
        raise SettingError(key, f"names {file}, which is over the limit of {MAX_BYTES:,} bytes.")
    try:
        with file.open(encoding="utf-8-sig", newline="") as text:
            first = text.readline()
            reader = csv.reader(chain([first], text), delimiter=max(",;\t", key=first.count))
            header = [name.strip() for name in next(reader)]
            if twice := [name for name in header if name and header.count(name) > 1]:
                raise SettingError(key, f"has two columns named {twice[0]}. Rename one.")
            for cells in filter(any, reader):
                if len(cells) != len(header):
                    raise SettingError(
                        key,
                        f"has {counted(len(cells), 'cell')} at {file.name}:{reader.line_num}, but "
                        f"{len(header)} in its header. Correct that row.",
                    )
                yield reader.line_num, dict(zip(header, cells, strict=True))
    except (UnicodeError, csv.Error) as error:
        raise SettingError(key, f"names {file}, which is not UTF-8 CSV: {error}.") from error


def _parquet_rows(key: str, file: Path) -> Iterator[_Row]:
    """Yield each row with its number. Codes get the names that Hugging Face stores for them."""
    import pyarrow
    from pyarrow.parquet import ParquetFile

    try:
        with ParquetFile(file) as table:
            stored = json.loads((table.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
            names = {
                column: dict(enumerate(feature["names"])) | {-1: None}
                for column, feature in stored.get("info", {}).get("features", {}).items()
                if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
            }
            rows = (row for batch in table.iter_batches(256) for row in batch.to_pylist())
            for number, row in enumerate(rows, 1):
                for column in names.keys() & row.keys():
                    row[column] = names[column].get(row[column], row[column])
                yield number, row
    except (pyarrow.ArrowException, ValueError) as error:
        raise SettingError(key, f"names {file}, which is not Parquet: {error}") from error


def _unpacked(content: bytes) -> Path:
    """Return a file in the cache that holds an image from inside a table."""
    digest = content_digest(content)
    path = user_cache_path("latent-study") / "unpacked" / digest[:2] / digest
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
    return path
