"""The table that a user asks for with `--rows`, `--columns`, `--metric` and `--where`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from study.core.errors import InputError, suggest
from study.core.records import is_same_value, plain
from study.core.statistics.cells import DATA_SET_AXES
from study_analysis import names
from study_analysis.layouts import Tabulator
from study_analysis.pivot import Layout
from study_analysis.selection import CellResult, axes_of, grouped
from study_analysis.tables import Entry, Row, Table


def custom_tables(
    tabulator: Tabulator,
    rows: Sequence[str],
    columns: Sequence[str],
    metric: str | None,
    where: Mapping[str, object],
) -> list[Table]:
    """A table for each data set, or just one if its rows or columns tell the data sets apart."""
    axes = ["label", "study", *axes_of(tabulator.results)]
    results = list(tabulator.results)
    for name, value in where.items():
        results = _matching(results, names.find_axis("--where", name, axes), name, value)
    if metric is not None and metric not in (recorded := tabulator.metrics()):
        raise InputError(f"--metric {metric} was not recorded. {suggest(metric, recorded)}")
    row_axes = tuple(names.find_axis("--rows", name, axes) for name in rows)
    column_axes = tuple(names.find_axis("--columns", name, axes) for name in columns)
    if twice := set(row_axes) & set(column_axes):
        raise InputError(f"--rows and --columns both name {min(twice)}. Keep it in one.")

    shown = replace(tabulator, results=results)
    parts = shown.by_data_set()
    naming = {axis for axis in axes if axis in DATA_SET_AXES}
    if (naming and naming <= {*row_axes, *column_axes}) or ("study" in column_axes and not naming):
        parts = [shown]
    tables = [table for part in parts if (table := _table(part, row_axes, column_axes, metric))]
    if not tables:
        raise InputError("No run has finished, so there is nothing to put in a table.")
    return tables


def stacked(tables: Sequence[Table]) -> Table:
    """The tables of several data sets as one. Each keeps its own marks and its own average."""
    if len(tables) == 1:
        return tables[0]
    stubs = list(dict.fromkeys(name for t in tables for name in t.header[: t.stubs]))
    columns = list(dict.fromkeys(name for t in tables for name in t.header[t.stubs :]))
    rows = []
    for table in tables:
        for row in table.rows:
            by_stub = dict(zip(table.header, row.stubs, strict=False))
            by_column = dict(zip(table.header[table.stubs :], row.entries, strict=True))
            entries = [by_column.get(name, Entry("")) for name in columns]
            rows.append(Row((table.title, *(by_stub.get(name, "") for name in stubs)), entries))
    return Table(
        metrics=tuple(dict.fromkeys(metric for table in tables for metric in table.metrics)),
        title="Results on each data set",
        caption=" ".join(dict.fromkeys(table.caption for table in tables)),
        header=["table", *stubs, *columns],
        rows=rows,
        legend=" ".join(dict.fromkeys(table.legend for table in tables)).strip(),
    )


def _table(
    part: Tabulator, rows: tuple[str, ...], columns: tuple[str, ...], metric: str | None
) -> Table | None:
    if not (metrics := (metric,) if metric else tuple(part.headline()[:1])):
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
    return part.table(part.results, Layout(metrics, methods + rows, columns, chosen=chosen))


def _matching(results: list[CellResult], axis: str, name: str, value: object) -> list[CellResult]:
    """The cells with this value. A baseline that lacks the axis stays, to be compared with."""
    present = dict.fromkeys(plain(r.coordinates[axis]) for r in results if axis in r.coordinates)
    wanted = {text for text in present if is_same_value(text, names.shown(plain(value)))}
    if not wanted:
        raise InputError(f"--where {name}={value} matches no cell. {suggest(value, present)}")
    return [r for r in results if axis not in r.coordinates or plain(r.coordinates[axis]) in wanted]
