"""Turns a table's cells into numbers and categories."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from unicodedata import normalize

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from study.core.data import Array
from study.core.errors import SettingError
from study.datasets.readers.sheets import MISSING, Sheet


def _number_pattern(decimal: str, thousands: str) -> str:
    whole = rf"(?:[1-9]\d{{0,2}}(?:[{thousands} ']\d{{3}})+|\d+)"
    return rf"^[-+]?(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:e[-+]?\d+)?$"


_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
_TO_FLOAT = pc.CastOptions.safe(pa.float64())


@dataclass(frozen=True)
class Column:
    """The parsed cells of one column. A missing cell is neither a number nor a word.

    Attributes:
        numbers: The number in each cell, or NaN.
        words: The lower-case text of each cell that is not a number, and otherwise "". It is None
            if the column has no words.
    """

    numbers: Array
    words: Array | None = None

    @classmethod
    def joined(cls, parts: Sequence["Column"]) -> "Column":
        """Return the columns one after the other."""
        if len(parts) == 1:
            return parts[0]
        numbers = np.concatenate([part.numbers for part in parts])
        if all(part.words is None for part in parts):
            return cls(numbers)
        return cls(numbers, np.concatenate([part.text() for part in parts]))

    def only(self, mask: Array) -> "Column":
        """Return the cells for which `mask` is True."""
        return Column(self.numbers[mask], None if self.words is None else self.words[mask])

    def text(self) -> Array:
        """Return the words, as empty text if there are none."""
        return np.full(len(self.numbers), "", object) if self.words is None else self.words

    def is_word(self) -> Array:
        """Return a mask that is True for each cell that holds a word."""
        return np.zeros(len(self.numbers), bool) if self.words is None else self.words != ""

    def categories(self) -> Array:
        """Return the cells as category names, in which 1, 1.0 and 1,0 are the same category."""
        names, is_number = self.text().copy(), ~np.isnan(self.numbers)
        numbers = self.numbers[is_number]
        _, firsts, positions = np.unique(numbers, return_index=True, return_inverse=True)
        distinct = np.array([f"{number:.15g}" for number in numbers[firsts]], object)
        names[is_number] = distinct[positions]
        return names


def parse(
    sheet: Sheet,
    missing: Collection[str],
    decimal: str | None,
    not_missing: Mapping[str, str] | None = None,
) -> dict[str, Column]:
    """Parse every column of a table.

    Args:
        missing: More texts that mean a missing value.
        decimal: The decimal mark, or None to detect it.
        not_missing: For some columns, one of the usual marks for a missing value that is a word.
    """
    added = {word.strip().casefold() for word in missing}
    missing_numbers = [float(word) for word in added if re.fullmatch(r"-?\d+", word)]
    usual = _arrow(MISSING | added)
    blanks = dict.fromkeys(sheet.cells, usual) | {
        name: _arrow(MISSING - {word} | added) for name, word in (not_missing or {}).items()
    }
    columns: dict[str, Column] = {}
    plain: dict[str, Column] = {}
    texts: dict[str, pa.Array] = {}
    for name, cells in sheet.cells.items():
        if isinstance(cells, np.ndarray):
            columns[name] = Column(np.where(np.isin(cells, missing_numbers), np.nan, cells))
        elif (numbers := _plain_numbers(cells, blanks[name], bool(added))) is not None:
            plain[name] = Column(numbers)
        else:
            texts[name] = _normalised(cells, blanks[name])

    marks = _DecimalMarks(sheet)
    if not decimal:
        for text in texts.values():
            marks.look_at(text)
        for name in plain:
            if marks.is_open():
                marks.look_at(_normalised(sheet.cells[name], blanks[name]))
    mark = decimal or marks.decide()
    if mark == ",":
        texts |= {name: _normalised(sheet.cells[name], blanks[name]) for name in plain}
    columns |= plain | {name: _parse_text(text, mark) for name, text in texts.items()}
    return {name: columns[name] for name in sheet.cells}


def _arrow(words: Collection[str]) -> pa.Array:
    return pa.array(list(words), pa.string())


def _plain_numbers(cells: pa.Array, blanks: pa.Array, has_own_blanks: bool) -> Array | None:
    """Return a column that has only numbers such as -1.5e3 and missing values, or else None.

    Nearly all columns of a large table are like this, and they need no cleaning.
    """
    with suppress(pa.ArrowInvalid):
        if not has_own_blanks:
            numbers = pc.call_function("cast", [cells], _TO_FLOAT).to_numpy()
            if np.isfinite(numbers).all():
                return numbers
    with suppress(pa.ArrowInvalid):
        bare = pc.ascii_lower(pc.ascii_trim_whitespace(cells))
        parsed = pc.if_else(pc.is_in(bare, blanks), None, bare).cast(pa.float64())
        if pc.all(pc.is_finite(parsed), min_count=0).as_py():
            return parsed.to_numpy()
    return None


def _normalised(cells: pa.Array, blanks: pa.Array) -> pa.Array:
    """Return cells in lower case and with single spaces. Missing ones are empty."""
    text = pc.utf8_trim_whitespace(cells.combine_chunks())
    if not pc.all(pc.string_is_ascii(text)).as_py():
        text = _arrow([normalize("NFKC", cell) for cell in text.to_pylist()])
        text = pc.replace_substring(pc.replace_substring(text, "−", "-"), "’", "'")
    folded = pc.replace_substring_regex(pc.utf8_lower(text), r"\s+", " ")
    # Some files end each row with a full stop, so one that follows a word is dropped.
    has_stop = pc.match_substring_regex(folded, r"[^\d\s.]\.$")
    bare = pc.if_else(has_stop, pc.utf8_slice_codeunits(folded, 0, -1), folded)
    return pc.if_else(pc.or_(pc.is_in(folded, blanks), pc.is_in(bare, blanks)), "", bare)


def _parse_text(text: pa.Array, decimal: str) -> Column:
    plain = pc.if_else(pc.match_substring_regex(text, _NUMBER[decimal]), text, None)
    for thousands in ("," if decimal == "." else ".", " ", "'", "+"):
        plain = pc.replace_substring(plain, thousands, "")
    numbers = pc.replace_substring(plain, ",", ".").cast(pa.float64())
    truth = pc.index_in(text, _arrow(["false", "true"])).cast(pa.float64())
    numbers = pc.coalesce(numbers, truth)
    words = pc.if_else(pc.is_null(numbers), text, "")
    has_words = pc.any(pc.not_equal(words, "")).as_py()
    return Column(
        numbers.to_numpy(zero_copy_only=False),
        words.to_numpy(zero_copy_only=False) if has_words else None,
    )


class _DecimalMarks:
    """Finds a file's decimal mark from examples of numbers that show it, or leave it in doubt."""

    def __init__(self, sheet: Sheet) -> None:
        self._sheet = sheet
        self._certain: dict[str, str] = {}
        self._doubtful: dict[str, str] = {}
        # The point in 1.234 is taken as a decimal point, unless the file is delimited by
        # semicolons: such files come from locales in which it may separate thousands.
        self._doubted = ",." if sheet.delimiter == ";" else ","

    def is_open(self) -> bool:
        """Return whether a column of numbers without commas could still change the decision."""
        has_reason = "." in self._doubted or "," in self._certain | self._doubtful
        return has_reason and "." not in self._certain

    def look_at(self, text: pa.Array) -> None:
        """Take examples from a column, unless it mostly holds words."""
        point, comma = (pc.match_substring_regex(text, _NUMBER[mark]) for mark in ".,")
        if pc.or_(point, comma).true_count <= pc.not_equal(text, "").true_count / 2:
            return
        examples = [(self._certain, ".", pc.and_not(point, comma))]
        examples += [(self._certain, ",", pc.and_not(comma, point))]
        for mark in self._doubted:
            has_mark = pc.match_substring(text, mark)
            examples += [(self._doubtful, mark, pc.and_(pc.and_(point, comma), has_mark))]
        for kept, mark, mask in examples:
            if mark not in kept and (row := pc.index(mask, True).as_py()) >= 0:
                kept[mark] = f"{text[row]} at {self._sheet.name}:{self._sheet.lines[row]}"

    def decide(self) -> str:
        """Return the decimal mark, or raise an error if the examples do not settle it."""
        if len(self._certain) == 2:
            both = f"{self._certain['.']} and {self._certain[',']}"
            raise SettingError("path", f"has both {both}. Write numbers in one way.")
        if not self._certain and (example := self._doubtful.get(",") or self._doubtful.get(".")):
            problem = f'is needed, since {example} can be read in two ways. Set it to "." or ",".'
            raise SettingError("decimal", problem)
        return next(iter(self._certain), ".")
