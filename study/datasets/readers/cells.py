"""Turns a table's cells into numbers and categories."""

import re
from collections.abc import Collection
from typing import Literal

import numpy as np
import pandas as pd

from study.core.errors import SettingError
from study.datasets.readers.sheets import MISSING, Sheet

Decimal = Literal[".", ","]
_TRUTH = {"true": "1", "false": "0"}


def _pattern(decimal: str, thousands: str) -> str:
    whole = rf"(?:[1-9]\d{{0,2}}(?:[{thousands} ']\d{{3}})+|\d+)"
    return rf"[-+]?(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:e[-+]?\d+)?"


_NUMBER = {".": _pattern(".", ","), ",": _pattern(",", ".")}


def parse(
    sheet: Sheet, missing: Collection[str], decimal: Decimal | None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The cells as lower-case text ("" where missing), and as numbers (NaN where not one)."""
    blanks = MISSING | {each.strip().casefold() for each in missing}
    written = sheet.cells.select_dtypes(exclude="number")
    text = written.apply(lambda column: _folded(column, blanks))
    mark = decimal or _decimal_mark(sheet, text)
    numbers = sheet.cells.select_dtypes("number").astype(float)
    numbers = numbers.mask(numbers.isin([float(b) for b in blanks if re.fullmatch(r"-?\d+", b)]))
    text = pd.concat([text, numbers.astype("string").fillna("")], axis=1)
    parsed = [_numbers(text[name], mark) for name in written]
    return text[sheet.cells.columns], pd.concat([numbers, *parsed], axis=1)[sheet.cells.columns]


def categories(text: pd.Series, numbers: pd.Series) -> pd.Series:
    """The cells as names, in which 1, 1.0 and 1,0 are one."""
    spelled = {each: f"{each:.15g}" for each in numbers.dropna().unique()}
    return text.where(numbers.isna(), numbers.map(spelled).astype("string"))


def _folded(column: pd.Series, blanks: Collection[str]) -> pd.Series:
    folded = column.str.normalize("NFKC").str.lower().str.replace(r"\s+", " ", regex=True)
    folded = folded.str.replace("−", "-").str.replace("’", "'")
    # A word is the same with a full stop after it, as some files end each row.
    bare = folded.str.replace(r"([^\d\s.])\.$", r"\1", regex=True)
    return bare.mask(folded.isin(blanks) | bare.isin(blanks), "")


def _numbers(text: pd.Series, decimal: str) -> pd.Series:
    plain = text.where(text.str.fullmatch(_NUMBER[decimal]), text.map(_TRUTH).astype("string"))
    thousands = "," if decimal == "." else "."
    plain = plain.str.replace(f"[{thousands} ']", "", regex=True).str.replace(",", ".")
    return pd.Series(
        plain.to_numpy(object, na_value=np.nan).astype(float), text.index, name=text.name
    )


def _decimal_mark(sheet: Sheet, text: pd.DataFrame) -> str:
    """The mark that the file's numbers show. Columns that are mostly not numbers have no say."""
    only: dict[str, str] = {}
    either: dict[str, str] = {}

    def note(found: dict[str, str], mark: str, cells: pd.Series) -> None:
        if len(cells):
            found.setdefault(mark, f"{cells.iloc[0]} at {sheet.name}:{cells.index[0]}")

    for name in text:
        column = text[name][text[name] != ""]
        point, comma = (column.str.fullmatch(_NUMBER[mark]) for mark in ".,")
        if (point | comma).sum() > len(column) / 2:
            note(only, ".", column[point & ~comma])
            note(only, ",", column[comma & ~point])
            for mark in ".,":
                note(either, mark, column[point & comma & column.str.contains(mark, regex=False)])
    if len(only) == 2:
        raise SettingError(
            "path", f"has both {only['.']} and {only[',']}. Write numbers in one way."
        )
    # A point alone, as in 1.234, is a decimal one except in the files of those who write 1,234.
    doubtful = either.get(",") or (either.get(".") if sheet.delimiter == ";" else None)
    if doubtful and not only:
        raise SettingError(
            "decimal", f'is needed, since {doubtful} can be read in two ways. Set it to "." or ",".'
        )
    return next(iter(only), ".")
