"""Reads the label, seed, scores and axes of each row of another program's results."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from study.core.errors import InputError, suggest
from study.core.events import Metrics
from study.core.records import (
    Cell,
    cell_name,
    flatten,
    plain,
)
from study.core.remaining import required_runs
from study.core.scores import SCORES
from study.core.settings import digest
from study.core.words import listed
from study.datasets.base import EACH
from study.sharing.foreign_rows import ForeignRows
from study.store.history import History
from study.store.imports import data_axes

_LABEL, _SEED, STATUS = "label", "seed", "status"
_NO_VALUE = ("nan", "na", "n/a", "#n/a", "none", "null", "-")
_Row = Mapping[str, str]


def column_roles(table: ForeignRows, cells: Sequence[Cell], source: str) -> dict[str, str]:
    """For each column that is used, the label, the seed, the score or the axis that it holds."""
    axes = {axis for cell in cells for axis in cell.axes}
    known = {axis.partition(".")[2].lower(): axis for axis in sorted(axes, reverse=True)}
    known = (
        {name: f"data.{name}" for name in ("target", "domains")}
        | known
        | {axis.lower(): axis for axis in axes}
    )
    known |= {name: name for name in (_LABEL, _SEED, STATUS, *SCORES)} | {"method": _LABEL}
    roles: dict[str, str] = {}
    for column in table.columns:
        name = re.sub(r"\s+", "_", column.lower().removesuffix("(%)").strip())
        is_axis = column.startswith(("method.", "data."))
        role = known.get(name) or (column if is_axis else "")
        role = role or (f"method.{column}" if column in table.settings else "")
        if role in roles.values():
            raise InputError(
                f"{source} has two columns for {role}. Drop one with --rename {column}="
            )
        roles |= {column: role} if role else {}
    needed = [
        _SEED,
        *([] if table.label else [_LABEL]),
        *(a for a in axes if a.startswith("data.")),
    ]
    lacking = [name for name in needed if name not in roles.values()]
    if lacking or SCORES.keys().isdisjoint(roles.values()):
        name = lacking[0].rpartition(".")[2] if lacking else "target_accuracy"
        what = f"column {name}" if lacking else "column of a score, such as target_accuracy or mcc"
        raise InputError(
            f"{source} has no {what}. Its columns are {listed(table.columns, 10) or 'none'}. If "
            f"one of them is that, add --rename ITS_NAME={name}."
        )
    return roles


def check_fixed_data(rows: Mapping[str, _Row], own: History, notes: list[str]) -> None:
    """Refuses a row that states another value for a setting of the data that the study fixes."""
    if not own.manifest or not own.manifest.cells:
        return
    axes = {axis for cell in own.manifest.cells for axis in cell.axes}
    runs = (run for run in required_runs(own.manifest, own.records) if not run.cell.is_upper_bound)
    record = next((own.records[run.id] for run in runs if run.id in own.records), None)
    fixed = flatten(record.config) if record else {}
    unchecked = set()
    for place, row in rows.items():
        for axis in (key for key in row if key.startswith("data.") and key not in axes):
            value = fixed.get(axis)
            if value in (None, EACH):
                unchecked.add(axis)
            elif not plain(value).startswith("/") and not _is_same(row[axis], value):
                raise InputError(
                    f"{place}: {axis} is {row[axis]}, and the study has {plain(value)}. Remove the "
                    "rows that are on other data."
                )
    if unchecked:
        notes.append(f"Not checked, as the study does not state it: {listed(sorted(unchecked))}.")


def _is_same(text: str, value: Any) -> bool:
    """As in a study file, one word of a name may stand for it."""
    first, second = text.casefold(), plain(value).casefold()
    is_word = isinstance(value, str) and (
        first in re.split(r"[\W_]+", second) or second in re.split(r"[\W_]+", first)
    )
    return is_word or first == second or _value(text) == value


def row_scores(rows: Mapping[str, _Row], notes: list[str]) -> dict[str, Metrics]:
    """Each row's scores in their stored units. An accuracy above 1 can only be in percent."""
    scores: dict[str, Metrics] = {place: {} for place in rows}
    for name, score in SCORES.items():
        texts = {
            p: row[name] for p, row in rows.items() if row.get(name, "-").lower() not in _NO_VALUE
        }
        values = {place: _number(place, name, text) for place, text in texts.items()}
        percent = [p for p in values if "%" in texts[p] or (score.in_percent and values[p] > 1)]
        for place, value in values.items() if score.in_percent or percent else ():
            if not 0 <= value <= 100 or (percent and 0 < value <= 1 and "%" not in texts[place]):
                raise InputError(
                    f"{place}: {name} is {texts[place]}. Give all its values as fractions from 0 "
                    "to 1, or all in percent, where a value up to 1 needs its % sign."
                )
        notes += [f"{name} is read as percent."] if percent else []
        for place, value in values.items():
            scores[place][name] = round(value / 100, 12) if percent else value
    for place in (place for place in scores if not scores[place]):
        raise InputError(f"{place}: the run has no score. Remove it, or add its score.")
    return scores


def _number(place: str, name: str, text: str) -> float:
    with suppress(ValueError):
        plainly = text.removesuffix("%").replace(",", ".").replace("−", "-")
        if math.isfinite(value := float(plainly)):
            return value
    raise InputError(f"{place}: {name} is {text}, but should be one number.")


def row_seed(place: str, row: _Row) -> int:
    """A row's seed. A spreadsheet may have saved it as 3.0."""
    if not (digits := re.fullmatch(r"(\d{1,18})([.,]0*)?", row.get(_SEED, ""))):
        raise InputError(
            f"{place}: seed is {row.get(_SEED, 'empty')}, but should be a whole number."
        )
    return int(digits[1])


def row_cells(
    rows: Mapping[str, _Row], own: Sequence[Cell], label: str, source: str
) -> dict[str, Cell]:
    """Each row's cell. A method's setting is an axis if it varies on the same data."""
    data_ids = {digest(data_axes(cell)): cell.data_id for cell in own}
    choices: dict[str, list[Any]] = defaultdict(list)
    for axis, value in (pair for cell in own for pair in data_axes(cell).items()):
        choices[axis] += [] if value in choices[axis] else [value]
    cells, values = {}, defaultdict(set)
    for place, row in rows.items():
        name = row.get(_LABEL, label)
        if not name or not name.isprintable() or len(name) > 200:
            raise InputError(f"{place}: the run needs a label of 1 to 200 printable characters.")
        data = {axis: _choice(place, axis, row.get(axis, ""), choices[axis]) for axis in choices}
        if not own:
            data = {axis: row[axis] for axis in row if axis.startswith("data.")}
        elif digest(data) not in data_ids:
            raise InputError(f"{place}: the study has no data with{cell_name('', data)}.")
        cells[place] = Cell(label=name, axes=data, data_id=data_ids.get(digest(data), ""))
    settings = list(
        dict.fromkeys(
            key for row in rows.values() for key in row if key not in choices and "." in key
        )
    )
    for place, cell in cells.items():
        for axis in settings:
            values[cell.label, axis, digest(cell.axes)].add(
                plain(_value(rows[place].get(axis, "")))
            )
    varied = {(name, axis) for (name, axis, _), found in values.items() if len(found) > 1}
    for _, axis in varied:
        if axis.startswith("data."):
            raise InputError(
                f"{source} has several values of {axis}, and the study has no such axis."
            )
    for place, cell in cells.items():
        axes = cell.axes | {
            a: _value(rows[place].get(a, "")) for a in settings if (cell.label, a) in varied
        }
        config_id = digest([source, cell.label, axes, cell.data_id])
        cells[place] = cell.model_copy(
            update={
                "axes": axes,
                "config_id": config_id,
                "is_foreign": True,
                "sources": [],
                "drawn": 0,
            }
        )
    return cells


def _choice(place: str, axis: str, text: str, choices: Sequence[Any]) -> Any:
    """The study's own value on a data axis."""
    exact = [value for value in choices if text == plain(value)]
    matches = exact or [value for value in choices if text and _is_same(text, value)]
    if len(matches) != 1:
        hint = suggest(text, map(plain, choices))
        raise InputError(f"{place}: {axis} is {text or 'empty'}, which the study lacks. {hint}")
    return matches[0]


def _value(text: str) -> Any:
    """A number or a list as what it is, and any other text as it stands."""
    with suppress(ValueError):
        return json.loads(re.sub(r"^(-?\d+),(\d+)$", r"\1.\2", text), parse_constant=str)
    return text
