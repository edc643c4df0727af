"""The table of each identifiability score between its chance level and its ceiling."""

from study.core.scores import OF_LATENTS, SPLIT_AXES, level_of
from study_analysis import names
from study_analysis.layouts import Tabulator
from study_analysis.means import comparable
from study_analysis.pivot import entry_of, protocol_of
from study_analysis.selection import CellResult, axes_of, grouped
from study_analysis.tables import Entry, Row, Table


def levels_table(tabulator: Tabulator) -> Table | None:
    """A row for each method, and each size of its blocks. The results are on one data set."""
    recorded = set(tabulator.metrics())
    metrics = tuple(name for name in OF_LATENTS if level_of(name, "chance") in recorded)
    if not metrics:
        return None
    cells = [result for result in tabulator.results if not result.cell.term]
    split = [axis for axis in axes_of(cells) if axis in (*SPLIT_AXES, "data.latents")]
    axes = (*tabulator.method_axes(), *split)
    cells, left_out = comparable(cells, axes)
    rows = [
        Row(stubs, [_entry(own, metric) for metric in metrics], cells=tuple(own))
        for stubs, own in grouped(cells, axes).items()
    ]
    sentences = [
        "Each score's mean, then its chance level and its ceiling in parentheses. Chance is the "
        "score of a random orthogonal mixture of the true latents. The ceiling is that of the true "
        "latents themselves, as far as the model's blocks have room for them.",
        "Averaged over the other axes." if len(axes_of(cells)) > len(split) else "",
        left_out,
        tabulator.selection_text(cells),
        protocol := protocol_of(cells),
    ]
    title, header = tabulator.titled("Chance levels and ceilings"), list(map(names.short, axes))
    header += map(names.title, metrics)
    return Table(metrics, title, " ".join(filter(None, sentences)), header, rows, protocol)


def _entry(cells: list[CellResult], metric: str) -> Entry:
    own = (metric, level_of(metric, "chance"), level_of(metric, "ceiling"))
    entries = [entry_of(cells, name, False) for name in own]
    if gap := next((entry for entry in entries if not entry.by_seed), None):
        return gap
    return Entry("{} ({} to {})".format(*(names.number(entry.mean, metric) for entry in entries)))
