"""One table of results, with its figures as text that any format can show."""

import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from study.core.records import Published, Status, plain
from study.core.selection import COLLAPSED
from study_analysis import names
from study_analysis.frames import axes_of
from study_analysis.selection import CellResult
from study_analysis.stats import ALPHA, LEAST_SEEDS, Summary, holm, paired

Key = tuple[str, ...]
AVERAGE = "average"


@dataclass(frozen=True)
class Entry:
    """One figure. `by_seed` is empty where the text explains a gap or quotes someone."""

    text: str
    by_seed: dict[int, float] = field(default_factory=dict)
    mark: Literal["", "best", "tied"] = ""

    @property
    def mean(self) -> float:
        return statistics.fmean(self.by_seed.values())


@dataclass(frozen=True)
class Row:
    """`source` is set on a row of published figures."""

    stubs: Key
    entries: list[Entry]
    source: str = ""


@dataclass(frozen=True)
class Table:
    """`header` names the rows' stubs and then their entries.

    `protocol` is the sentence of the caption that names the backbone, if there is one.
    """

    metrics: Key
    title: str
    caption: str
    header: list[str]
    rows: list[Row]
    protocol: str = ""

    @property
    def stubs(self) -> int:
        return len(self.rows[0].stubs)

    def name_of(self, row: Row) -> str:
        """As in `iMSDA, n_s 4`."""
        settings = zip(self.header[1:], row.stubs[1:], strict=False)
        return ", ".join([row.stubs[0], *(f"{axis} {value}" for axis, value in settings if value)])

    @property
    def legend(self) -> str:
        """What the marks mean, with {best} and {tied} for a format to name its own."""
        entries = [entry for row in self.rows for entry in row.entries]
        if not any(entry.mark for entry in entries):
            return ""
        if max(len(entry.by_seed) for entry in entries if entry.mark == "best") < LEAST_SEEDS:
            return "{best}: the best. There are too few seeds to tell it from the others."
        return "{best}: the best. {tied}: not told from it by a paired t test (Holm, 5%)."


@dataclass(frozen=True)
class Layout:
    """Without `columns` there is a column for each metric; with them, just one metric.

    Attributes:
        one_best: Marks the best of the whole table, and not of each column.
    """

    metrics: Key
    rows: Key
    columns: Key = ()
    title: str = ""
    one_best: bool = False


def make_table(
    results: Sequence[CellResult],
    layout: Layout,
    selection: str,
    published: Sequence[Published] = (),
) -> Table:
    """Axes that are neither rows nor columns are averaged within each seed, never chosen from."""
    stubs = [axis for axis in layout.rows if any(axis in each.place for each in results)]
    columns = list(grouped(results, layout.columns))
    with_average = layout.columns == (names.TARGET,) and len(columns) > 1
    metrics = layout.metrics * (len(columns) + with_average) if layout.columns else layout.metrics
    header = [_heading(layout.columns, key) for key in columns] + [AVERAGE] * with_average
    rows = []
    for key, cells in grouped(results, stubs).items():
        by_column = grouped(cells, layout.columns)
        groups = [by_column.get(column, []) for column in columns] + [cells] * with_average
        groups = groups if layout.columns else [cells] * len(metrics)
        rows.append(Row(key, [_entry(*each) for each in zip(groups, metrics, strict=True)]))
    _mark_best(rows, metrics, layout.one_best)

    others = [axis for axis in axes_of(results) if axis not in (*layout.rows, *layout.columns)]
    others += ["label"] * ("label" not in (*layout.rows, *layout.columns))
    header = header if layout.columns else list(map(names.title, metrics))
    quoted = [row for each in published if (row := _quoted(each, header, metrics, len(stubs)))]
    protocol = protocol_of(results)
    caption = [_spread(results), selection, _fate(results, others), protocol]
    if any("†" in entry.text for row in rows for entry in row.entries):
        caption.append("† A run's predictions on the target collapsed to a few classes.")
    if quoted:
        sources = "; ".join(dict.fromkeys(row.source for row in quoted))
        caption.append(f"Rows marked as published are quoted, not measured here: {sources}.")
    title = layout.title or ", ".join(map(names.title, layout.metrics))
    header = [*map(names.short, stubs), *header]
    text = " ".join(filter(None, caption))
    return Table(layout.metrics, title, text, header, rows + quoted, protocol)


def grouped(results: Iterable[CellResult], axes: Sequence[str]) -> dict[Key, list[CellResult]]:
    """By the axes' values as text, which is empty for a cell that lacks the axis."""
    groups = defaultdict(list)
    for result in results:
        place = result.place
        groups[tuple(plain(place[axis]) if axis in place else "" for axis in axes)].append(result)
    return groups


def _heading(axes: Key, values: Key) -> str:
    named = (
        value if axis in (names.TARGET, "label", "study") else f"{names.short(axis)} {value}"
        for axis, value in zip(axes, values, strict=True)
        if value
    )
    return ", ".join(named) or "none"


def _entry(cells: Sequence[CellResult], metric: str) -> Entry:
    """Over the seeds that all of `cells` have, each seed averaged over the cells."""
    values = [each.values(metric) for each in cells]
    shared = sorted(set.intersection(*map(set, values))) if values else []
    unfinished = sum((each.unfinished for each in cells), Counter[Status]())
    gaps = ", ".join(f"{count} {status}" for status, count in unfinished.items())
    if not shared:
        is_declined = any(each.cell.declined for each in cells)
        return Entry(
            "declined" if is_declined else gaps or ("not measured" if cells else "no such cell")
        )
    by_seed = {seed: statistics.fmean(each[seed] for each in values) for seed in shared}
    summary = Summary.of(list(by_seed.values()))
    text = names.number(summary.mean, metric)
    if summary.std is not None:
        text += f" ± {names.number(summary.std, metric)}"
    varieties = (value for each in cells for value in each.values("variety").values())
    text += "†" * (metric != "source_accuracy" and min(varieties, default=1) < COLLAPSED)
    return Entry(f"{text} (n={summary.n}; {gaps})" if gaps else text, by_seed)


def _mark_best(rows: list[Row], metrics: Key, one_best: bool) -> None:
    columns = [[(row, i) for row in rows if row.entries[i].by_seed] for i in range(len(metrics))]
    contests = [[place for column in columns for place in column]] if one_best else columns
    for places, sign in zip(contests, map(names.direction, metrics), strict=False):
        if sign and len(places) > 1:
            entries = [row.entries[i] for row, i in places]
            best = max(entries, key=lambda entry: sign * entry.mean)
            tests = [None if e is best else paired(best.by_seed, e.by_seed) for e in entries]
            p_values = [test.p if test else None for test in tests]
            for (row, i), entry, p, adjusted in zip(
                places, entries, p_values, holm(p_values), strict=True
            ):
                if entry.mean == best.mean:
                    row.entries[i] = replace(entry, mark="best")
                elif adjusted >= ALPHA and (p is not None or len(best.by_seed) >= LEAST_SEEDS):
                    row.entries[i] = replace(entry, mark="tied")


def _quoted(published: Published, header: list[str], metrics: Key, stubs: int) -> Row | None:
    entries = []
    for heading, metric in zip(header, metrics, strict=True):
        words = {heading.casefold(), *re.split(r"[\s_]+", heading.casefold())}
        values = [value for key, value in published.values.items() if key.casefold() in words]
        entries.append(Entry(f"{values[0]:g}" if values and metric == published.metric else ""))
    if not all(entry.text for entry in entries):
        return None
    return Row((f"{published.label} (published)", *[""] * (stubs - 1)), entries, published.source)


def _spread(results: Sequence[CellResult]) -> str:
    counts = sorted({each.seeds for each in results})
    seeds = " or ".join(map(str, counts))
    return "One seed." if counts == [1] else f"Mean ± standard deviation over n = {seeds} seeds."


def _fate(results: Sequence[CellResult], axes: Sequence[str]) -> str:
    values = {axis: [key[0] for key in grouped(results, [axis]) if key[0]] for axis in axes}
    averaged = [
        f"{names.short(a)} ({', '.join(v[:12])}{', ...' * (len(v) > 12)})"
        for a, v in values.items()
        if len(v) > 1
    ]
    fixed = [f"{names.short(a)} {v[0]}" for a, v in values.items() if len(v) == 1 and a != "label"]
    parts = [f"Averaged over {' and '.join(averaged)}."] * bool(averaged)
    return " ".join(parts + [f"At {', '.join(fixed)}."] * bool(fixed))


def protocol_of(results: Sequence[CellResult]) -> str:
    protocols = dict.fromkeys(each.cell.protocol for each in results if each.cell.protocol)
    return f"Backbone: {'; '.join(protocols)}." if protocols else ""
