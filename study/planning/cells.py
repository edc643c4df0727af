"""Plans each cell of a study, which is one labelled method at one value of every axis."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from study.core.records import Cell
from study.planning.configurations import Configuration, ConfigurationBuilder, Declined, PlannedRun
from study.planning.data_cells import DataCell, DataChoice, DataReader, axis_values
from study.planning.space_checks import check_space
from study.planning.spaces import Space
from study.planning.study_file.spec import Spec


@dataclass(frozen=True)
class PlannedCell:
    """One cell of a study, and what has to be trained for it.

    Attributes:
        label: The method's label.
        axes: The cell's value on each axis, by dotted name.
        data: The cell's data.
        configuration: What to train, or why the method declines the data. For a tuned cell it is
            the first configuration of the search space.
        space: The search space, if the cell is tuned.
    """

    label: str
    axes: dict[str, Any]
    data: DataCell
    configuration: Configuration | Declined
    space: Space | None = None

    def record(self) -> Cell:
        """Returns the cell as the manifest stores it."""
        if isinstance(self.configuration, Declined):
            return Cell(label=self.label, axes=self.axes, declined=self.configuration.reason)
        ids = {"search_id": self.space.id} if self.space else {"config_id": self.configuration.id}
        return Cell(label=self.label, axes=self.axes, protocol=self.data.settings.protocol(), **ids)


def plan_cells(
    spec: Spec, choices: Sequence[DataChoice], reader: DataReader, builder: ConfigurationBuilder
) -> list[PlannedCell]:
    """Plans and checks a cell for each choice of data, method and combination of its grids."""
    return [
        _plan_cell(spec, choice, label, values, reader, builder)
        for choice in choices
        for label, grid in spec.method_grids.items()
        for values in grid
    ]


def distinct_runs(cells: Sequence[PlannedCell], seeds: Sequence[int]) -> list[PlannedRun]:
    """Returns the runs of the untuned cells. Cells with equal configurations share their runs."""
    runs: dict[str, list[PlannedRun]] = {}
    for cell in cells:
        configuration = cell.configuration
        if isinstance(configuration, Configuration) and not cell.space:
            runs.setdefault(configuration.id, configuration.runs(seeds, cell.label, cell.axes))
    return [run for seed_runs in runs.values() for run in seed_runs]


def distinct_spaces(cells: Sequence[PlannedCell]) -> list[Space]:
    """Returns the search spaces of the tuned cells. Cells with equal spaces share one search."""
    spaces: dict[str, Space] = {}
    for cell in cells:
        if cell.space:
            spaces.setdefault(cell.space.id, cell.space)
    return list(spaces.values())


def _plan_cell(
    spec: Spec,
    choice: DataChoice,
    label: str,
    values: dict[str, Any],
    reader: DataReader,
    builder: ConfigurationBuilder,
) -> PlannedCell:
    grid = spec.method_grids[label]
    data = reader.cell(choice.values)
    configuration = builder.build(label, data, values)
    axes = choice.axes | axis_values("method", grid, configuration.component)
    if isinstance(configuration, Declined) or not spec.is_tuned(label):
        return PlannedCell(label, axes, data, configuration)

    def build_trial(
        data_block: dict[str, Any], method_block: dict[str, Any]
    ) -> Configuration | Declined:
        return builder.build(label, reader.cell(data_block), method_block)

    ranges = {
        f"{block}.{name}": tuned_range
        for block, tuned in (("data", spec.data_grid.tuned), ("method", grid.tuned))
        for name, tuned_range in tuned.items()
    }
    blocks = {"data": choice.values, "method": values}
    space = Space(label, axes, ranges, blocks, configuration, build_trial)
    check_space(space, spec)
    return PlannedCell(label, axes, data, configuration, space)
