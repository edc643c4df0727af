"""A paper's tables of scores, with data sets side by side and their average ranks."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import mode

from study.core.errors import SettingError
from study.core.paper import PaperTable
from study.core.statistics.cells import DATA_SET_AXES, averaged_axes
from study_analysis import names
from study_analysis.joining import Piece, joined
from study_analysis.marks import NOT_COMPARABLE, with_marks
from study_analysis.means import comparable
from study_analysis.paper import captions
from study_analysis.paper.choosing import with_choices
from study_analysis.paper.parts import Part, find_axes
from study_analysis.paper.protocol import Protocol
from study_analysis.paper.ranks import with_ranks
from study_analysis.pivot import Layout, make_table, mean_and_spread
from study_analysis.selection import Key, axes_of, grouped
from study_analysis.tables import Entry, Mark, Table
from study_analysis.wording import AVERAGE, listed

_NAMING = ("study", *DATA_SET_AXES)
_NOT_RUN, _METRIC = "–", "metric"
_MEANINGS: dict[Mark, str] = {
    "best": "{best}: best.",
    "tied": "{tied}: equivalent.",
    "worse": "•: clearly worse.",
    "open": "?: open.",
    "": "Unmarked: not tested.",
}


def results_table(
    parts: Sequence[Part], wanted: PaperTable, protocol: Protocol, reference: str
) -> Table:
    """Each data set has its own marks and its own average."""
    rows, columns, side_by_side = _layout(parts, wanted)
    asked = wanted.choose and find_axes(parts, "choose", wanted.choose)
    parts, stuck = with_choices(parts, asked, (*rows, *columns))
    rows += stuck
    metrics = list(dict.fromkeys(metric for part in parts for metric in part.metrics))
    pieces, notes, cautions = [], [], []
    for part in parts:
        if not part.metrics:
            raise SettingError("study", f"has {part.name}, in which no run has a score.")
        own = tuple(axis for axis in columns if axis in ("label", *axes_of(part.cells)))
        for metric in part.metrics:
            table, left_out = _table(part, metric, rows, own)
            protocol.add_tests(part, table)
            cautions += [NOT_COMPARABLE] if NOT_COMPARABLE in table.legend else []
            stubs = {"study": part.name} if len(parts) > 1 and not side_by_side else {}
            above = [part.name] if side_by_side else []
            if _METRIC in wanted.rows:
                stubs[_METRIC] = captions.score_title(metric)
                above = above or ([] if own else ["score"])
            elif len(metrics) > 1 or not (own or above):
                above.append(captions.score_title(metric))
            pieces.append(Piece(_as_wanted(table, wanted), stubs, tuple(above)))
        where = f"On {part.name}, " if len(parts) > 1 else ""
        notes += [f"{where}{text}" for text in (part.chosen_text(), left_out) if text]
        cautions += ["Means leave out settings that diverged."] if left_out else []
    shown = (*rows, *columns)
    subject = listed(list(map(captions.score_title, metrics)))
    if "label" not in shown:
        subject += f" of {listed(list(dict.fromkeys(p.cells[0].cell.label for p in parts)))}"
    title = f"{wanted.title or subject} on {captions.data_text(parts, shown)}"
    table, of_ranks = joined(pieces, title, _NOT_RUN), ""
    if wanted.rank:
        has_methods = _METRIC not in wanted.rows and all(a.startswith("data.") for a in columns)
        if not side_by_side or len(parts) < 2 or not has_methods:
            problem = "needs two or more data sets side by side, and the methods in the rows."
            raise SettingError("rank", f"{problem} Write rows: [method] and columns: [study].")
        overall = [_table(part, part.metrics[0], rows, ())[0] for part in parts]
        table, of_ranks, in_full = with_ranks(table, overall)
        notes.append(in_full)
    protocol.add(reference, parts, notes)
    entries = [entry for row in table.rows for entry in row.entries]
    quoted = "; ".join(dict.fromkeys(row.source for row in table.rows if row.source))
    caption = captions.sentences(
        captions.seeds_text(parts, "s.d." if wanted.spread else ""),
        captions.warnings_text(parts, (cell for entry in entries for cell in entry.cells)),
        captions.settings_text(parts, shown),
        *dict.fromkeys(cautions),
        "† Collapsed to few classes." if any("†" in entry.text for entry in entries) else "",
        f"Published: {quoted}." if quoted else "",
        of_ranks,
    )
    marks = {entry.mark for entry in entries if entry.by_seed or entry.mark}
    meanings = [text for mark, text in _MEANINGS.items() if mark in marks and marks != {""}]
    return replace(table, caption=caption, legend=" ".join(meanings))


def _layout(parts: Sequence[Part], wanted: PaperTable) -> tuple[Key, Key, bool]:
    """The axes of the rows and of the columns, and whether the data sets stand side by side."""
    rows = find_axes(parts, "rows", [name for name in wanted.rows if name != _METRIC])
    if wanted.columns is not None:
        columns = find_axes(parts, "columns", [name for name in wanted.columns if name != _METRIC])
    elif len(parts) > 1 and set(rows).isdisjoint(_NAMING):
        columns = ("study",)
    else:
        columns = tuple(axis for axis in parts[0].tabulator.column_axes() if axis not in rows)
    if twice := set(rows) & set(columns):
        raise SettingError("columns", f"and rows both have {names.short(min(twice))}. Keep one.")
    # Different methods are never averaged together.
    has_several = any(len(grouped(part.cells, ["label"])) > 1 for part in parts)
    if "label" not in (*rows, *columns) and (has_several or not rows):
        rows = ("label", *rows)
    side_by_side = not set(columns).isdisjoint(_NAMING)
    rows, columns = (tuple(a for a in axes if a not in _NAMING) for axes in (rows, columns))
    # A table needs a stub. Several data sets, one under another, have their names.
    if not rows and (side_by_side or len(parts) == 1):
        raise SettingError("rows", "needs an axis that is not in the columns, such as method.")
    return rows, columns, side_by_side


def _table(part: Part, metric: str, rows: Key, columns: Key) -> tuple[Table, str]:
    """One score on one data set, and a sentence on the settings that its means leave out."""
    layout = Layout((metric,), rows, columns, chosen=part.chosen_axes)
    cells, left_out = comparable(part.at_chosen(), (*rows, *columns), layout.chosen)
    manifests = {result.study.manifest.name: result.study.manifest for result in cells}
    # A published average is over all of a paper's columns, and its rows are whole methods.
    is_whole = set(part.tabulator.data_axes()) == set(layout.columns)
    is_whole &= layout.rows[:1] == ("label",) and not any("data." in axis for axis in part.stated)
    published = [row for manifest in manifests.values() for row in manifest.published if is_whole]
    with names.displayed_as(part.display):
        table = with_marks(make_table(cells, layout, "", published), part.tabulator.families)
    if set(rows) == set(averaged_axes(result.cell for result in cells)) and table.rows[1:]:
        whole = make_table(cells, replace(layout, rows=()), "")
        (row,) = with_marks(whole, part.tabulator.families).rows
        average = replace(row, stubs=(AVERAGE, *[""] * (table.stubs - 1)))
        table = replace(table, rows=[*table.rows, average])
    if not layout.columns:
        table = replace(table, header=[*table.header[:-1], ""])
    return table, left_out


def _as_wanted(table: Table, wanted: PaperTable) -> Table:
    """The table with the wanted number of decimals, and with or without the spread.

    Only an entry with an unusual number of seeds states it.
    """
    counts = [len(entry.by_seed) for row in table.rows for entry in row.entries if entry.by_seed]
    usual = f" (n={mode(counts)})" if counts else ""

    def rewritten(entry: Entry) -> Entry:
        if not (values := list(entry.by_seed.values())):
            return entry
        text = mean_and_spread(values, entry.metric, digits=wanted.digits)
        text = text if wanted.spread else text.partition(" ± ")[0]
        notes = entry.text.removeprefix(mean_and_spread(values, entry.metric))
        return replace(entry, text=text + notes.removesuffix(usual))

    rows = [replace(row, entries=list(map(rewritten, row.entries))) for row in table.rows]
    return replace(table, rows=rows)
