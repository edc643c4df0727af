"""Tells from a name such as `amazon_labels` or `Xs` what an array holds, and for which domain."""

import re
from collections.abc import Mapping

FEATURES, LABELS = "features", "labels"
Roles = Mapping[str, str]
"""By a word in lower case, the role of the arrays that have it in their name."""
USUAL_ROLES: Roles = {
    **dict.fromkeys(("x", "features", "feature", "feats", "feat", "fts", "fea", "feas"), FEATURES),
    **dict.fromkeys(("data", "embeddings"), FEATURES),
    **dict.fromkeys(("y", "labels", "label", "gnd", "targets"), LABELS),
}


def without_role(name: str, roles: Roles) -> tuple[str, str]:
    """Return a name without the word that gives its role, and that role or ""."""
    if name.casefold() in roles:
        return "", roles[name.casefold()]
    pieces = re.split(r"([-_./ ])", name)
    for i in (len(pieces) - 1, *range(0, len(pieces), 2)):
        if (word := pieces[i].casefold()) in roles:
            before, after = pieces[:i], pieces[i + 1 :]
            return "".join(before + after[1:] if after else before[:-1]), roles[word]
    return (name[1:], roles[name[0].lower()]) if re.fullmatch("[XYxy][st]", name) else (name, "")
