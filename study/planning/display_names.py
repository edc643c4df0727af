"""Checks the key `names`, which gives labels, axes and their values the words of a paper."""

from collections import defaultdict
from collections.abc import Sequence

from study.core.display_names import merging_name
from study.core.errors import suggest
from study.datasets.base import DomainKind
from study.planning.cells import PlannedCell
from study.planning.study_file.spec import Spec


def check_names(spec: Spec, cells: Sequence[PlannedCell]) -> list[str]:
    """Refuses names that would merge rows or columns, and warns of those that name nothing."""
    if not spec.names:
        return []
    groups: dict[str, set[str]] = defaultdict(set)
    for cell in cells:
        groups["label"].add(cell.label)
        groups["terms"].add(cell.term)
        for axis in (*cell.axes, *(cell.space.ranges if cell.space else ())):
            groups["axes"].add(axis.partition(".")[2])
            groups["dotted axes"].add(axis)
        for axis, value in cell.axes.items():
            values = value if isinstance(value, list) else [value]
            groups[axis].update(item for item in values if isinstance(item, str))
        if isinstance(cell.data.settings, DomainKind):
            groups["domains"].update(cell.data.settings.names(cell.data.files))
    for group in groups.values():
        if merging := merging_name(group, spec.names):
            key, problem = merging
            raise spec.document.error(("names", key), problem)
    known = sorted(set().union(*groups.values()) - {""})
    return [
        f"names: {key} is not a label, a domain, an axis or a text on one. {suggest(key, known)}"
        for key in spec.names
        if key not in known
    ]
