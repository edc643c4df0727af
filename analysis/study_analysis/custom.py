"""The table that a user asks for with `--rows`, `--columns`, `--metric` and `--where`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from study.core.errors import InputError, suggest
from study.core.records import is_same_value, plain
from study.core.statistics.cells import DATA_SET_AXES, SOURCES, TARGET
from study_analysis import names
from study_analysis.joining import Piece, joined
from study_analysis.layouts import Tabulator
from study_analysis.pivot import Layout
from study_analysis.selection import CellResult, Key, axes_of, grouped
from study_analysis.tables import Table


def custom_tables(
    tabulator: Tabulator,
    rows: Sequence[str],
    columns: Sequence[str],
    metric: str | None,
    where: Mapping[str, object],
) -> list[Table]:
    """A table for each data set, or just one if its rows or columns tell the data sets apart."""
    axes = ["label", "study", *axes_of(tabulator.results)]
    # A setting is chosen on all the data, so that a table of one target agrees with that of all.
    candidates = results = list(tabulator.results)
    for name, value in where.items():
        results = _matching(results, axis := names.find_axis("--where", name, axes), name, value)
        if not axis.startswith("data."):
            candidates = _matching(candidates, axis, name, value)
    if metric is not None and metric not in (recorded := tabulator.metrics()):
        raise InputError(f"--metric {metric} was not recorded. {suggest(metric, recorded)}")
    row_axes = tuple(names.find_axis("--rows", name, axes) for name in rows)
    column_axes = tuple(names.find_axis("--columns", name, axes) for name in columns)
    if twice := set(row_axes) & set(column_axes):
        raise InputError(f"--rows and --columns both name {min(twice)}. Keep it in one.")

    shown = replace(tabulator, results=candidates)
    parts = shown.by_data_set()
    naming = {axis for axis in axes if axis in DATA_SET_AXES}
    if (naming and naming <= {*row_axes, *column_axes}) or ("study" in column_axes and not naming):
        parts = [shown]
    kept = set(results)
    tables = [t for part in parts if (t := _table(part, kept, row_axes, column_axes, metric))]
    if not tables:
        raise InputError("No run has finished, so there is nothing to put in a table.")
    return tables


def stacked(tables: Sequence[Table]) -> Table:
    """The tables of several data sets as one. Each keeps its own marks and its own average."""
    if len(tables) == 1:
        return tables[0]
    table = joined([Piece(t, {"table": t.title}) for t in tables], "Results on each data set")
    caption = " ".join(dict.fromkeys(table.caption for table in tables))
    legend = " ".join(dict.fromkeys(table.legend for table in tables)).strip()
    return replace(table, caption=caption, legend=legend)


def _table(
    part: Tabulator, kept: set[CellResult], rows: Key, columns: Key, metric: str | None
) -> Table | None:
    cells = [result for result in part.results if result in kept]
    if not cells or not (metrics := (metric,) if metric else tuple(part.headline()[:1])):
        return None
    axes = axes_of(part.results)
    columns = tuple(axis for axis in columns if axis in ("label", "study", *axes))
    columns = columns or tuple(axis for axis in part.column_axes() if axis not in rows)
    rows = rows or tuple(a for a in axes if a.startswith("method.") and a not in columns)
    # Different methods and studies are never averaged together.
    methods = tuple(axis for axis in part.method_axes() if axis not in (*rows, *columns))
    # A row that stands for a whole method must not average its good and its bad settings.
    are_methods = not any(axis.startswith("method.") for axis in (*rows, *columns))
    is_compared = are_methods and len(grouped(part.results, part.method_axes())) > 1
    chosen = part.chosen_axes(part.results) if is_compared else ()
    return part.table(cells, Layout(metrics, methods + rows, columns, chosen=chosen))


def matching(results: Sequence[CellResult], axis: str, value: str) -> list[CellResult]:
    """The cells with this value on an axis. Another spelling of it counts if none has this one."""
    by_value = {text: own for (text,), own in grouped(results, [axis]).items() if text}
    texts = (value, names.shown(value))
    wanted = [text for text in by_value if text in texts]
    wanted = wanted or [text for text in by_value if is_same_value(text, texts[1])]
    if not wanted and axis in (TARGET, SOURCES):
        # As in a study file, a domain is also known by a word that only its name has.
        words = {text: re.split(r"[\W_]+", names.as_written(text).casefold()) for text in by_value}
        having = [text for text in by_value if value.casefold() in words[text] and text[0] != "["]
        wanted = having if len(having) == 1 else []
    return [result for text in wanted for result in by_value[text]]


def _matching(results: list[CellResult], axis: str, name: str, value: object) -> list[CellResult]:
    """The cells with this value. A baseline that lacks the axis stays, to be compared with."""
    if not (wanted := set(matching(results, axis, plain(value)))):
        present = [text for (text,) in grouped(results, [axis]) if text]
        raise InputError(f"--where {name}={value} matches no cell. {suggest(value, present)}")
    return [result for result in results if result in wanted or axis not in result.coordinates]
