"""The label-free scores of the latents beside their floors, and the n_s that they point to."""

from study.core.scores import FLOORS, PROBES, level_of
from study.core.statistics.cells import averaged_axes
from study_analysis import names
from study_analysis.layouts import Tabulator
from study_analysis.pivot import entry_of, protocol_of
from study_analysis.selection import CellResult, axes_of, grouped
from study_analysis.tables import Entry, Row, Table


def probes_table(tabulator: Tabulator) -> Table | None:
    """A row for each cell that has such scores, averaged over the targets."""
    recorded = set(tabulator.metrics())
    metrics = tuple(name for name in (*PROBES, "agreement") if name in recorded)
    cells = [result for result in tabulator.results if any(map(result.values, metrics))]
    if not cells:
        return None
    axes = (*tabulator.method_axes(), *_own_axes(tabulator, cells))
    rows = [
        Row(stubs, [_entry(own, metric) for metric in metrics], cells=tuple(own))
        for stubs, own in grouped(cells, axes).items()
    ]
    sentences = [
        "Each score's mean. In parentheses, that of the same networks before training / that of "
        "PCA / chance. A score says something only as far as it differs from these.",
        "A probe's balanced accuracy on held-out rows: in a good split the domain can be told from "
        "z_s, and not from z_c." * (metrics[0] in PROBES),
        "The agreement of PCA is that between two halves of the rows." * ("agreement" in metrics),
        tabulator.selection_text(cells),
        protocol := protocol_of(cells),
    ]
    header = [*map(names.short, axes), *map(names.title, metrics)]
    title = tabulator.titled("The latents, scored without the truth")
    return Table(metrics, title, " ".join(filter(None, sentences)), header, rows, protocol)


def _own_axes(tabulator: Tabulator, cells: list[CellResult]) -> list[str]:
    averaged = averaged_axes(result.cell for result in cells)
    return [axis for axis in axes_of(cells) if axis in tabulator.axes() and axis not in averaged]


def _entry(cells: list[CellResult], metric: str) -> Entry:
    if not (entry := entry_of(cells, metric, False)).by_seed:
        return entry
    levels = (*FLOORS, "chance") if metric in PROBES else FLOORS
    floors = (entry_of(cells, level_of(metric, level), False) for level in levels)
    texts = [names.number(floor.mean, metric) if floor.by_seed else "–" for floor in floors]
    return Entry(f"{names.number(entry.mean, metric)} ({' / '.join(texts)})")
