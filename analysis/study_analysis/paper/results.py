"""A paper's tables of scores, with data sets side by side and their average ranks."""

from collections.abc import Sequence
from dataclasses import replace

from study.core.errors import SettingError
from study.core.paper import PaperTable
from study.core.statistics.cells import DATA_SET_AXES
from study_analysis import names
from study_analysis.joining import Piece, joined
from study_analysis.marks import with_marks
from study_analysis.means import comparable
from study_analysis.paper import captions
from study_analysis.paper.parts import Part, axes_to_choose, find_axes
from study_analysis.paper.protocol import Protocol
from study_analysis.paper.ranks import with_ranks
from study_analysis.pivot import Layout, make_table
from study_analysis.selection import Key, axes_of, grouped
from study_analysis.tables import Mark, Table
from study_analysis.wording import listed

_NAMING = ("study", *DATA_SET_AXES)
_NOT_RUN = "–"
_MEANINGS: dict[Mark, str] = {
    "best": "{best}: best",
    "tied": "{tied}: equivalent",
    "worse": "•: clearly worse",
    "open": "?: open",
    "": "unmarked: not tested",
}


def results_table(
    parts: Sequence[Part], wanted: PaperTable, protocol: Protocol, reference: str
) -> Table:
    """Each data set has its own marks and its own average."""
    rows, columns, side_by_side = _layout(parts, wanted)
    chosen, stuck = axes_to_choose(parts, wanted, (*rows, *columns))
    rows += stuck
    metrics = list(dict.fromkeys(metric for part in parts for metric in part.metrics))
    pieces, notes, left_out = [], [], []
    for part in parts:
        if not part.metrics:
            raise SettingError("study", f"has {part.name}, in which no run has a score.")
        own = tuple(axis for axis in columns if axis in ("label", *axes_of(part.cells)))
        for metric in part.metrics:
            table, sentence = _table(part, Layout((metric,), rows, own, chosen=chosen))
            protocol.add_tests(part, table)
            above = [part.name] if side_by_side else []
            above += [names.title(metric)] if len(metrics) > 1 or not (own or above) else []
            stubs = {"study": part.name} if len(parts) > 1 and not side_by_side else {}
            pieces.append(Piece(table, stubs, tuple(above)))
        where = f"On {part.name}, " if len(parts) > 1 else ""
        notes += [f"{where}{text}" for text in (part.chosen_text(chosen), sentence) if text]
        left_out += [sentence] if sentence else []
    shown = (*rows, *columns)
    scores = listed(list(map(names.title, metrics)))
    title = f"{wanted.title or scores} on {captions.data_text(parts, shown)}"
    table, of_ranks = joined(pieces, title, _NOT_RUN), ""
    if wanted.rank:
        if not side_by_side or len(parts) < 2 or any(not a.startswith("data.") for a in columns):
            problem = "needs two or more data sets side by side, and the methods in the rows."
            raise SettingError("rank", f"{problem} Write columns: [study].")
        layouts = (Layout(part.metrics[:1], rows, chosen=chosen) for part in parts)
        overall = [_table(*pair)[0] for pair in zip(parts, layouts, strict=True)]
        table, of_ranks, in_full = with_ranks(table, overall)
        notes.append(in_full)
    protocol.add(reference, parts, notes)
    entries = [entry for row in table.rows for entry in row.entries]
    quoted = "; ".join(dict.fromkeys(row.source for row in table.rows if row.source))
    caption = captions.sentences(
        captions.seeds_text(parts, "s.d."),
        captions.warnings_text(parts, (cell for entry in entries for cell in entry.cells)),
        captions.settings_text(parts, shown, chosen),
        "Means leave out settings that diverged." if left_out else "",
        "† Collapsed to few classes." if any("†" in entry.text for entry in entries) else "",
        f"Published: {quoted}." if quoted else "",
        of_ranks,
    )
    marks = {entry.mark for entry in entries if entry.by_seed or entry.mark}
    meanings = [text for mark, text in _MEANINGS.items() if mark in marks and marks != {""}]
    return replace(table, caption=caption, legend="; ".join(meanings) + "." if meanings else "")


def _layout(parts: Sequence[Part], wanted: PaperTable) -> tuple[Key, Key, bool]:
    """The axes of the rows and of the columns, and whether the data sets stand side by side."""
    rows = find_axes(parts, "rows", wanted.rows)
    if wanted.columns is not None:
        columns = find_axes(parts, "columns", wanted.columns)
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


def _table(part: Part, layout: Layout) -> tuple[Table, str]:
    """One score on one data set, and a sentence on the settings that its means leave out."""
    shown = (*layout.rows, *layout.columns)
    cells, left_out = comparable(part.at_chosen(layout.chosen), shown, layout.chosen)
    manifests = {result.study.manifest.name: result.study.manifest for result in cells}
    # A published average is over all of a paper's columns, and its rows are whole methods.
    is_whole = set(part.tabulator.data_axes()) == set(layout.columns)
    is_whole &= layout.rows[:1] == ("label",) and not any("data." in axis for axis in part.stated)
    published = [row for manifest in manifests.values() for row in manifest.published if is_whole]
    with names.displayed_as(part.display):
        table = with_marks(make_table(cells, layout, "", published), part.tabulator.families)
    if not layout.columns:
        table = replace(table, header=[*table.header[:-1], ""])
    return table, left_out
