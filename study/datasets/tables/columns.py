"""The parsed columns of one or more tables, and how they become features, labels and domains."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from unicodedata import normalize

import numpy as np

from study.core.data import Array
from study.core.errors import SettingError
from study.datasets.domain import check_size
from study.datasets.readers.cells import Column
from study.datasets.readers.sheets import Sheet

ColumnCategories = Mapping[str, list[str] | None]
"""The categories of each feature column, or None for a numeric column."""
_MAX_CATEGORIES, _MAX_DOMAINS = 1000, 1000


@dataclass(frozen=True)
class Columns:
    """The rows of several tables, one table after the other.

    Attributes:
        places: The file and line of each row, such as `amazon.csv:12`.
    """

    cells: Mapping[str, Column]
    places: Array

    @classmethod
    def joined(cls, tables: Sequence[Sheet], parsed: Sequence[Mapping[str, Column]]) -> "Columns":
        """Join tables. Where one lacks a column, those cells are missing."""
        blanks = [Column(np.full(len(sheet.lines), np.nan)) for sheet in tables]
        cells = {
            name: Column.joined([part.get(name, blanks[i]) for i, part in enumerate(parsed)])
            for name in dict.fromkeys(name for part in parsed for name in part)
        }
        places = [f"{sheet.name}:{line}" for sheet in tables for line in sheet.lines]
        return cls(cells, np.array(places, object))

    def only(self, mask: Array) -> "Columns":
        """Return the rows for which `mask` is True."""
        if mask.all():
            return self
        return Columns({name: c.only(mask) for name, c in self.cells.items()}, self.places[mask])

    def categories(self, name: str, categorical: bool) -> list[str] | None:
        """Return a column's sorted categories, or None if it is numeric."""
        column = self.cells[name]
        words = 0 if column.words is None else column.is_word().sum()
        if not categorical and (not words or (~np.isnan(column.numbers)).sum() > words):
            return None
        distinct = sorted(set(column.categories()) - {""})
        if len(distinct) > _MAX_CATEGORIES or (
            not categorical and _has_too_many_values(distinct, len(self.places))
        ):
            raise SettingError(
                "path",
                f"has the column {name} with {len(distinct):,} different texts, such as "
                f"{distinct[0][:40]!r}. List it under ignore, write it as plain numbers or, for up "
                f"to {_MAX_CATEGORIES:,} categories, list it under categorical.",
            )
        return distinct

    def values(self, columns: ColumnCategories) -> Array:
        """Return each cell's number, or its category's position or -1, as (rows, columns)."""
        check_size("path", len(self.places) * sum(len(names or [0]) for names in columns.values()))
        values = np.empty((len(columns), len(self.places)), np.float32)
        for row, (name, distinct) in zip(values, columns.items(), strict=True):
            column = self.cells[name]
            if distinct is None:
                remedy = (
                    "The column holds numbers: correct the cell, or list its text under missing. "
                    "A column of categories goes under categorical."
                )
                self._refuse("path", name, column.is_word(), remedy)
                too_large = np.abs(column.numbers) > 1e30
                self._refuse("path", name, too_large, "That is too large. Correct it.")
                row[:] = column.numbers
            else:
                positions = {category: i for i, category in enumerate(distinct)}
                row[:] = [positions.get(category, -1) for category in column.categories()]
        return np.ascontiguousarray(values.T)

    def labels(self, name: str, positive_above: float | None) -> Array:
        """Return a column as labels. `-` is a label beside `+`, and otherwise a missing value."""
        column = self.cells[name]
        if column.words is not None and "+" not in column.words:
            column = Column(column.numbers, np.where(column.words == "-", "", column.words))
        if positive_above is not None:
            self._refuse("positive_above", name, column.is_word(), "Use numbers alone.")
            numbers = column.numbers
            column = Column(np.where(np.isnan(numbers), np.nan, numbers > positive_above))
        remedy = "Classes are whole numbers or text. Or set positive_above, or task: regression."
        self._refuse(
            "label", name, np.abs(column.numbers) > np.abs(np.trunc(column.numbers)), remedy
        )
        return np.array(column.categories().tolist())

    def numbers(self, key: str, names: Sequence[str], allow_missing: bool) -> Array:
        """Return the columns that the setting `key` names, as numbers (rows, columns)."""
        for name in names:
            column = self.cells[name]
            self._refuse(key, name, column.is_word() & (column.text() != "-"), "Use numbers alone.")
            self._refuse(key, name, np.abs(column.numbers) > 1e30, "That is too large. Correct it.")
            if not allow_missing:
                self._refuse(key, name, np.isnan(column.numbers), "Give every row a value.")
        return np.stack([self.cells[name].numbers for name in names], axis=1).astype(np.float64)

    def binary_tasks(self, names: Sequence[str], positive_above: float | None) -> Array:
        """Return several label columns as 0, 1 or NaN, (rows, columns)."""
        y = self.numbers("label", names, allow_missing=True)
        if positive_above is not None:
            return np.where(np.isnan(y), np.nan, y > positive_above)
        remedy = (
            "Several label columns must hold 0 or 1. Or set task: regression or positive_above."
        )
        for name, column in zip(names, y.T, strict=True):
            self._refuse("label", name, (column != 0) & (column != 1) & ~np.isnan(column), remedy)
        return y

    def domains(self, name: str, written: Sequence[object]) -> Array:
        """Return each row's domain, spelled as in the first of its `written` cells."""
        names = self.cells[name].categories()
        self._refuse("domain", name, names == "", "Give every row a domain.")
        first_cells = dict(zip(names[::-1], written[::-1], strict=True))
        spellings = {
            folded: normalize("NFKC", str(cell).strip()) if folded[0].isalpha() else folded
            for folded, cell in first_cells.items()
        }
        if not 2 <= len(spellings) <= _MAX_DOMAINS:
            problem = f"is a column with {len(spellings):,} values. It needs 2 to {_MAX_DOMAINS:,}."
            raise SettingError("domain", problem)
        return np.array([spellings[folded] for folded in names])

    def _refuse(self, key: str, name: str, mask: Array, remedy: str) -> None:
        """Raise an error that quotes the first of the cells in `mask`, if there are any."""
        if mask.any():
            cell = self.cells[name].only(mask).categories()[0]
            place = f"{cell[:40]!r} in the column {name} at {self.places[mask.argmax()]}"
            raise SettingError(key, f"cannot be used with {place}. {remedy}")


def one_hot(values: Array, columns: ColumnCategories) -> Array:
    """Return the result of `Columns.values` with one feature for each category.

    A missing category is all zeros, and so is one that is not in `columns`.
    """
    if all(distinct is None for distinct in columns.values()):
        return values
    parts = [
        column[None] if distinct is None else column == np.arange(len(distinct))[:, None]
        for column, distinct in zip(values.T, columns.values(), strict=True)
    ]
    return np.ascontiguousarray(np.concatenate(parts, dtype=np.float32).T)


def _has_too_many_values(distinct: list[str], rows: int) -> bool:
    """Detect identifiers, dates and numbers with units, which must not silently become one-hot."""
    have_digits = all(any(map(str.isdigit, value)) for value in distinct)
    return len(distinct) > (12 if have_digits else max(20, rows / 4))
