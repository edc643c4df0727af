"""Reads the cells of CSV, Parquet, Excel and ARFF files, and of data frames."""

import io
import warnings
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from study.core.errors import SettingError, suggest
from study.core.tasks import announce
from study.core.words import listed
from study.datasets.readers import formats, sheets
from study.datasets.readers.archives import inflated_size, open_inflated, reporting_damage
from study.datasets.readers.delimited import Row, read_delimited, sheet_from_rows
from study.datasets.readers.sheets import Sheet, column_name


@dataclass(frozen=True)
class Layout:
    """What the study file says about its tables. What is None is detected.

    Attributes:
        known_columns: The names of columns that it mentions, which help to find the header.
    """

    known_columns: Collection[str]
    format: str | None
    header: bool | None
    delimiter: str | None
    decimal: str | None
    encoding: str
    sheet: str | None


def read_sheets(paths: Mapping[str, Path], layout: Layout) -> list[Sheet]:
    """Read table files, given by their names for messages, within the limits on all together."""
    kinds = {name: _format(path, layout) for name, path in paths.items()}
    remedies = {name: f"Save it again as {kind}, or set format." for name, kind in kinds.items()}
    size = 0
    for name, path in paths.items():
        with reporting_damage(path, remedies[name]):
            size += inflated_size(path, sheets.MAX_BYTES - size, is_zip=kinds[name] == "xlsx")
        sheets.check_bytes(size)
    tables: list[Sheet] = []
    for name, path in paths.items():
        announce("reading tables", len(tables), len(paths))
        with reporting_damage(path, remedies[name]):
            tables.append(table := _read_sheet(name, path, kinds[name], layout))
        sheets.check_cells(sum(len(sheet.lines) * len(sheet.cells) for sheet in tables))
        is_empty = not (len(table.lines) and table.cells)
        if is_empty or table.has_header != tables[0].has_header:
            problem = "no rows" if is_empty else f"a header unlike {tables[0].name}"
            raise SettingError("path", f"has {name} with {problem}. Save the files alike.")
    announce("reading tables", len(tables), len(paths))
    return tables


def from_frame(name: str, frame: Any) -> Sheet:
    """Convert a pandas data frame with a numeric index to a sheet, with rows numbered from 1."""
    names = sheets.unique_names(name, [column_name(column) for column in frame])
    frame = frame.set_axis(names, axis=1)
    numbers = frame.select_dtypes("number")
    cells = dict(zip(numbers, numbers.astype(float).to_numpy().T, strict=True))
    for column in frame.select_dtypes(exclude="number"):
        cells[column] = _text(frame[column].astype("string").fillna("").tolist())
    return Sheet(name, (frame.index + 1).tolist(), {column: cells[column] for column in names})


def _format(path: Path, layout: Layout) -> str:
    if found := layout.format or formats.format_of(path, formats.TABLE_ENDINGS):
        return found
    if formats.ending(path) in formats.TELLING:
        raise SettingError("path", f"cannot be read as a table. {formats.how_to_read(path)}")
    return "csv"


def _read_sheet(name: str, path: Path, kind: str, layout: Layout) -> Sheet:
    if kind == "parquet":
        return _read_parquet(name, path)
    if kind == "xlsx":
        rows = _worksheet_rows(path, layout)
        return sheet_from_rows(name, rows, layout.known_columns, layout.header, None)
    try:
        with open_inflated(path) as binary, io.TextIOWrapper(binary, layout.encoding) as file:
            if kind == "arff":
                return _read_arff(name, file)
            return read_delimited(name, file, layout.known_columns, layout.header, layout.delimiter)
    except (UnicodeError, LookupError) as error:
        raise SettingError(
            "encoding",
            f"is {layout.encoding}, and {name} cannot be decoded with it: {error}. Save it as CSV "
            "UTF-8, or give its encoding, such as cp1252 or utf-16. If it is not text, set format.",
        ) from error


def _read_parquet(name: str, path: Path) -> Sheet:
    from pyarrow import parquet

    size = parquet.read_metadata(path)
    sheets.check_cells(size.num_rows * size.num_columns)
    sheets.check_bytes(sum(size.row_group(i).total_byte_size for i in range(size.num_row_groups)))
    frame = parquet.read_table(path).to_pandas(ignore_metadata=True)
    return from_frame(
        name, frame.drop(columns="__index_level_0__", errors="ignore").dropna(how="all")
    )


def _worksheet_rows(path: Path, layout: Layout) -> Iterator[Row]:
    """Yield a worksheet's rows as text, so that titles and totals are found as in a CSV file."""
    from openpyxl import load_workbook

    def text(value: object) -> str:
        if isinstance(value, float):
            return repr(value).replace(".", layout.decimal or ".")
        return "" if value is None else str(value)

    with path.open("rb") as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # They are about styles.
        with closing(load_workbook(file, read_only=True, data_only=True)) as book:
            rows, width = [], 0
            for values in _worksheet(path, book, layout.sheet).values:
                rows.append(values)
                width = max(width, len(values), 1)
                sheets.check_cells(width * len(rows))
    for number, values in enumerate(rows, 1):
        yield Row.of(number, [*map(text, values), *[""] * (width - len(values))])


def _worksheet(path: Path, book: Any, wanted: str | None) -> Any:
    by_name = {worksheet.title: worksheet for worksheet in book.worksheets}
    for worksheet in by_name.values():
        worksheet.reset_dimensions()  # Some programs declare a size that cuts rows off.
    if wanted is None:
        filled = [
            title
            for title, worksheet in by_name.items()
            if any(value is not None for row in worksheet.values for value in row)
        ]
        if len(filled) > 1:
            problem = f"is needed, since {path.name} has the sheets {listed(filled)}. Name one."
            raise SettingError("sheet", problem)
        wanted = (filled or list(by_name))[0]
    if wanted not in by_name:
        problem = f"names {wanted}, which is not in {path.name}. {suggest(wanted, by_name)}"
        raise SettingError("sheet", problem)
    return by_name[wanted]


def _read_arff(name: str, file: io.TextIOWrapper) -> Sheet:
    import arff

    lines = (line.removeprefix("\ufeff") for line in file)
    content = arff.load(lines, return_type=arff.DENSE_GEN)
    names = sheets.unique_names(name, [column_name(column) for column, _ in content["attributes"]])
    types = dict(zip(names, (kind for _, kind in content["attributes"]), strict=True))
    rows = []
    for row in content["data"]:
        rows.append(row)
        sheets.check_cells(len(rows) * len(names))
    cells = {
        column: np.array(values, float)
        if types[column] in ("NUMERIC", "REAL", "INTEGER")
        else _text([value or "" for value in values])
        for column, values in zip(names, zip(*rows, strict=True), strict=False)
    }
    nominal = {column for column in names if isinstance(types[column], list)}
    return Sheet(name, range(1, len(rows) + 1), cells, label_is_last=True, categorical=nominal)


def _text(cells: list[str]) -> pa.ChunkedArray:
    return pa.chunked_array([cells], pa.string())
