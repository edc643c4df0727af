"""The tables that a study's axes imply, as text that any format can show."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from study.core.records import Status, plain
from study.core.selection import LAST, RULES
from study_analysis.results import SCORES, CellResult, Summary, axes_of, cell_results
from study_analysis.store import Recorded

K = TypeVar("K", bound=Hashable)
_TARGET = "data.target"
_TITLES = {
    "target_accuracy": "Target accuracy (%)",
    "source_accuracy": "Source accuracy (%)",
    "mcc": "MCC",
    "mcc_within": "MCC within domains",
    "r2": "R² of z_c",
    "leak": "Leak of z_s",
    "label_r2": "Label R²",
    "label_accuracy": "Label accuracy (%)",
    "agreement": "Agreement of restarts",
}


@dataclass(frozen=True)
class Table:
    """Its first `stubs` columns name the rows, and the others hold figures."""

    metrics: tuple[str, ...]
    title: str
    caption: str
    header: list[str]
    rows: list[list[str]]
    stubs: int


def make_tables(recorded: Recorded, rule: str) -> list[Table]:
    """Rows are methods at each value of their axes. Columns are the targets or the last data axis,
    and the other data axes split the tables. Without a data axis the columns are the metrics."""
    results = cell_results(recorded, rule)
    present = {name for each in results for metrics in each.by_seed.values() for name in metrics}
    metrics = [name for name in SCORES if name in present]
    seeds, caption = len(recorded.manifest.seeds), _caption(recorded, rule)
    data_axes = [
        axis for axis in axes_of(each.cell for each in results) if axis.startswith("data.")
    ]
    if not metrics:
        return []

    def table(
        shown: Sequence[str],
        title: str,
        part: list[CellResult],
        header: list[str],
        figures: Callable[[list[CellResult]], list[str]],
    ) -> Table:
        axes = [axis for axis in axes_of(each.cell for each in part) if axis not in data_axes]
        rows = _grouped(part, lambda each: (each.cell.label, *_place(each, axes)))
        body = [[*stub, *figures(cells)] for stub, cells in rows.items()]
        names = ["method", *map(_short, axes)]
        return Table(tuple(shown), title, caption, names + header, body, len(names))

    if not data_axes:
        header = [_TITLES[metric] for metric in metrics]
        return [
            table(
                metrics,
                recorded.manifest.name,
                results,
                header,
                lambda cells: [_figure(cells, metric, seeds) for metric in metrics],
            )
        ]

    across = _TARGET if _TARGET in data_axes else data_axes[-1]
    splitting = [axis for axis in data_axes if axis != across]
    tables = []
    for metric in metrics:
        for place, part in _grouped(results, lambda each: _place(each, splitting)).items():
            columns = list(dict.fromkeys(_place(each, [across]) for each in part))
            header = [v if across == _TARGET else f"{_short(across)} {v}" for (v,) in columns]
            where = [
                f"{_short(axis)} {value}" for axis, value in zip(splitting, place, strict=True)
            ]

            def figures(cells: list[CellResult]) -> list[str]:
                by_column = _grouped(cells, lambda cell: _place(cell, [across]))
                groups = [by_column.get(column, []) for column in columns]  # noqa: B023
                groups += [cells] * (across == _TARGET)
                return [_figure(group, metric, seeds) for group in groups]  # noqa: B023

            if any(each.values(metric) for each in part):
                title = ", ".join([_TITLES[metric], *where])
                average = ["average"] * (across == _TARGET)
                tables.append(table([metric], title, part, header + average, figures))
    return tables


def headline(tables: Sequence[Table]) -> list[Table]:
    """The tables to print: target accuracy where there is any, and else the papers' scores."""
    for wanted in ({"target_accuracy"}, {"mcc", "mcc_within", "r2"}):
        if found := [table for table in tables if wanted & set(table.metrics)]:
            return found
    return list(tables)


def _figure(cells: Sequence[CellResult], metric: str, seeds: int) -> str:
    """Mean ± spread over the seeds that all of `cells` have, each seed averaged over the cells."""
    values = [each.values(metric) for each in cells]
    shared = set.intersection(*map(set, values)) if values else set()
    if not shared:
        unfinished = sum((each.unfinished for each in cells), Counter[Status]())
        if any(each.cell.declined for each in cells):
            return "declined"
        return ", ".join(f"{count} {status}" for status, count in unfinished.items()) or "n/a"
    summary = Summary.of([statistics.fmean(each[seed] for each in values) for seed in shared])
    scale, digits = (100, 1) if metric.endswith("accuracy") else (1, 3)
    text = f"{scale * summary.mean:z.{digits}f}"
    if summary.std is not None:
        text += f" ± {scale * summary.std:.{digits}f}"
    return text if summary.n == seeds else f"{text} (n={summary.n})"


def _caption(recorded: Recorded, rule: str) -> str:
    seeds = len(recorded.manifest.seeds)
    spread = f"Mean ± standard deviation over {seeds} seeds" if seeds > 1 else "One seed"
    if RULES[rule].reads_truth:
        selection = f"ORACLE, chosen with target labels or true latents: {RULES[rule].description}."
    else:
        selection = f"at {RULES[rule].description}; no target label or true latent chose anything."
    records = (recorded.records.get(run_id) for run_id in recorded.run_ids())
    if any(record and record.selected and rule not in record.selected for record in records):
        selection += f" Methods without that score report {RULES[LAST].description}."
    return f"{spread}, {selection}"


def _grouped(
    results: Iterable[CellResult], key: Callable[[CellResult], K]
) -> dict[K, list[CellResult]]:
    groups = defaultdict(list)
    for result in results:
        groups[key(result)].append(result)
    return groups


def _place(result: CellResult, axes: Sequence[str]) -> tuple[str, ...]:
    values = result.cell.axes
    return tuple(plain(values[axis]) if axis in values else "" for axis in axes)


def _short(axis: str) -> str:
    return axis.partition(".")[2]
