"""The `table` kind of data: a table with a domain column, or one table per domain."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated
from unicodedata import normalize

import numpy as np
import pandas as pd
from pydantic import Field

from study.core.data import Array
from study.core.errors import SettingError, suggest
from study.core.settings import Mark
from study.datasets.domain import Domain, Files, check_size
from study.datasets.observed import FileKind
from study.datasets.readers import sheets
from study.datasets.readers.cells import Decimal, categories, parse
from study.datasets.readers.domain_files import domain_files
from study.datasets.readers.sheets import Sheet, column_name
from study.datasets.scaling import Scale

Columns = Annotated[tuple[str, ...], Mark.LOCATION]
ColumnCategories = Mapping[str, list[str] | None]
"""The categories of each feature column, or None for a numeric column."""
_USUAL_LABELS = ("label", "class", "target", "y")
_MAX_CATEGORIES, _MAX_DOMAINS = 1000, 1000


class Table(FileKind):
    """A CSV, TSV or Parquet table with a domain column, or a folder with one table per domain.

    Name a column by its header in any letter case, or by its number, starting from 1. Text columns
    are one-hot encoded.

    Attributes:
        domain: The column that holds each row's domain, when `path` is a single file. The default
            is the column named `domain`.
        label: The label column. The default is the column named `label`, `class`, `target` or `y`,
            or the last column if there is no header.
        positive_above: If it is set, a label above this number becomes 1, and any other becomes 0.
        categorical: Numeric columns to one-hot encode as categories.
        ignore: Columns to leave out.
        missing: More texts that mean a missing value, in addition to an empty cell, `?`, `-`, `.`,
            `NA`, `N/A`, `#N/A`, `NaN` and `null`.
        header: Whether the table has a row of column names. By default this is detected.
        delimiter: The character between cells. By default it is detected.
        decimal: The decimal mark, "." or ",". By default it is detected.
        encoding: The text encoding, such as `utf-8`, `cp1252` or `utf-16`.
        scale: How features are standardised: `pooled` over all domains (the default here),
            `per_domain`, or `none`.
    """

    # The settings for reading are marked LOCATION, because run ids hash the parsed content.
    domain: Annotated[str | None, Mark.LOCATION] = None
    label: Annotated[str | None, Mark.LOCATION] = None
    positive_above: Annotated[float | None, Mark.LOCATION] = None
    categorical: Columns = ()
    ignore: Columns = ()
    missing: Columns = ()
    header: Annotated[bool | None, Mark.LOCATION] = None
    delimiter: Annotated[str | None, Field(min_length=1, max_length=1), Mark.LOCATION] = None
    decimal: Annotated[Decimal | None, Mark.LOCATION] = None
    encoding: Annotated[str, Mark.LOCATION] = "utf-8"
    scale: Scale = "pooled"

    def read(self) -> Files:
        """Read the tables, encode their columns, and split the rows by domain."""
        paths = [self.path] if self.path.is_file() else domain_files(self.path, sheets.SUFFIXES)
        tables = self._read_sheets(paths)
        widest = max(tables, key=lambda sheet: sheet.cells.shape[1])
        columns = list(widest.cells)
        label = self._label_column(widest)
        domain = (
            _find_column("domain", self.domain or "domain", columns) if len(paths) == 1 else None
        )
        if self.domain and not domain:
            raise SettingError("domain", "is for one file. In a folder each file is a domain.")
        ignored = {label, domain, *(_find_column("ignore", name, columns) for name in self.ignore)}
        features = [name for name in columns if name not in ignored]
        if not features:
            raise SettingError("path", "has no column beside the label and the domain. Add one.")
        for sheet in tables:
            if lacking := [name for name in features if name not in sheet.cells]:
                raise SettingError(
                    "path",
                    f"has {widest.name} with the column {lacking[0]}, and {sheet.name} without. "
                    "Give every file the same columns, or list it under ignore.",
                )

        parsed = [parse(sheet, self.missing, self.decimal) for sheet in tables]
        text, numbers = (
            pd.concat(part, keys=[sheet.name for sheet in tables])
            for part in zip(*parsed, strict=True)
        )
        listed = {_find_column("categorical", name, columns) for name in self.categorical}
        column_categories = {
            name: _column_categories(text[name], numbers[name], name in listed) for name in features
        }
        x = _encode_features(text, numbers, column_categories)
        y = self._labels(text[label].fillna(""), numbers[label])
        if domain:
            names = _domain_names(widest.cells[domain], categories(text[domain], numbers[domain]))
        else:
            names = np.repeat([path.stem for path in paths], [len(sheet.cells) for sheet in tables])
        lines = np.array([f"{file}:{line}" for file, line in text.index])
        masks = {str(name): names == name for name in sorted(set(names), key=str.casefold)}
        return {
            name: Domain(x[mask], y[mask], lines[mask].tolist(), columns=column_categories)
            for name, mask in masks.items()
        }

    def read_new(self, path: Path, columns: ColumnCategories | None) -> Domain:
        """Read one table for a trained model to predict, with the columns it was trained on."""
        assert columns
        return self._new_rows(self._read_sheets([path], also_named=columns)[0], columns)

    def encode(self, frame: pd.DataFrame, columns: ColumnCategories) -> Array:
        """Encode a data frame that has the training table's columns as (rows, features)."""
        return self._new_rows(sheets.from_frame("data", frame.reset_index(drop=True)), columns).x

    def _new_rows(self, sheet: Sheet, columns: ColumnCategories) -> Domain:
        """Encode a sheet. A category that training never saw is all zeros, like a missing one."""
        if lacking := [name for name in columns if name not in sheet.cells]:
            raise SettingError("path", f"lacks the column {lacking[0]}, which the model needs.")
        text, numbers = (
            pd.concat([part], keys=[sheet.name])
            for part in parse(sheet, self.missing, self.decimal)
        )
        lines = [f"{file}:{line}" for file, line in text.index]
        return Domain(_encode_features(text, numbers, columns), np.full(len(lines), ""), lines)

    def _read_sheets(self, paths: list[Path], also_named: Iterable[str] = ()) -> list[Sheet]:
        size = sum(path.stat().st_size for path in paths)
        if size > sheets.MAX_BYTES:
            raise SettingError(
                "path",
                f"has {size:,} bytes of tables, and the limit is {sheets.MAX_BYTES:,}. Use fewer "
                "rows, or save the numbers as .npz for kind: features.",
            )
        known_columns = {
            column_name(name)
            for name in (self.label, self.domain, *also_named)
            if name and not name.isdecimal()
        }
        tables: list[Sheet] = []
        for path in paths:
            tables.append(
                sheets.read_sheet(path, known_columns, self.header, self.delimiter, self.encoding)
            )
            sheets.check_cells(sum(sheet.cells.size for sheet in tables))
            if tables[-1].has_header != tables[0].has_header or tables[-1].cells.empty:
                problem = (
                    "no rows" if tables[-1].cells.empty else f"a header unlike {tables[0].name}"
                )
                raise SettingError("path", f"has {path.name} with {problem}. Save the files alike.")
        return tables

    def _label_column(self, sheet: Sheet) -> str:
        columns = list(sheet.cells)
        if self.label is not None:
            return _find_column("label", self.label, columns)
        usual = [name for name in columns if name in _USUAL_LABELS]
        if sheet.has_header and len(usual) != 1:
            raise SettingError("label", f"is needed. Name one of: {', '.join(columns[:50])}.")
        return str(usual[0] if usual else columns[-1])

    def _labels(self, text: pd.Series, numbers: pd.Series) -> Array:
        if self.positive_above is not None:
            _refuse_cells(
                "positive_above", text[numbers.isna() & (text != "")], "Use numbers alone."
            )
            numbers = (numbers > self.positive_above).astype(float).where(numbers.notna())
        remedy = "Labels are classes: use whole numbers or text, or set positive_above."
        _refuse_cells("label", text[numbers % 1 > 0], remedy)
        return np.array(categories(text, numbers).tolist())


def _find_column(key: str, written: str, columns: list[str]) -> str:
    if column_name(written) in columns:
        return column_name(written)
    if written.isdecimal() and 1 <= int(written) <= len(columns):
        return columns[int(written) - 1]
    raise SettingError(
        key, f"names {written}, which is not a column. {suggest(written, columns[:50])}"
    )


def _encode_features(text: pd.DataFrame, numbers: pd.DataFrame, columns: ColumnCategories) -> Array:
    """Return one feature per numeric column and one per category, as (rows, features).

    A missing category is all zeros.
    """
    check_size("path", len(text) * sum(len(names or [0]) for names in columns.values()))
    parts = []
    for name, distinct in columns.items():
        cells, values = text[name], numbers[name]
        if distinct is None:
            remedy = "The column holds numbers: correct the cell, or list its text under missing."
            words = cells[values.isna() & (cells != "")]
            _refuse_cells("path", words, f"{remedy} A column of categories goes under categorical.")
            _refuse_cells("path", cells[values.abs() > 1e30], "That is too large. Correct it.")
            parts.append(values.to_numpy(np.float32)[:, None])
        else:
            codes = pd.Index(distinct).get_indexer(categories(cells, values))
            parts.append((codes[:, None] == np.arange(len(distinct))).astype(np.float32))
    return np.hstack(parts)


def _column_categories(text: pd.Series, numbers: pd.Series, categorical: bool) -> list[str] | None:
    """Return a column's sorted categories, or None if it is numeric."""
    words = text[numbers.isna() & (text != "")]
    if not categorical and (words.empty or numbers.count() > len(words)):
        return None
    distinct = sorted(set(categories(text, numbers)) - {""})
    if len(distinct) > _MAX_CATEGORIES or (
        not categorical and _has_too_many_values(distinct, len(text))
    ):
        raise SettingError(
            "path",
            f"has the column {text.name} with {len(distinct):,} different texts, such as "
            f"{distinct[0][:40]!r}. List it under ignore, write it as plain numbers or, for up to "
            f"{_MAX_CATEGORIES:,} categories, list it under categorical.",
        )
    return distinct


def _has_too_many_values(distinct: list[str], rows: int) -> bool:
    """Detect identifiers, dates and numbers with units, which must not silently become one-hot."""
    have_digits = all(any(map(str.isdigit, value)) for value in distinct)
    return len(distinct) > (12 if have_digits else max(20, rows / 4))


def _domain_names(written: pd.Series, names: pd.Series) -> Array:
    """Return each row's domain, spelled as in the first row of that domain."""
    _refuse_cells("domain", names[names == ""], "Give every row a domain.")
    last_to_first: Iterable[tuple[str, object]] = zip(names[::-1], written[::-1], strict=True)
    spellings = {
        name: normalize("NFKC", str(cell)) if name[0].isalpha() else name
        for name, cell in last_to_first
    }
    if not 2 <= len(spellings) <= _MAX_DOMAINS:
        problem = f"is a column with {len(spellings):,} values. It needs 2 to {_MAX_DOMAINS:,}."
        raise SettingError("domain", problem)
    return np.array([spellings[name] for name in names])


def _refuse_cells(key: str, cells: pd.Series, remedy: str) -> None:
    """Raise an error that quotes the first of these cells, if there are any."""
    if len(cells):
        file, line = cells.index[0]
        place = f"{cells.iloc[0][:40]!r} in the column {cells.name} at {file}:{line}"
        raise SettingError(key, f"cannot be used with {place}. {remedy}")
