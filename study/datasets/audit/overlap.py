"""Tells the user what training shares with the rows that are scored."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from study.core.errors import SettingError
from study.core.words import counted, listed
from study.datasets.division import Divider
from study.datasets.domain import Domain
from study.datasets.find.splits import TEST_SPLITS, split_named
from study.datasets.protocol import Protocol

_ONE_LABEL = 0.9
"""If this share of the groups have one label each, then the group gives the label."""


def cautions(domains: Mapping[str, Domain], divider: Divider) -> list[str]:
    """Say which rows are left out. Raise an error if groups that must stay give the label."""
    target, texts = str(divider.target), []
    if divider.overlap:
        name, mask = next(iter(divider.overlap.items()))
        row, rows = int(mask.argmax()), domains[name].rows
        example = rows[row] if rows else f"row {row + 1} of {name}"
        counts = [f"{counted(int(m.sum()), 'row')} of {n}" for n, m in divider.overlap.items()]
        are_grouped = domains[name].groups is not None
        texts.append(
            f"data: with the target {target}, training leaves out {listed(counts)}, such as "
            f"{example}. They are duplicates of rows that are scored"
            f"{', or in a group with them' if are_grouped else ''}. To train on them, as a "
            "published protocol may, set duplicates: keep."
            + (
                " If each domain numbers its own groups, write group: [domain, NAME]."
                if are_grouped
                else ""
            )
        )
    for name, other in divider.same_groups.items():
        if _groups_give_label([domains[own] for own in dict.fromkeys((name, other))]):
            raise SettingError(
                "group",
                f"gives {name} only groups that the scored rows of {other} have too, with the "
                "same labels. A model could know them again. If each domain numbers its own "
                "groups, write group: [domain, NAME]. If this is meant, set duplicates: keep.",
            )
    if divider.same_groups:
        texts.append(
            "data: training has the same groups as the scored rows, so the scores do not hold for "
            "new groups. If each domain numbers its own groups, write group: [domain, NAME]."
        )
    return texts


def caption(domains: Mapping[str, Domain], divider: Divider, protocol: Protocol) -> str:
    """Return a caption's sentences on the rows that are trained on and scored."""
    has_groups = any(domain.groups is not None for domain in domains.values())
    what = "rows or groups" if has_groups else "rows"
    overlaps = divider.target in divider.overlaps_with.values()
    shared = "its groups" if divider.target in divider.same_groups.values() else ""
    if protocol.keeps_copies and divider.target:
        copies, hidden = domains[divider.target].copies, divider.hidden.get(divider.target)
        if copies is not None and hidden is not None:
            overlaps |= bool(np.isin(copies[hidden], copies[~hidden]).any())
        shared = f"some of its {what}" if overlaps else shared
    sentences = [protocol.scored_on(shared)]
    if shared:
        if protocol.target_holdout != 1:
            sentences.append(f"The scored target shares {shared} with the training data.")
    elif overlaps:
        sentences.append(f"Duplicates of the target's {what} are left out of training.")
    elif has_groups and not divider.same_groups:
        sentences.append("Each group stays on one side of every split.")

    def has_test(name: str) -> bool:
        return bool(domains[name].split_names & TEST_SPLITS - {protocol.target_holdout})

    if any(has_test(name) or split_named(name) == "test" for name in divider.sources):
        sentences.append("The sources' own test split is trained on.")
    if divider.target and protocol.target_holdout != 1 and has_test(divider.target):
        labels = "" if protocol.train_on == "target" else ", without its labels"
        sentences.append(f"Training may see the target's own test split{labels}.")
    return " ".join(filter(None, sentences))


def _groups_give_label(domains: list[Domain]) -> bool:
    """Whether nearly every group that one or two domains share has a single label."""
    labels: list[dict[int, set[str]]] = [defaultdict(set) for _ in domains]
    for domain, own in zip(domains, labels, strict=True):
        assert domain.groups is not None
        for group, label in zip(domain.groups[domain.known], domain.y[domain.known], strict=True):
            own[group].add(str(label))
    shared = [
        labels[0][group] | labels[-1][group] for group in labels[0].keys() & labels[-1].keys()
    ]
    return sum(len(own) == 1 for own in shared) > _ONE_LABEL * len(shared)
