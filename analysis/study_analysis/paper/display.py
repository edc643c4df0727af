"""The display names of a paper, from its own key `names` and from those of its studies."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import PurePath

from study.core.display_names import merging_name
from study.core.errors import SettingError, suggest
from study.core.records import Tag
from study.store.reader import StoredStudy
from study_analysis.renaming import display_names


def shared_names(own: Mapping[str, str], studies: Sequence[StoredStudy]) -> dict[str, str]:
    """The names that hold in all studies: the paper's, and the studies' for methods and axes.

    A study's names for its domains stay its own, since other data may have a domain `0` too.
    """
    names = dict(own)
    for study in studies:
        texts = _texts([study])
        values = set().union(*(texts[axis] for axis in texts if axis.startswith("data.")))
        given = study.manifest.names
        names |= {key: given[key] for key in given if key not in names and key not in values}
    return names


def names_of(
    studies: Sequence[StoredStudy], own: Mapping[str, str], shared: Mapping[str, str]
) -> dict[str, str]:
    """The names for the studies of one label, in the paper's order and then in theirs."""
    names = {**own, **display_names(studies), **shared}
    for texts in _texts(studies).values():
        check_apart(texts, names)
    return names


def name_warnings(
    own: Mapping[str, str], by_label: Mapping[str, Sequence[StoredStudy]]
) -> list[str]:
    """A warning for each of the paper's names that names nothing, or that looks like LaTeX."""
    studies = [study for same in by_label.values() for study in same]
    texts = _texts(studies)
    known = set(by_label).union(
        *texts.values(), (PurePath(text).name for text in texts["data.path"])
    )
    for study in studies:
        runs = list(study.records.values())
        known |= {summary.source for summary in study.manifest.data}
        known |= {run.config["data"].get("kind", "") for run in runs[:1] + runs[-1:]}
        for cell in study.manifest.cells:
            settings = [*cell.axes, *cell.ranges]
            known |= {cell.term, *settings, *(name.partition(".")[2] for name in settings)}
        # The table of settings has those that are on no axis too.
        for run in {run.tags[Tag.LABEL]: run for run in runs}.values():
            known |= {*run.config["data"], *run.config["method"]}
    choices = sorted(known - {""})
    formulas = [
        f"names: {key} is printed as it is written, since names are not LaTeX. Type α for \\alpha."
        for key, name in own.items()
        if re.search(r"\$.+\$|\\[a-z]", name)
    ]
    return formulas + [
        f"names: {key} is not a study, a label, a domain or an axis. {suggest(key, choices)}"
        for key in own
        if key not in known
    ]


def check_apart(texts: set[str], names: Mapping[str, str]) -> None:
    """Refuses names that would merge two rows or columns."""
    if merging := merging_name(texts, names):
        key, problem = merging
        raise SettingError(f"names.{key}", problem)


def _texts(studies: Sequence[StoredStudy]) -> dict[str, set[str]]:
    """The labels, the domains, and the texts on each axis."""
    texts = defaultdict(set)
    for cell in (cell for study in studies for cell in study.manifest.cells):
        texts["label"].add(cell.label)
        texts["data.domains"].update(filter(None, [cell.target, *cell.sources]))
        for axis, value in cell.axes.items():
            items = value if isinstance(value, list) else [value]
            texts[axis].update(item for item in items if isinstance(item, str))
    return texts
