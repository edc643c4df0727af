"""Confusion matrices of the target."""

from collections.abc import Iterator

from study_analysis.charts import Chart, HeatMap, Value
from study_analysis.confusions import Columns, Confusion
from study_analysis.featured import featured
from study_analysis.layouts import Tabulator

_MOST_FIGURES, _MOST_METHODS = 4, 3
_MOST_CLASSES = 130
"""Beyond this, a cell is smaller than a printed dot."""


def confusion_matrices(tabulator: Tabulator, columns: Columns) -> Iterator[Chart]:
    """A figure for each of the first choices of data, with the baseline and the leader."""
    for number, (heading, confusions) in enumerate(list(columns.items())[:_MOST_FIGURES], 1):
        by_cell = {confusion.result: confusion for confusion in confusions}
        if any(len(confusion.names) > _MOST_CLASSES for confusion in confusions):
            continue
        shown = featured(tabulator, _MOST_METHODS, list(by_cell))
        where = f", {heading}" * bool(heading)
        panels = [_matrix(shown.name(cell) + where, by_cell[cell]) for cell in shown.cells]
        caption = (
            f"Confusion matrices of the target{where}, at the selected "
            f"checkpoints, summed over seeds. {shown.text()} confusions.csv has the counts."
        )
        yield Chart("confusions" + f"-{number}" * (number > 1), caption, panels)


def _matrix(name: str, confusion: Confusion) -> HeatMap:
    counts = confusion.counts.sum(axis=0).tolist()
    shares: list[list[Value]] = [
        [round(100 * count / total, 3) if total else None for count in row]
        for row, total in zip(counts, map(sum, counts), strict=True)
    ]
    return HeatMap(
        title=name,
        x_label="predicted",
        y_label="true",
        columns=confusion.names,
        rows=confusion.names,
        values=shares,
        texts=[[f"{share:.0f}" if share and share >= 0.5 else "" for share in r] for r in shares],
        notes=[["no rows" if share is None else f"{share:.1f}%" for share in r] for r in shares],
        scale=("% of the true class", 0, 100),
    )
