"""CSV files in which no text is taken for a formula."""

import csv
import io
from collections.abc import Iterable
from typing import Any

import pandas as pd

from study_analysis.tables import Table


def frame_csv(frame: pd.DataFrame) -> str:
    return _csv([frame.columns, *frame.astype(object).where(frame.notna(), "").to_numpy().tolist()])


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
