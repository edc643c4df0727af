"""Chooses the selection rule that a study's protocol implies, and checks one that is written."""

from collections.abc import Sequence

from study.core.data import DataShape
from study.core.selection import (
    DEFAULT,
    LEAVE_ONE_OUT,
    SEED_AGREEMENT,
    SOURCE_ACCURACY,
    TARGET_LABELS,
)
from study.planning.cells import PlannedCell
from study.planning.configurations import Configuration
from study.planning.study_file.spec import Spec

_NEED_TARGET_ROWS = (DEFAULT, "nuclear_norm", "smoothness")


def selection_rule(spec: Spec, shapes: Sequence[DataShape]) -> str:
    """Returns the study's rule, given the shape of its data at each value of the data axes."""
    is_revealed = any(shape.revealed for shape in shapes)
    is_hidden = all(shape.hides_target for shape in shapes)
    if "select" not in spec.document.content:
        if is_revealed or any(shape.folds for shape in shapes):
            return TARGET_LABELS if is_revealed else LEAVE_ONE_OUT
        if is_hidden:
            has_classes = all(shape.task == "classes" for shape in shapes)
            return SOURCE_ACCURACY if has_classes else "validation_loss"
    problem = ""
    if spec.select == TARGET_LABELS and not is_revealed:
        problem = "but the data reveals none for selection. Set data.target_labels"
    elif spec.select == SEED_AGREEMENT and any(shape.held_out for shape in shapes):
        problem = "which would read the held-out target rows. Use another rule"
    elif spec.select in _NEED_TARGET_ROWS and is_hidden:
        problem = (
            f"which needs target rows, and all are hidden. Use source_accuracy or {LEAVE_ONE_OUT}"
        )
    if problem:
        raise spec.document.error(("select",), f"is {spec.select}, {problem}.")
    return spec.select


def source_only_labels(spec: Spec, cells: Sequence[PlannedCell]) -> set[str]:
    """Returns the methods for which the default rule would be all that they see of the target."""
    if "select" in spec.document.content or spec.select != DEFAULT:
        return set()
    is_blind: dict[str, bool] = {}
    for cell in cells:
        shape = cell.data.shape
        if (
            isinstance(cell.configuration, Configuration)
            and shape.has_target
            and shape.task == "classes"
        ):
            is_own = cell.skips_target and not cell.configuration.data.scales_by_target
            is_blind[cell.label] = is_blind.get(cell.label, True) and is_own
    return {label for label in is_blind if is_blind[label]}
