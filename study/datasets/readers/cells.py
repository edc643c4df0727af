"""Reads a table's cells as numbers, or as names that stay as they are written."""

import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any
from unicodedata import normalize

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from study.core.data import Array
from study.core.errors import SettingError
from study.datasets.names import tidy
from study.datasets.readers.sheets import MISSING, Cells, Sheet


def _number_pattern(decimal: str, thousands: str) -> str:
    whole = rf"(?:[1-9]\d{{0,2}}(?:[{thousands} ']\d{{3}})+|\d+)"
    return rf"^[-+]?(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:e[-+]?\d+)?$"


_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
_NAMES = ("Na", "Nan")
"""Among words, these are names and not marks for a missing value."""
_EXACT = 1e15
"""Whole numbers below this are exact as floats."""


@dataclass(frozen=True)
class Column:
    """One column of one file, with the settings that say how to read its text.

    Attributes:
        missing: More texts or numbers that mean a missing value.
        not_missing: One of the usual marks for a missing value, which is a word here.
    """

    cells: Cells
    decimal: str
    missing: tuple[str, ...]
    not_missing: str = ""

    def numbers(self) -> tuple[Array, Array | None]:
        """Return each cell's number or NaN, and a mask of any words. `true` is the number 1."""
        (numbers, text), is_word, truth = self.cells, None, None
        if text is not None:
            is_plain = self.decimal == "." and not self.not_missing
            if not is_plain or (parsed := plain_numbers(text, self.missing)) is None:
                lower = self._lower(text)
                parsed = _parsed(lower, self.decimal)
                truth = pc.index_in(lower, _strings(["false", "true"])).to_numpy(False)
                is_word = np.isnan(np.fmax(parsed, truth)) & np.asarray(pc.not_equal(lower, ""))
            numbers = parsed if numbers is None else np.where(np.isnan(numbers), parsed, numbers)
        assert numbers is not None
        if self.missing:
            numbers = np.where(np.isin(numbers, _missing_numbers(self.missing)), np.nan, numbers)
        numbers = numbers if truth is None else np.fmax(numbers, truth)
        return numbers, is_word if is_word is not None and is_word.any() else None

    def names(self) -> tuple[Array, dict[str, str]]:
        """Return each cell as it is written, or "" if it is missing, and each name's key.

        A key is the spelling in run ids. Among whole numbers, `1.0` is the name `1`.
        """
        numbers, is_word = self.numbers()
        kept = () if is_word is None else set(_NAMES) - set(self.missing)
        cells = self.verbatim()
        encoded = pa.array(cells, pa.string()).dictionary_encode()
        codes, written = np.asarray(encoded.indices), encoded.dictionary.to_pylist()
        values = numbers[firsts := np.unique(codes, return_index=True)[1]]
        are_whole, present = not (values % 1 > 0).any(), set(written)
        is_given = ~np.isnan(numbers) if is_word is None else ~np.isnan(numbers) | is_word
        lower = self._lower(encoded.dictionary).to_pylist()
        names, keys = [], {}
        for cell, number, word, has_value in zip(
            written, values.tolist(), lower, is_given[firsts], strict=True
        ):
            name, key = tidy(cell), word if number != number else f"{number:.15g}"
            if not has_value and name not in kept:
                name = ""
            elif number % 1 == 0 and abs(number) < _EXACT and re.search(r"[.,+]|\de", name):
                name = key if are_whole or key in present else name
            names.append(name)
            keys[name] = key or name.lower()
        keys.pop("", None)
        return np.array(names, object)[codes], keys

    def verbatim(self) -> Array:
        """Return the text of each cell. A number that the file holds as such is written out."""
        numbers, text = self.cells
        cells = "" if text is None else text.to_numpy(zero_copy_only=False)
        if numbers is None:
            return np.asarray(cells)
        distinct, positions = np.unique(numbers, return_inverse=True)
        written = [f"{number:.15g}" if number == number else "" for number in distinct.tolist()]
        return np.asarray(np.array(written, object)[positions] + cells)

    def _lower(self, text: pa.Array) -> pa.Array:
        return _lower(text, _blanks(self.missing, self.not_missing))


def cells_of(values: Sequence[Any]) -> Cells:
    """Return a column whose cells are Python's numbers, text, dates or None."""
    is_number = [type(v) is float or (type(v) is int and abs(v) < _EXACT) for v in values]
    pairs = list(zip(values, is_number, strict=True))
    numbers = np.array([value if is_own else np.nan for value, is_own in pairs], float)
    text = ["" if is_own or value is None else str(value) for value, is_own in pairs]
    return Cells(numbers, pa.array(text, pa.string()) if any(text) else None)


def plain_numbers(text: pa.Array, missing: tuple[str, ...]) -> Array | None:
    """Return cells that are all numbers such as -1.5e3 or missing, or else None.

    Nearly all cells of a large table are like this, and they need no cleaning.
    """
    with suppress(pa.ArrowInvalid):
        if np.isfinite(numbers := np.asarray(text.cast(pa.float64()))).all():
            return numbers
    with suppress(pa.ArrowInvalid):
        bare = pc.ascii_lower(pc.ascii_trim_whitespace(text))
        parsed = pc.if_else(pc.is_in(bare, _blanks(missing)), None, bare).cast(pa.float64())
        if pc.all(pc.is_finite(parsed), min_count=0).as_py():
            return np.asarray(parsed.to_numpy(zero_copy_only=False))
    return None


def decimal_mark(sheet: Sheet, columns: Iterable[str], missing: tuple[str, ...]) -> str:
    """Return the decimal mark that these columns show, or raise an error if it is in doubt."""
    certain: dict[str, str] = {}
    doubtful: dict[str, str] = {}
    for name in columns:
        numbers, text = sheet.cells.get(name, Cells())
        if text is None:
            may_show = sheet.delimiter and "." not in certain
            if may_show and numbers is not None and (has_point := numbers % 1 > 0).any():
                row = int(has_point.argmax())
                certain["."] = f"{numbers[row]!s} at {sheet.name}:{sheet.lines[row]}"
            continue
        if "." in certain and plain_numbers(text, missing) is not None:
            continue
        text = _lower(text, _blanks(missing))
        point, comma = (pc.match_substring_regex(text, _NUMBER[mark]) for mark in ".,")
        if pc.or_(point, comma).true_count <= pc.not_equal(text, "").true_count / 2:
            continue
        with_point, with_comma = (
            pc.and_(pc.and_(point, comma), pc.match_substring(text, mark)) for mark in ".,"
        )
        # Files with semicolons come from locales in which the point of 1.234 divides thousands.
        for examples, mark, mask in (
            (certain, ".", pc.and_not(point, comma)),
            (certain, ",", pc.and_not(comma, point)),
            (doubtful if sheet.delimiter == ";" else certain, ".", with_point),
            (doubtful, ",", with_comma),
        ):
            if mark not in examples and (row := pc.index(mask, True).as_py()) >= 0:
                examples[mark] = f"{text[row]} at {sheet.name}:{sheet.lines[row]}"
    if len(certain) == 2:
        raise SettingError(
            "decimal",
            f"is needed, since the table has both {certain['.']} and {certain[',']}. Write "
            'numbers in one way, or set it to "." or ",". Codes go under categorical or ignore.',
        )
    if not certain and (example := doubtful.get(",") or doubtful.get(".")):
        problem = f'is needed, since {example} can be read in two ways. Set it to "." or ",".'
        raise SettingError("decimal", problem)
    return next(iter(certain), ".")


def _strings(words: Collection[str]) -> pa.Array:
    return pa.array(list(words), pa.string())


@cache
def _blanks(missing: tuple[str, ...], not_missing: str = "") -> pa.Array:
    return _strings(MISSING - {not_missing} | {tidy(word).lower() for word in missing})


@cache
def _missing_numbers(missing: tuple[str, ...]) -> Array:
    """The numbers among these marks, also as a file in single precision holds them."""
    numbers = _parsed(_strings([word.replace(",", ".") for word in missing]), ".")
    with np.errstate(over="ignore"):
        return np.r_[numbers, numbers.astype(np.float32)]


def _lower(cells: pa.Array, blanks: pa.Array) -> pa.Array:
    """Return cells in lower case and with single spaces. Missing ones are empty."""
    text = pc.utf8_trim_whitespace(cells)
    if not pc.all(pc.string_is_ascii(text), min_count=0).as_py():
        text = _strings([normalize("NFKC", cell) for cell in text.to_pylist()])
        text = pc.replace_substring(pc.replace_substring(text, "−", "-"), "’", "'")
    lower = pc.replace_substring_regex(pc.utf8_lower(text), r"\s+", " ")
    # Some files end each row with a full stop, so one that follows a word is dropped.
    has_stop = pc.match_substring_regex(lower, r"[^\d\s.]\.$")
    bare = pc.if_else(has_stop, pc.utf8_slice_codeunits(lower, 0, -1), lower)
    return pc.if_else(pc.or_(pc.is_in(lower, blanks), pc.is_in(bare, blanks)), "", bare)


def _parsed(text: pa.Array, decimal: str) -> Array:
    """Return the number in each cell of lower-case text, or NaN."""
    plain = pc.if_else(pc.match_substring_regex(text, _NUMBER[decimal]), text, None)
    for thousands in ("," if decimal == "." else ".", " ", "'", "+"):
        plain = pc.replace_substring(plain, thousands, "")
    numbers = pc.replace_substring(plain, ",", ".").cast(pa.float64())
    return np.asarray(numbers.to_numpy(zero_copy_only=False))
