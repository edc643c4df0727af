"""One method's cells along one axis. Its finding, its effect and its curve all rest on these."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from study.core.seed_rounds import looks
from study.core.statistics.cells import DATA_SET_AXES, TARGET
from study.core.statistics.family import Sample
from study_analysis import names
from study_analysis.choices import chosen, chosen_axes
from study_analysis.layouts import Tabulator
from study_analysis.means import comparable, is_whole
from study_analysis.pivot import entry_of
from study_analysis.selection import CellResult, axes_of, grouped


@dataclass(frozen=True)
class Profile:
    """The cells that are averaged at each value of an axis.

    Attributes:
        cells: By value, in ascending order if the values are numbers.
        compared: The values that have all their runs, at the same settings of the other axes.
        is_ordered: Whether the values are numbers.
        at: The one value of another axis at which they are taken, if they share no other.
        left_out: Sentences on the settings that are not averaged, since some of their runs lack.
    """

    axis: str
    cells: dict[str, list[CellResult]]
    compared: list[str]
    is_ordered: bool
    at: str
    left_out: str

    def samples(self, metric: str) -> dict[str, Sample]:
        """The mean score by seed at each compared value that has it."""
        return {
            value: Sample(value, "", by_seed, looks=looks(self.cells[value][0].study.manifest))
            for value in self.compared
            if (by_seed := entry_of(self.cells[value], metric, False).by_seed)
        }


def profile(tabulator: Tabulator, cells: Sequence[CellResult], axis: str) -> Profile:
    """One method along an axis. Along one of the data, the method is at its chosen settings."""
    fixed = chosen_axes(cells, tabulator.rule) if axis.startswith("data.") else ()
    cells = [r for r in (chosen(cells, tabulator.rule) if fixed else cells) if axis in r.cell.axes]
    # The table by this axis has the data in its columns. Its entries are averaged over those.
    cells, in_table = comparable(cells, (axis, *tabulator.column_axes()), fixed)
    cells, over_columns = comparable(cells, (axis,), fixed)
    others = [other for other in axes_of(cells) if other not in (axis, *fixed)]
    compared, at = _matched(cells, axis, others), ""
    if not compared:
        # The axis's values depend on another axis, so they are compared at one value of that.
        options = {
            f"{names.short(other)} {value}": matched
            for other in others
            for (value,), part in grouped(cells, [other]).items()
            if len(matched := _matched(part, axis, others)) > 1
        }
        at = next(iter(options), "")
        compared = options.get(at, {})
    by_value = {} if at else {value: own for (value,), own in grouped(cells, [axis]).items()}
    by_value |= compared
    if is_ordered := is_numeric(axis, [own[0].cell.axes[axis] for own in by_value.values()]):
        by_value = dict(sorted(by_value.items(), key=lambda item: float(item[0])))
    left_out = " ".join(dict.fromkeys(filter(None, (in_table, over_columns))))
    return Profile(axis, by_value, [v for v in by_value if v in compared], is_ordered, at, left_out)


def is_numeric(axis: str, values: Sequence[Any]) -> bool:
    """Whether the values of an axis are amounts. Seeds and the names of domains are not."""
    is_name = axis in (TARGET, *DATA_SET_AXES) or axis.endswith("seed")
    return not is_name and all(type(value) in (int, float) for value in values)


def _matched(
    cells: Sequence[CellResult], axis: str, others: Sequence[str]
) -> dict[str, list[CellResult]]:
    """Groups whole cells by `axis`, keeping the settings of the `others` that every group has."""
    whole = list(filter(is_whole, cells))
    count = len(grouped(whole, [axis]))
    settings = [group for group in grouped(whole, others).values() if len(group) == count]
    by_value = grouped((cell for group in settings for cell in group), [axis])
    return {value: own for (value,), own in by_value.items()}
