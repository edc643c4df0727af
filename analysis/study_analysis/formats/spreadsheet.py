"""CSV files in which no text is taken for a formula."""

import csv
import io
from collections.abc import Iterable
from typing import Any

import pandas as pd

from study_analysis.tables import Table

_ROWS_AT_ONCE = 5000


def frame_csv(frame: pd.DataFrame) -> str:
    parts = [_csv([frame.columns])]
    # A large frame at once would take several times its own memory.
    for start in range(0, len(frame), _ROWS_AT_ONCE):
        rows = frame.iloc[start : start + _ROWS_AT_ONCE]
        parts.append(_csv(rows.astype(object).where(rows.notna(), "").to_numpy().tolist()))
    return "".join(parts)


def table_csv(table: Table) -> str:
    return _csv(
        [table.header, *([*row.stubs, *(e.text for e in row.entries)] for row in table.rows)]
    )


def _csv(rows: Iterable[Iterable[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_as_text, row) for row in rows)
    return text.getvalue()


def _as_text(value: Any) -> Any:
    if not isinstance(value, str) or not value.lstrip().startswith(("=", "+", "-", "@")):
        return value
    return value if value.removeprefix("-").isdecimal() else f"'{value}"
