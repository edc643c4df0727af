"""Renames labels, finds the mark for "no label", and checks that domains share their classes."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

import numpy as np

from study.core.errors import SettingError, suggest
from study.core.words import counted, listed
from study.datasets.base import find_domain
from study.datasets.domain import Domain, ReadFiles
from study.datasets.names import folded, named

Renaming = dict[str, str | None]
ClassMap = dict[str, str | Renaming | None]
"""Maps a label to a new one, or to None for no label. It maps a domain to a map for it alone."""

Classes = Mapping[str, frozenset[str]]
"""The labels of each domain."""

_NO_LABEL = "-1"
_MANY_NUMBERS = 15
_WORDS_FOR_NO_LABEL = frozenset({"unlabeled", "unlabelled", "unlabel", "no_label", "nolabel"})


def class_counts(domain: Domain) -> dict[str, int]:
    """Return the number of rows of each class, in the order of `in_class_order`."""
    counts = {str(label): count for label, count in domain.counts.items()}
    return {label: counts[label] for label in in_class_order(counts)}


def in_class_order(labels: Iterable[str]) -> list[str]:
    """Sort labels: by value if they are all whole numbers, and otherwise as text."""
    labels = sorted(sorted(labels), key=str.casefold)
    return sorted(labels, key=int) if all(map(_is_whole, labels)) else labels


def relabelled(files: ReadFiles, class_map: ClassMap) -> dict[str, Domain]:
    """Return the domains whose labels change, by `class_map` or because they mark "no label"."""
    labels = {name: domain.classes for name, domain in files.items()}
    renamings = _renamings(class_map, labels)
    every = {renamings[name].get(label, label) for name in files for label in labels[name]}
    for name in files:
        if (mark := files.no_label.get(name)) in labels[name] and mark not in renamings[name]:
            renamings[name][str(mark)] = None
            files.notes.append(
                f"The label {mark} beside +1 and -1 means no label in {name}, as in SVMlight. If "
                f"it is a class, set class_map: {{{mark}: {mark}}}."
            )
        renamings[name] = _marks_for_no_label(name, labels[name], renamings[name], every)
    if not any(renamings.values()):
        return {}
    changed = {name: _renamed(files[name], renamings[name]) for name in files if renamings[name]}
    # Labels that are still numbers must compare equal to those of the domains that are unchanged.
    kinds = {domain.y.dtype.kind for domain in (dict(files) | changed).values() if domain.labelled}
    if len(kinds) > 1:
        return {
            name: replace(domain, y=domain.y.astype(str))
            for name, domain in (dict(files) | changed).items()
        }
    return changed


def shared_classes(domains: Iterable[Domain]) -> frozenset[str]:
    """Return the classes that all of the domains with labels have."""
    return _shared(domain.classes for domain in domains)


def refuse_few_shared_classes(labels: Classes) -> None:
    """Raise an error if `shared_classes` would leave fewer than two classes."""
    if len(shared := _shared(labels.values())) < 2:
        own = [
            f"{name} has {listed(in_class_order(labels[name]))}" for name in labels if labels[name]
        ]
        raise SettingError(
            "shared_classes",
            f"leaves {'only one' if shared else 'no'} class, since {'; '.join(own[-4:])}. Give "
            "the same classes the same labels with class_map.",
        )


def are_shifted(labels: Classes, accept: bool) -> bool:
    """Whether one domain counts its classes from 0 and another from 1. Raise unless `accept`."""
    first_with = {own: name for name, own in reversed(list(labels.items())) if len(own) > 1}
    for own, low in first_with.items():
        from_0, from_1 = (frozenset(str(i + start) for i in range(len(own))) for start in (0, 1))
        if own == from_0 and from_1 in first_with:
            if accept:
                return True
            raise SettingError(
                "path",
                f"holds {low}, whose labels count from 0, and {first_with[from_1]}, whose labels "
                "count from 1. Number them alike, in the files or with class_map. If each really "
                "lacks a class of the other, set shifted_labels: true.",
            )
    return False


def refuse_unseen_classes(labels: Classes) -> None:
    """Raise an error if the target, which is the last domain, has a class that no source has."""
    *sources, target = labels
    known = set().union(*(labels[source] for source in sources))
    if not (unseen := in_class_order(labels[target] - known)):
        return
    absent = in_class_order(known - labels[target])
    alike = [label for label in absent if _letters(label) == _letters(unseen[0])]
    guess = next(map(_quoted, alike or absent), "null")
    can_drop = len(_shared(labels.values())) > 1
    counterpart = f" The sources have {listed(absent)}, which it lacks." if absent else ""
    raise SettingError(
        "target",
        f"is {target}, which has the label {listed(unseen)} that no source has.{counterpart} "
        f"Rename labels with class_map, as in {{{_quoted(unseen[0])}: {guess}}}, where null "
        "means no label. Or set unseen_classes: true to count such rows as wrong"
        f"{', or shared_classes: true to drop them' * can_drop}."
        + " If the labels are measurements, set task: regression."
        * _look_like_measurements(known | labels[target]),
    )


def label_cautions(domains: Mapping[str, Domain]) -> list[str]:
    """Warn of missing labels, likely typos, and classes that only some of the domains have."""
    total: Counter[str] = Counter()
    for domain in domains.values():
        for label, count in domain.counts.items():
            total[str(label)] += count
    cautions = []
    if rare := [repr(label) for label in in_class_order(total) if total[label] == 1]:
        cautions.append(f"data: just one row has the label {', '.join(rare[:5])}. Is it mistyped?")
    others = total.keys() - {_NO_LABEL}
    are_counted = len(others) > 2 and all(map(str.isdecimal, others))
    if _NO_LABEL in total and (are_counted or not any(map(_is_whole, others))):
        cautions.append(
            f"data: {counted(total[_NO_LABEL], 'row')} have the label -1, which is trained as a "
            "class. If it means no label, set class_map: {-1: null}."
        )
    if _look_like_measurements(total):
        cautions.append(
            f"data: the labels are {len(total):,} different numbers, and each is trained as a "
            "class. If they are measurements, such as ages, set task: regression."
        )
    cautions += missing_label_cautions(domains)
    every = frozenset(total)
    for name, domain in domains.items():
        if 0 < len(domain.classes) < len(every):
            cautions.append(
                f"data: {name} has no row with the label "
                f"{listed(in_class_order(every - domain.classes))}, which other domains have. See "
                "class_map and shared_classes."
            )
        if domain.splits is not None and _NO_LABEL in domain.classes:
            others = set(domain.splits[domain.y.astype(str) != _NO_LABEL].tolist())
            cautions += [
                f"data: every row in the split {split} of {name} has the label -1, which is read "
                "as a class. If it means no label, set class_map: {-1: null}."
                for split in sorted(domain.split_names - others)
            ]
    return cautions


def missing_label_cautions(domains: Mapping[str, Domain]) -> list[str]:
    """Warn of each domain in which only some rows have a label."""
    return [
        f"data: {missing:,} rows of {name} have no label. They are left out where it is a "
        "source, and not scored where it is the target."
        for name, domain in domains.items()
        if 0 < (missing := len(domain.y) - domain.labelled) < len(domain.y)
    ]


def _look_like_measurements(labels: Collection[str]) -> bool:
    """Classes are usually numbered from 0 or 1, without gaps."""
    if len(labels) < _MANY_NUMBERS or not all(map(_is_whole, labels)):
        return False
    return not 0 <= min(map(int, labels)) <= max(map(int, labels)) <= len(labels)


def _shared(classes: Iterable[frozenset[str]]) -> frozenset[str]:
    return frozenset.intersection(*filter(None, classes))


def _renamings(class_map: ClassMap, labels: Classes) -> dict[str, Renaming]:
    """Resolve `class_map` to the labels of each domain, however their case and spaces are typed."""
    every = set().union(*labels.values())
    renamings: dict[str, Renaming] = {name: {} for name in labels}
    for_all = {old: new for old, new in class_map.items() if not isinstance(new, dict)}
    scopes: list[tuple[list[str], Renaming]] = [(list(labels), for_all)]
    for written, renaming in class_map.items():
        if isinstance(renaming, dict):
            scopes.append(([find_domain("class_map", written, list(labels))], renaming))
    for names, renaming in scopes:
        present = set().union(*(labels[name] for name in names))
        for old, new in renaming.items():
            if not (matches := set(named(old, present))):
                hint = suggest(old, in_class_order(present)[:50])
                raise SettingError("class_map", f"renames {old}, which is not a label. {hint}")
            spelled = new and max(named(new, every), default=new)
            for name in names:
                renamings[name] |= dict.fromkeys(matches & labels[name], spelled)
    return renamings


def _marks_for_no_label(
    name: str, labels: frozenset[str], renaming: Renaming, every: set[str | None]
) -> Renaming:
    """Add the labels that mean "no label" to a domain's renaming, unless it renames them itself."""
    marks = {label for label in labels if folded(label) in _WORDS_FOR_NO_LABEL}
    if set(map(folded, labels)) == {_NO_LABEL} and not renaming:
        if {label and folded(label) for label in every} == {_NO_LABEL, "1"}:
            raise SettingError(
                "class_map",
                f"is needed, since every row of {name} has the label -1, which is also a class of "
                f"the other domains. If it means no label there, write {{{name}: {{-1: null}}}}, "
                f"and otherwise {{{name}: {{-1: -1}}}}.",
            )
        marks = set(labels)
    return dict.fromkeys(marks) | renaming


def _renamed(domain: Domain, renaming: Renaming) -> Domain:
    old, positions = np.unique(domain.y, return_inverse=True)
    new = [renaming.get(str(label), str(label)) or "" for label in old.tolist()]
    stays_numeric = domain.y.dtype.kind != "U" and all(map(_is_whole, new))
    return replace(domain, y=np.array(new).astype(np.int64 if stays_numeric else str)[positions])


def _is_whole(label: str) -> bool:
    return label.removeprefix("-").isdecimal()


def _letters(label: str) -> str:
    return "".join(filter(str.isalnum, label.casefold()))


def _quoted(label: str) -> str:
    return label if _is_whole(label) or label.replace("_", "").isalnum() else f'"{label}"'
