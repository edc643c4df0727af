"""Turns a table's columns into features: one for a number, and one for each category."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from study.core.data import Array
from study.core.errors import SettingError
from study.datasets.domain import check_size
from study.datasets.names import LetterCase, folded, is_number, named
from study.datasets.readers.columns import Columns

Categories = Mapping[str, list[str] | None]
"""The categories of each feature column, as run ids spell them, or None for a numeric column."""
_MAX_CATEGORIES = 1000
_COLUMNS_AT_ONCE = 64


def encode_training(
    columns: Columns,
    features: Sequence[str],
    categorical: Collection[str],
    order: Array,
    letter_case: LetterCase,
) -> tuple[Array, Categories]:
    """Return the features of the rows at the positions `order`, and each column's categories."""
    categories: dict[str, list[str] | None] = dict.fromkeys(features)
    codes = {}
    for name in features:
        numbers, is_word = columns.numbers(name)
        if name in categorical or 0 < is_word.sum() >= (~np.isnan(numbers)).sum():
            _refuse_identifiers(name, columns.written(name), name in categorical)
            cells, keys = columns.names(name)
            keys = {} if letter_case == "keep" else keys
            categories[name] = distinct = sorted({keys.get(c, c) for c in set(cells) - {""}})
            positions = {category: i for i, category in enumerate(distinct)}
            codes[name] = np.array([positions.get(keys.get(cell, cell), -1) for cell in cells])
    return _features(columns, categories, codes, order), categories


def encode_new(columns: Columns, categories: Categories, letter_case: LetterCase) -> Array:
    """Return the features of new rows. A category that the model does not know is all zeros."""
    own = {}
    for name in categories:
        if len(matches := named(name, columns.widest.cells)) != 1:
            raise SettingError("path", f"lacks the column {name}, which the model needs.")
        own[matches[0]] = categories[name]
    columns.take_decimal_marks_from([name for name in own if own[name] is None])
    codes = {}
    for name, distinct in own.items():
        if distinct is not None:
            cells = columns.written(name)
            exact = {category: i for i, category in enumerate(distinct)}
            spellings = Counter(map(folded, distinct))
            alike = {
                folded(category): i
                for category, i in exact.items()
                if spellings[folded(category)] == 1
                and (letter_case != "keep" or is_number(folded(category)) or ":" in category)
            }
            positions = {cell: exact.get(cell, alike.get(folded(cell), -1)) for cell in set(cells)}
            codes[name] = np.array([positions[cell] for cell in cells])
    return _features(columns, own, codes, np.arange(len(columns.places)))


def _features(
    columns: Columns, categories: Categories, codes: Mapping[str, Array], order: Array
) -> Array:
    width = sum(1 if distinct is None else len(distinct) for distinct in categories.values())
    check_size("path", len(order) * width)
    remedy = (
        "The column holds numbers: correct the cell, or list its text under missing. A column of "
        "categories goes under categorical."
    )
    x, names, start = np.empty((len(order), width), np.float32), list(categories), 0
    for first in range(0, len(names), _COLUMNS_AT_ONCE):
        parts = [
            columns.values("path", name, remedy)[None]
            if (distinct := categories[name]) is None
            else codes[name] == np.arange(len(distinct))[:, None]
            for name in names[first : first + _COLUMNS_AT_ONCE]
        ]
        block = np.concatenate(parts, dtype=np.float32)
        x[:, start : start + len(block)] = block.T[order]
        start += len(block)
    return x


def _refuse_identifiers(name: str, cells: Array, is_declared: bool) -> None:
    """Identifiers, dates and numbers with units must not silently become categories."""
    distinct = sorted({cell.lower() for cell in set(cells)} - {""})
    have_digits = all(any(map(str.isdigit, value)) for value in distinct)
    most = _MAX_CATEGORIES if is_declared else 12 if have_digits else max(20, len(cells) / 4)
    if len(distinct) > min(most, _MAX_CATEGORIES):
        remedy = "List it under ignore"
        if len(distinct) < (cells != "").sum():
            remedy = (
                f"If it says which rows belong together, as those of one patient do, set group: "
                f"{name}. Otherwise list it under ignore"
            )
        raise SettingError(
            "path",
            f"has the column {name} with {len(distinct):,} different texts, such as "
            f"{next(filter(None, cells))[:40]!r}. {remedy}, write it as plain numbers or, for up "
            f"to {_MAX_CATEGORIES:,} categories, list it under categorical.",
        )
