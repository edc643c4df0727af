"""Picks the cells that are shown one by one, as in curves: one of each method, and the leader."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from study_analysis.choices import chosen
from study_analysis.families import ResultFamily
from study_analysis.layouts import Tabulator
from study_analysis.pivot import origin_marks, protocol_of
from study_analysis.selection import CellResult, grouped
from study_analysis.wording import column_heading, method_name


@dataclass(frozen=True)
class Featured:
    """Cells on the same data, in the order of the tables.

    Attributes:
        leaders: The one that leads in the whole study and then, if it differs, that on this data.
        where: The heading of their data, if the data has axes.
        is_cut: Whether some methods found no room.
    """

    cells: list[CellResult]
    leaders: list[CellResult]
    where: str
    is_cut: bool
    has_studies: bool

    def name(self, result: CellResult) -> str:
        """A cell's name, as in `iMSDA n_s=4 (leader)`."""
        study = f" of {result.study.manifest.name}" * self.has_studies
        ranks = [" (leader)"] if len(self.leaders) == 1 else [" (leads overall)", " (leads here)"]
        rank = dict(zip(self.leaders, ranks, strict=False)).get(result, "")
        return method_name(result) + origin_marks([result]) + study + rank

    def text(self) -> str:
        """The sentences of a caption that say how the cells were picked, and their protocol."""
        text = "Each method is shown in the cell that the selection rule's score prefers."
        if self.leaders:
            text += " A leader is shown because it has the best reported score."
        text += " There is no room for the other methods." * self.is_cut
        return f"{text} {protocol_of(self.cells)}".strip()


def featured(tabulator: Tabulator, most: int, among: Sequence[CellResult] = ()) -> Featured:
    """Up to `most` cells of one data set. The leaders come before all others.

    Args:
        among: The cells of one choice of data. By default the last on which the leader has results.
    """
    if not tabulator.scores():
        return _without_scores(tabulator, most)
    family, axes = tabulator.family(tabulator.scores()[0]), tabulator.data_axes()
    samples = {r: family.sample_of([r]) for r in among or tabulator.results if r.by_seed}
    scored = {result: sample for result, sample in samples.items() if sample and sample.values}
    best_row = _leading_row(family)
    columns = list(grouped(samples, axes).values())
    led = [c for c in columns if any(r in scored and scored[r].row == best_row for r in c)]
    cells = (led or columns)[-1]
    rivals = {scored[result]: result for result in cells if result in scored}
    leaders = [result for sample, result in rivals.items() if sample.row == best_row]
    leaders += [rivals[family.leader(list(rivals))]] if rivals else []
    leaders = list(dict.fromkeys(leaders)) if len(cells) > 1 and family.direction else []
    picks = _picks(tabulator, cells)
    # The first method is usually the baseline, and a study's own methods usually come last.
    wanted = list(dict.fromkeys([*leaders, *picks[:1], *reversed(picks)]))
    kept = set(wanted[:most])
    return Featured(
        cells=[result for result in cells if result in kept],
        leaders=leaders,
        where=column_heading(axes, cells[0]) if axes else "",
        is_cut=len(wanted) > most,
        has_studies="study" in tabulator.method_axes(),
    )


def _picks(tabulator: Tabulator, cells: Sequence[CellResult]) -> list[CellResult]:
    # The rows of `ablate: terms` have their own table, and would crowd out the methods here.
    methods = grouped((r for r in cells if not r.cell.term), ["study", "label"]).values()
    return [chosen(method, tabulator.rule)[0] for method in methods]


def _without_scores(tabulator: Tabulator, most: int) -> Featured:
    """No cell leads, so these are the selection rule's picks on the first data."""
    axes = tabulator.data_axes()
    cells = next(iter(grouped((r for r in tabulator.results if r.by_seed), axes).values()), [])
    picks = _picks(tabulator, cells)
    where = column_heading(axes, cells[0]) if axes and cells else ""
    return Featured(picks[:most], [], where, len(picks) > most, "study" in tabulator.method_axes())


def _leading_row(family: ResultFamily) -> Hashable:
    """The row that leads on average over the targets, or else in the most columns."""
    columns = list(family.columns.values())
    columns = [column for column in columns if column[0].averaged > 1] or columns
    counts = Counter(family.leader(column).row for column in columns)
    return max(counts, key=counts.__getitem__, default=None)
