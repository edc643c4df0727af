"""A table with a domain column, or a folder with one table per domain."""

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
Kinds = Mapping[str, list[str] | None]
_USUAL_LABELS = ("label", "class", "target", "y")
_MOST_CATEGORIES, _MOST_DOMAINS = 1000, 1000


class Table(FileKind):
    """Columns go by name in any letter case, or by number from 1. Text columns become one-hot.

    How the file is read is marked `LOCATION`: what comes of it is in the run ids as content.
    """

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
        paths = [self.path] if self.path.is_file() else domain_files(self.path, sheets.SUFFIXES)
        found = self._sheets(paths)
        widest = max(found, key=lambda sheet: sheet.cells.shape[1])
        columns = list(widest.cells)
        label = self._label_column(widest)
        domain = _find("domain", self.domain or "domain", columns) if len(paths) == 1 else None
        if self.domain and not domain:
            raise SettingError("domain", "is for one file. In a folder each file is a domain.")
        ignored = {label, domain, *(_find("ignore", name, columns) for name in self.ignore)}
        features = [name for name in columns if name not in ignored]
        if not features:
            raise SettingError("path", "has no column beside the label and the domain. Add one.")
        for sheet in found:
            if lacking := [name for name in features if name not in sheet.cells]:
                raise SettingError(
                    "path",
                    f"has {widest.name} with the column {lacking[0]}, and {sheet.name} without. "
                    "Give every file the same columns, or list it under ignore.",
                )

        parsed = [parse(sheet, self.missing, self.decimal) for sheet in found]
        text, numbers = (
            pd.concat(part, keys=[s.name for s in found]) for part in zip(*parsed, strict=True)
        )
        listed = {_find("categorical", name, columns) for name in self.categorical}
        kinds = {name: _categories(text[name], numbers[name], name in listed) for name in features}
        x = _encoded(text, numbers, kinds)
        y = self._labels(text[label].fillna(""), numbers[label])
        if domain:
            names = _domains(widest.cells[domain], categories(text[domain], numbers[domain]))
        else:
            names = np.repeat([path.stem for path in paths], [len(each.cells) for each in found])
        lines = np.array([f"{file}:{line}" for file, line in text.index])
        rows = {str(name): names == name for name in sorted(set(names), key=str.casefold)}
        return {
            n: Domain(x[at], y[at], lines[at].tolist(), columns=kinds) for n, at in rows.items()
        }

    def read_new(self, path: Path, columns: Kinds | None) -> Domain:
        assert columns
        return self._new_rows(self._sheets([path], also_named=columns)[0], columns)

    def encode(self, frame: pd.DataFrame, columns: Kinds) -> Array:
        """New rows from a data frame with the table's columns."""
        return self._new_rows(sheets.from_frame("data", frame.reset_index(drop=True)), columns).x

    def _new_rows(self, sheet: Sheet, columns: Kinds) -> Domain:
        """A category that training never saw is all zeros, as a missing one is."""
        if lacking := [name for name in columns if name not in sheet.cells]:
            raise SettingError("path", f"lacks the column {lacking[0]}, which the model needs.")
        text, numbers = (
            pd.concat([part], keys=[sheet.name])
            for part in parse(sheet, self.missing, self.decimal)
        )
        lines = [f"{file}:{line}" for file, line in text.index]
        return Domain(_encoded(text, numbers, columns), np.full(len(lines), ""), lines)

    def _sheets(self, paths: list[Path], also_named: Iterable[str] = ()) -> list[Sheet]:
        size = sum(path.stat().st_size for path in paths)
        if size > sheets.MAX_BYTES:
            raise SettingError(
                "path",
                f"has {size:,} bytes of tables, and the limit is {sheets.MAX_BYTES:,}. Use fewer "
                "rows, or save the numbers as .npz for kind: features.",
            )
        named = {
            column_name(n)
            for n in (self.label, self.domain, *also_named)
            if n and not n.isdecimal()
        }
        found: list[Sheet] = []
        for path in paths:
            found.append(sheets.read_sheet(path, named, self.header, self.delimiter, self.encoding))
            sheets.check_cells(sum(each.cells.size for each in found))
            if found[-1].has_header != found[0].has_header or found[-1].cells.empty:
                problem = "no rows" if found[-1].cells.empty else f"a header unlike {found[0].name}"
                raise SettingError("path", f"has {path.name} with {problem}. Save the files alike.")
        return found

    def _label_column(self, sheet: Sheet) -> str:
        columns = list(sheet.cells)
        if self.label is not None:
            return _find("label", self.label, columns)
        usual = [name for name in columns if name in _USUAL_LABELS]
        if sheet.has_header and len(usual) != 1:
            raise SettingError("label", f"is needed. Name one of: {', '.join(columns[:50])}.")
        return str(usual[0] if usual else columns[-1])

    def _labels(self, text: pd.Series, numbers: pd.Series) -> Array:
        if self.positive_above is not None:
            _refuse_any("positive_above", text[numbers.isna() & (text != "")], "Use numbers alone.")
            numbers = (numbers > self.positive_above).astype(float).where(numbers.notna())
        remedy = "Labels are classes: use whole numbers or text, or set positive_above."
        _refuse_any("label", text[numbers % 1 > 0], remedy)
        return np.array(categories(text, numbers).tolist())


def _find(key: str, given: str, columns: list[str]) -> str:
    if column_name(given) in columns:
        return column_name(given)
    if given.isdecimal() and 1 <= int(given) <= len(columns):
        return columns[int(given) - 1]
    raise SettingError(key, f"names {given}, which is no column. {suggest(given, columns[:50])}")


def _encoded(text: pd.DataFrame, numbers: pd.DataFrame, kinds: Kinds) -> Array:
    """A feature for each column of numbers and for each category. A missing category is zeros."""
    check_size("path", len(text) * sum(len(each or [0]) for each in kinds.values()))
    parts = []
    for name, distinct in kinds.items():
        cells, values = text[name], numbers[name]
        if distinct is None:
            remedy = "The column holds numbers: correct the cell, or list its text under missing."
            words = cells[values.isna() & (cells != "")]
            _refuse_any("path", words, f"{remedy} A column of categories goes under categorical.")
            _refuse_any("path", cells[values.abs() > 1e30], "That is too large. Correct it.")
            parts.append(values.to_numpy(np.float32)[:, None])
        else:
            codes = pd.Index(distinct).get_indexer(categories(cells, values))
            parts.append((codes[:, None] == np.arange(len(distinct))).astype(np.float32))
    return np.hstack(parts)


def _categories(text: pd.Series, numbers: pd.Series, categorical: bool) -> list[str] | None:
    """None for a column of numbers."""
    words = text[numbers.isna() & (text != "")]
    if not categorical and (words.empty or numbers.count() > len(words)):
        return None
    distinct = sorted(set(categories(text, numbers)) - {""})
    if len(distinct) > _MOST_CATEGORIES or (
        not categorical and _is_no_category(distinct, len(text))
    ):
        raise SettingError(
            "path",
            f"has the column {text.name} with {len(distinct):,} different texts, such as "
            f"{distinct[0][:40]!r}. List it under ignore, write it as plain numbers or, for up to "
            f"{_MOST_CATEGORIES:,} categories, list it under categorical.",
        )
    return distinct


def _is_no_category(distinct: list[str], rows: int) -> bool:
    """Identifiers, dates, and numbers with units would become one-hot without a word."""
    have_digits = all(any(map(str.isdigit, each)) for each in distinct)
    return len(distinct) > (12 if have_digits else max(20, rows / 4))


def _domains(written: pd.Series, names: pd.Series) -> Array:
    """Each row's domain, spelled as it first was."""
    _refuse_any("domain", names[names == ""], "Give every row a domain.")
    first: Iterable[tuple[str, object]] = zip(names[::-1], written[::-1], strict=True)
    spelled = {
        name: normalize("NFKC", str(cell)) if name[0].isalpha() else name for name, cell in first
    }
    if not 2 <= len(spelled) <= _MOST_DOMAINS:
        problem = f"is a column with {len(spelled):,} values. It needs 2 to {_MOST_DOMAINS:,}."
        raise SettingError("domain", problem)
    return np.array([spelled[name] for name in names])


def _refuse_any(key: str, cells: pd.Series, remedy: str) -> None:
    if len(cells):
        file, line = cells.index[0]
        found = f"{cells.iloc[0][:40]!r} in the column {cells.name} at {file}:{line}"
        raise SettingError(key, f"cannot be used with {found}. {remedy}")
