"""Wording that the commands and the report share."""


def counted(count: int, noun: str) -> str:
    """Formats a count with its noun, as in "1 run" or "1,200 runs"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"
