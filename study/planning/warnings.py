"""Lists the warnings about a plan: what is allowed, but may not be what the user wants."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from study.core.selection import RULES
from study.core.settings import TrainingSettings
from study.planning.cells import PlannedCell
from study.planning.configurations import Declined
from study.planning.study_file.spec import Spec


def plan_warnings(spec: Spec, cells: Sequence[PlannedCell]) -> list[str]:
    """Returns the warnings about the cells, about axes without effect, and about `select`."""
    warnings = cell_warnings(cells)
    warnings += _axes_without_effect(spec, cells)
    if RULES[spec.select].reads_truth:
        warnings.append(f"select: {spec.select} reads target labels or true latents.")
    return warnings


def cell_warnings(cells: Sequence[PlannedCell]) -> list[str]:
    """Returns the warnings about the data and the method of each cell, without duplicates."""
    return list(dict.fromkeys(warning for cell in cells for warning in _warnings_of(cell)))


def _warnings_of(cell: PlannedCell) -> Iterator[str]:
    yield from cell.data.cautions
    configuration = cell.configuration
    if isinstance(configuration, Declined):
        yield f"{cell.label} declines the data: {configuration.reason}."
        return
    for caution in configuration.method.cautions(configuration.component.settings, cell.data.shape):
        yield f"{cell.label}: {caution}"
    if tensor_name := configuration.cost.unstacked:
        yield (
            f"{cell.label}: {tensor_name} has no first dimension for the runs, so they train one "
            "at a time. A network made by study.plugins.mlp would stack."
        )


def _axes_without_effect(spec: Spec, cells: Sequence[PlannedCell]) -> list[str]:
    """Warns of each axis of a method that has no effect in any of that method's cells."""
    # None among an axis's reasons stands for a cell in which the axis does have an effect.
    reasons: dict[tuple[str, str], set[str | None]] = defaultdict(set)
    for cell in cells:
        if isinstance(cell.configuration, Declined):
            continue
        settings = cell.configuration.component.settings
        idle = cell.configuration.method.idle(settings, cell.data.shape)
        idle |= settings.idle() if isinstance(settings, TrainingSettings) else {}
        for axis in spec.method_grids[cell.label].axes:
            reasons[cell.label, axis].add(idle.get(axis))
    return [
        f"{label}: the axis {axis} can have no effect {min(map(str, axis_reasons))}."
        for (label, axis), axis_reasons in reasons.items()
        if None not in axis_reasons
    ]
