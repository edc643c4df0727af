"""Turns a table's cells into numbers and categories."""

import re
from collections.abc import Collection
from typing import Literal

import numpy as np
import pandas as pd

from study.core.errors import SettingError
from study.datasets.readers.sheets import MISSING, Sheet

Decimal = Literal[".", ","]
_BOOLEANS = {"true": "1", "false": "0"}


def _number_pattern(decimal: str, thousands: str) -> str:
    whole = rf"(?:[1-9]\d{{0,2}}(?:[{thousands} ']\d{{3}})+|\d+)"
    return rf"[-+]?(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:e[-+]?\d+)?"


_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}


def parse(
    sheet: Sheet, missing: Collection[str], decimal: Decimal | None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return a table's cells twice: as lower-case text, and as numbers.

    Missing cells are "" in the text. Cells that are not numbers are NaN in the numbers.

    Args:
        missing: More texts that mean a missing value.
        decimal: The decimal mark, or None to detect it.
    """
    blanks = MISSING | {word.strip().casefold() for word in missing}
    text_cells = sheet.cells.select_dtypes(exclude="number")
    text = text_cells.apply(lambda column: _normalised(column, blanks))
    mark = decimal or _decimal_mark(sheet, text)
    numbers = sheet.cells.select_dtypes("number").astype(float)
    numbers = numbers.mask(
        numbers.isin([float(blank) for blank in blanks if re.fullmatch(r"-?\d+", blank)])
    )
    text = pd.concat([text, numbers.astype("string").fillna("")], axis=1)
    parsed = [_parse_numbers(text[name], mark) for name in text_cells]
    return text[sheet.cells.columns], pd.concat([numbers, *parsed], axis=1)[sheet.cells.columns]


def categories(text: pd.Series, numbers: pd.Series) -> pd.Series:
    """Return the cells as category names, in which 1, 1.0 and 1,0 are the same category."""
    names = {number: f"{number:.15g}" for number in numbers.dropna().unique()}
    return text.where(numbers.isna(), numbers.map(names).astype("string"))


def _normalised(column: pd.Series, blanks: Collection[str]) -> pd.Series:
    folded = column.str.normalize("NFKC").str.lower().str.replace(r"\s+", " ", regex=True)
    folded = folded.str.replace("−", "-").str.replace("’", "'")
    # Some files end each row with a full stop, so one that follows a word is dropped.
    bare = folded.str.replace(r"([^\d\s.])\.$", r"\1", regex=True)
    return bare.mask(folded.isin(blanks) | bare.isin(blanks), "")


def _parse_numbers(text: pd.Series, decimal: str) -> pd.Series:
    plain = text.where(text.str.fullmatch(_NUMBER[decimal]), text.map(_BOOLEANS).astype("string"))
    thousands = "," if decimal == "." else "."
    plain = plain.str.replace(f"[{thousands} ']", "", regex=True).str.replace(",", ".")
    return pd.Series(
        plain.to_numpy(object, na_value=np.nan).astype(float), text.index, name=text.name
    )


def _decimal_mark(sheet: Sheet, text: pd.DataFrame) -> str:
    """Detect the decimal mark from the file's numbers. Mostly textual columns are ignored."""
    certain: dict[str, str] = {}
    ambiguous: dict[str, str] = {}

    def keep_example(examples: dict[str, str], mark: str, cells: pd.Series) -> None:
        if len(cells):
            examples.setdefault(mark, f"{cells.iloc[0]} at {sheet.name}:{cells.index[0]}")

    for name in text:
        column = text[name][text[name] != ""]
        point, comma = (column.str.fullmatch(_NUMBER[mark]) for mark in ".,")
        if (point | comma).sum() > len(column) / 2:
            keep_example(certain, ".", column[point & ~comma])
            keep_example(certain, ",", column[comma & ~point])
            for mark in ".,":
                keep_example(
                    ambiguous, mark, column[point & comma & column.str.contains(mark, regex=False)]
                )
    if len(certain) == 2:
        raise SettingError(
            "path", f"has both {certain['.']} and {certain[',']}. Write numbers in one way."
        )
    # The point in 1.234 is taken as a decimal point, unless the file is delimited by semicolons:
    # such files come from locales in which it may separate thousands.
    doubtful = ambiguous.get(",") or (ambiguous.get(".") if sheet.delimiter == ";" else None)
    if doubtful and not certain:
        raise SettingError(
            "decimal", f'is needed, since {doubtful} can be read in two ways. Set it to "." or ",".'
        )
    return next(iter(certain), ".")
