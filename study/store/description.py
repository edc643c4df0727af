"""Renews this package's part of an experiment's description, and keeps what users wrote there."""

from difflib import SequenceMatcher

from study.core.migrations import around_unmarked

_MOST_CHARACTERS = 5000
"""MLflow's limit for an experiment's tag."""


def renewed(current: str, last_written: str | None, own: str) -> tuple[str, str]:
    """Returns the new description, and as much of `own` as fits into it.

    Args:
        current: The description as it is now.
        last_written: This package's part of it, unless a release that did not note that wrote it.
    """
    if last_written is None:
        before, after = around_unmarked(current)
    elif last_written and last_written in current:
        before, _, after = current.partition(last_written)
    else:
        before, after = _added_lines(last_written, current), ""
    before, after = before.strip("\n"), after.strip("\n")
    room = _MOST_CHARACTERS - sum(len(text) + 2 for text in (before, after) if text)
    if len(own) > room:
        # Whole paragraphs are cut, so that no table is left without its last rows or its caption.
        own = own[: max(0, room)].rpartition("\n\n")[0]
    text = "\n\n".join(filter(None, [before, own, after]))
    return (text, own) if own else (current, last_written or "")


def _added_lines(written: str, edited: str) -> str:
    """The lines that a user has added to a text, or changed in it."""
    lines = edited.splitlines()
    changes = SequenceMatcher(None, written.splitlines(), lines, autojunk=False).get_opcodes()
    added = ("\n".join(lines[start:end]) for kind, _, _, start, end in changes if kind != "equal")
    return "\n\n".join(text.strip("\n") for text in added if text.strip())
