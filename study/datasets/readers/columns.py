"""Joins the columns of several table files, and reads each as numbers or as names."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

import numpy as np

from study.core.data import Array
from study.core.errors import SettingError, suggest
from study.datasets.names import LetterCase, if_distinct, lower_name, named, one_spelling
from study.datasets.readers.cells import Column, decimal_mark
from study.datasets.readers.sheets import Cells, Layout, Sheet


class Columns:
    """The rows of several tables, one after the other. Where one lacks a column, it is missing.

    Attributes:
        header: The names of the widest table's columns.
        chosen: A mask of the rows that are read. All are, unless it is set.
        not_missing: For some columns, one of the usual marks for a missing value that is a word.
    """

    def __init__(self, tables: Sequence[Sheet], layout: Layout, letter_case: LetterCase) -> None:
        self.tables, self._layout, self._letter_case = tables, layout, letter_case
        self.widest = max(tables, key=lambda sheet: len(sheet.cells))
        self.header = list(self.widest.cells)
        self.chosen: Array | slice = slice(None)
        self.not_missing: Mapping[str, str] = {}
        self._marks = [layout.decimal or "."] * len(tables)

    def find(self, key: str, written: str) -> str:
        """Return the column that the setting `key` names: in any letter case, or by its number."""
        for name in (written, lower_name(written)):
            if name in self.widest.cells:
                return name
        if written.isdecimal() and 1 <= int(written) <= len(self.header):
            return self.header[int(written) - 1]
        if len(matches := named(written, self.header)) == 1:
            return matches[0]
        hint = suggest(written, self.header[:50])
        raise SettingError(key, f"names {written}, which is not a column. {hint}")

    def take_decimal_marks_from(self, names: Collection[str]) -> None:
        """Let these columns decide each file's decimal mark, unless the study file gives it."""
        if not self._layout.decimal:
            self._marks = [decimal_mark(t, names, self._layout.missing) for t in self.tables]

    @property
    def places(self) -> Array:
        """The file and line of each row, such as `amazon.csv:12`."""
        return self._all_places[self.chosen]

    def for_each_row(self, by_table: Sequence[str]) -> Array:
        """Repeat a value of each table for its rows."""
        sizes = [len(sheet.lines) for sheet in self.tables]
        return np.repeat(np.array(by_table, object), sizes)[self.chosen]

    def numbers(self, name: str) -> tuple[Array, Array]:
        """Return each cell's number or NaN, and a mask of the cells that are words."""
        parts = [column.numbers() for column in self._parts(name)]
        numbers = np.concatenate([numbers for numbers, _ in parts])
        words = [np.zeros(len(own), bool) if mask is None else mask for own, mask in parts]
        return numbers[self.chosen], np.concatenate(words)[self.chosen]

    def written(self, name: str) -> Array:
        """Return each cell as its own file spells it, or "" if it is missing."""
        return np.concatenate([column.names()[0] for column in self._parts(name)])[self.chosen]

    def names(self, name: str) -> tuple[Array, dict[str, str]]:
        """Return each cell's name, with one spelling for each value, and their keys."""
        parts = [column.names() for column in self._parts(name)]
        by_file = {sheet.name: keys for sheet, (_, keys) in zip(self.tables, parts, strict=True)}
        values = one_spelling(by_file, self._letter_case, f"the cells of the column {name}")
        cells = np.concatenate([cells for cells, _ in parts])[self.chosen]
        if any(text != value for text, value in values.items()):
            cells = np.array([values.get(cell, "") for cell in cells], object)
        keys = {text: key for _, own in parts for text, key in own.items()}
        return cells, if_distinct({value: keys[value] for value in values.values()})

    def verbatim(self, name: str) -> Array:
        """Return the text of each cell, of which none is taken for a missing value."""
        parts = [column.verbatim() for column in self._parts(name)]
        return np.array([cell.strip() for cell in np.concatenate(parts)[self.chosen]], object)

    def required(self, key: str, name: str) -> Array:
        """Return the names in the column of the setting `key`, of which every row needs one."""
        cells = self.names(name)[0]
        self.refuse(key, name, cells == "", f"Give every row a {key}.")
        return cells

    def groups(self, names: Sequence[str]) -> Array:
        """Return the name of each row's group, which these columns give together."""
        start = self.for_each_row([""] * len(self.tables))
        return sum((self.required("group", name) + "\n" for name in names), start)

    def classes(self, name: str) -> tuple[Array, dict[str, str]]:
        """Return `names` for a column of labels, in which `-` is a label only beside `+`."""
        cells, keys = self.names(name)
        cells = cells if "+" in cells else np.where(cells == "-", "", cells)
        numbers, is_word = self.numbers(name)
        if (is_word & (cells != "")).sum() < (~np.isnan(numbers)).sum():
            remedy = (
                "Classes are whole numbers or text. Or set positive_above, or task: regression."
            )
            self.refuse("label", name, numbers % 1 > 0, remedy)
        return cells, keys

    def values(self, key: str, name: str, remedy: str = "Use numbers alone.") -> Array:
        """Return a column that must hold numbers, with NaN for a missing one."""
        numbers, is_word = self.numbers(name)
        if is_word.any():
            self.refuse(key, name, is_word & (self.written(name) != "-"), remedy)
        self.refuse(key, name, np.abs(numbers) > 1e30, "That is too large. Correct it.")
        return numbers

    def refuse(self, key: str, name: str, mask: Array, remedy: str) -> None:
        """Raise an error that quotes the first of the cells in `mask`, if there are any."""
        if mask.any():
            cell, place = self.verbatim(name)[mask.argmax()], self.places[mask.argmax()]
            what = repr(cell[:40]) if cell else "an empty cell"
            raise SettingError(
                key, f"cannot be used with {what} in the column {name} at {place}. {remedy}"
            )

    @cached_property
    def _all_places(self) -> Array:
        return np.array([f"{t.name}:{line}" for t in self.tables for line in t.lines], object)

    def _parts(self, name: str) -> list[Column]:
        return [
            Column(
                sheet.cells.get(name) or Cells(np.full(len(sheet.lines), np.nan)),
                mark,
                self._layout.missing,
                self.not_missing.get(name, ""),
            )
            for sheet, mark in zip(self.tables, self._marks, strict=True)
        ]
