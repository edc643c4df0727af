"""Lists the warnings about a plan: what is allowed, but may not be what the user wants."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from study.core.selection import DEFAULT, LAST, RULES
from study.methods.base import Method, idle_settings
from study.methods.target_terms import ENTROPY_WEIGHT, KEYS
from study.planning.cells import PlannedCell
from study.planning.configurations import ABLATE, Declined
from study.planning.study_file.spec import Spec

_CONFIDENCE_KEYS = (*KEYS, ENTROPY_WEIGHT)
_MEASURED_KEYS = {
    "information": _CONFIDENCE_KEYS,
    "nuclear_norm": _CONFIDENCE_KEYS,
    "smoothness": ("neighbours",),
}
"""For a selection rule, the settings of the loss terms that directly raise its score."""


def plan_warnings(spec: Spec, cells: Sequence[PlannedCell]) -> list[str]:
    """Returns the warnings about the cells, their axes and searches, and about `select`."""
    written = [cell for cell in cells if not cell.term]
    warnings = cell_warnings(written)
    warnings += _axes_without_effect(spec, written)
    warnings += dict.fromkeys(text for cell in written for text in _circular_searches(spec, cell))
    ablated = {cell.ablation_of for cell in cells}
    warnings += [
        f"{label}: ablate adds no row, because no loss term with a weight is switched on."
        for label, block in spec.methods.items()
        if block.get(ABLATE) == "terms" and label not in ablated
    ]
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


def _circular_searches(spec: Spec, cell: PlannedCell) -> Iterator[str]:
    """Warns of a search that tunes a loss term by a score which that very term raises."""
    if not cell.space or not cell.data.shape.has_target:
        return
    # Trials are compared by the default rule when the study's own has no score for them.
    has_elbo = cell.space.first.method.elbo is not Method.elbo
    rule = (
        DEFAULT if spec.select == LAST or (spec.select == "elbo" and not has_elbo) else spec.select
    )
    keys = _MEASURED_KEYS.get(rule, ())
    if rule == "smoothness" and getattr(cell.space.first.component.settings, "neighbours", False):
        keys = ("alpha_1", *keys)
    if tuned := [key for key in keys if f"method.{key}" in cell.space.ranges]:
        yield (
            f"{cell.label}: the search tunes {' and '.join(tuned)} by the score {rule}, which that "
            "loss term raises directly. It will favour a strong term whether or not accuracy "
            "improves. Use a grid, or another rule for select."
        )


def _axes_without_effect(spec: Spec, cells: Sequence[PlannedCell]) -> list[str]:
    """Warns of each axis of a method that has no effect in any of that method's cells."""
    # None among an axis's reasons stands for a cell in which the axis does have an effect.
    reasons: dict[tuple[str, str], set[str | None]] = defaultdict(set)
    for cell in cells:
        if isinstance(cell.configuration, Declined):
            continue
        settings = cell.configuration.component.settings
        idle = idle_settings(cell.configuration.method, settings, cell.data.shape)
        for axis in spec.method_grids[cell.label].axes:
            reasons[cell.label, axis].add(idle.get(axis))
    return [
        f"{label}: the axis {axis} can have no effect {min(map(str, axis_reasons))}."
        for (label, axis), axis_reasons in reasons.items()
        if None not in axis_reasons
    ]
