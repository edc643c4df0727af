"""The rule that display names keep, in a study file and in a paper file."""

from collections.abc import Iterable, Mapping


def merging_name(texts: Iterable[str], names: Mapping[str, str]) -> tuple[str, str] | None:
    """A key of `names` that would merge two rows or columns, and the problem in words."""
    taken: dict[str, str] = {}
    for text in sorted(texts, key=lambda text: (text in names, text)):
        if (other := taken.setdefault(names.get(text, text), text)) != text:
            return text, f"is {names[text]}, which is also the name of {other}. Change one."
    return None
