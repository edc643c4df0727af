"""Reads the cells of CSV, Parquet, Excel and ARFF files, and of data frames."""

import json
import re
import warnings
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import pyarrow as pa

from study.core.errors import SettingError, suggest
from study.core.tasks import announce
from study.core.words import listed
from study.datasets.readers import formats, sheets
from study.datasets.readers.archives import inflated_size, open_text, reporting_damage
from study.datasets.readers.cells import cells_of
from study.datasets.readers.delimited import read_delimited
from study.datasets.readers.grid import Grid, without_padding
from study.datasets.readers.sheets import Cells, Layout, Sheet, column_names

_ATTRIBUTE = re.compile(
    r"""\s*@attribute\s+(?P<name>"[^"]*"|'[^']*'|[^\s{]+)\s*(?P<kind>\{.*\}|[a-z]+).*""",
    re.IGNORECASE | re.DOTALL,
)
_ARFF_TYPES = {"integer": "numeric", "date": "string"}


def read_sheets(paths: Mapping[str, Path], layout: Layout) -> list[Sheet]:
    """Read table files, given by their names for messages, within the limits on all together."""
    kinds = {name: _format(path, layout) for name, path in paths.items()}
    remedies = {name: f"Save it again as {kind}, or set format." for name, kind in kinds.items()}
    size = cells = 0
    for name, path in paths.items():
        with reporting_damage(path, remedies[name]):
            size += inflated_size(path, sheets.MAX_BYTES - size, is_zip=kinds[name] == "xlsx")
        sheets.check_bytes(size)
    readers = {"csv": read_delimited, "parquet": _parquet, "xlsx": _worksheet, "arff": _arff}
    tables: list[Sheet] = []
    for name, path in paths.items():
        announce("reading tables", len(tables), len(paths))
        with reporting_damage(path, remedies[name]):
            tables.append(table := readers[kinds[name]](name, path, layout))
        sheets.check_cells(cells := cells + len(table.lines) * len(table.cells))
        is_empty = not (len(table.lines) and table.cells)
        if is_empty or table.has_header != tables[0].has_header:
            problem = "no rows" if is_empty else f"a header unlike {tables[0].name}"
            raise SettingError("path", f"has {name} with {problem}. Save the files alike.")
    announce("reading tables", len(tables), len(paths))
    numbers = [int(name) for name in layout.named if name.isdecimal()]
    return tables if tables[0].has_header else without_padding(tables, max(numbers, default=0))


def from_frame(name: str, frame: Any) -> Sheet:
    """Convert a pandas data frame with a numeric index to a sheet, with rows numbered from 1."""
    names = column_names(name, [str(column) for column in frame])
    cells = {}
    for column, (_, values) in zip(names, frame.items(), strict=True):
        is_long = values.dtype.kind in "iu" and (values.abs() >= 2**49).any()
        if values.dtype.kind in "fiu" and not is_long:
            cells[column] = Cells(values.to_numpy(float, na_value=float("nan")))
        else:
            if values.dtype == object:
                values = values.map(lambda cell: cell.hex() if isinstance(cell, bytes) else cell)
            text = values.astype("string").fillna("").tolist()
            cells[column] = Cells(text=pa.array(text, pa.string()))
    return Sheet(name, (frame.index + 1).tolist(), cells)


def read_image_parquet(path: Path, unpack: Callable[[bytes], str]) -> Sheet:
    """Read a Parquet file that may hold images, which `unpack` turns into paths.

    Codes get the names that Hugging Face stores for them.
    """
    from pyarrow.parquet import ParquetFile

    def plain(column: str, cell: Any) -> Any:
        cell = (cell.get("bytes") or cell.get("path")) if isinstance(cell, dict) else cell
        if isinstance(cell, bytes):
            return unpack(cell)
        return names[column].get(cell, cell) if column in names and type(cell) is int else cell

    with reporting_damage(path, "Save it again as parquet."), ParquetFile(path) as table:
        sheets.check_cells(table.metadata.num_rows * table.metadata.num_columns)
        stored = json.loads((table.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
        names = {
            column: dict(enumerate(feature["names"])) | {-1: None}
            for column, feature in stored.get("info", {}).get("features", {}).items()
            if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
        }
        columns: dict[str, list[Any]] = {column: [] for column in table.schema_arrow.names}
        for batch in table.iter_batches(256):
            for column, cells in batch.to_pydict().items():
                columns[column] += [plain(column, cell) for cell in cells]
        lines = range(1, table.metadata.num_rows + 1)
    header = column_names(path.name, list(columns))
    return Sheet(path.name, lines, dict(zip(header, map(cells_of, columns.values()), strict=True)))


def _format(path: Path, layout: Layout) -> str:
    if found := layout.format or formats.format_of(path, formats.TABLE_ENDINGS):
        return found
    if formats.ending(path) in formats.TELLING:
        raise SettingError("path", f"cannot be read as a table. {formats.how_to_read(path)}")
    return "csv"


def _parquet(name: str, path: Path, layout: Layout) -> Sheet:
    from pyarrow import parquet

    size = parquet.read_metadata(path)
    sheets.check_cells(size.num_rows * size.num_columns)
    sheets.check_bytes(sum(size.row_group(i).total_byte_size for i in range(size.num_row_groups)))
    frame = parquet.read_table(path).to_pandas(ignore_metadata=True)
    frame = frame.drop(columns="__index_level_0__", errors="ignore")
    return from_frame(name, frame.dropna(how="all"))


def _worksheet(name: str, path: Path, layout: Layout) -> Sheet:
    from openpyxl import load_workbook

    with path.open("rb") as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # They are about styles.
        with closing(load_workbook(file, read_only=True, data_only=True)) as book:
            rows, width = [], 0
            for values in _chosen_sheet(path, book, layout.sheet).values:
                rows.append(["" if value is None else value for value in values])
                width = max(width, len(values), 1)
                sheets.check_cells(width * len(rows))
    grid = Grid(name, enumerate((row + [""] * (width - len(row)) for row in rows), 1), layout)
    columns = list(zip(*grid.rows(), strict=True)) or [()] * width
    return grid.sheet(list(map(cells_of, columns)), None)


def _chosen_sheet(path: Path, book: Any, wanted: str | None) -> Any:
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


def _arff(name: str, path: Path, layout: Layout) -> Sheet:
    import arff

    is_date: list[bool] = []
    lines_read = 0

    def plain(line: str) -> str:
        """liac-arff knows no ranges, dates or comments here, and cuts an integer's fraction off."""
        nonlocal lines_read
        lines_read += 1
        if not (attribute := _ATTRIBUTE.fullmatch(line)):
            return line
        kind = attribute["kind"].lower()
        is_date.append(kind == "date")
        return f"@attribute {attribute['name']} {_ARFF_TYPES.get(kind, attribute['kind'])}"

    with open_text(path, layout.encoding) as file:
        content, rows = arff.load(map(plain, file), return_type=arff.DENSE_GEN), []
        names = column_names(name, [column for column, _ in content["attributes"]])
        try:
            for row in content["data"]:
                rows.append(row)
                sheets.check_cells(len(rows) * len(names))
        except arff.ArffException as error:
            error.line = lines_read
            raise
    types = [kind for _, kind in content["attributes"]]
    return Sheet(
        name,
        range(1, len(rows) + 1),
        dict(zip(names, map(cells_of, zip(*rows, strict=True)), strict=False)),
        label_is_last=True,
        categorical={names[i] for i, kind in enumerate(types) if isinstance(kind, list)},
        dates={column for column, date in zip(names, is_date, strict=True) if date},
    )
