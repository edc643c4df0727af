"""Wording that the commands and the report share."""

from collections.abc import Sequence


def counted(count: int, noun: str) -> str:
    """Formats a count with its noun, as in "1 run" or "1,200 runs"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def duration(seconds: float) -> str:
    """Writes a time in the largest unit of which it has at least two, such as "3 hours"."""
    units = {"year": 365 * 86_400, "day": 86_400, "hour": 3_600, "minute": 60}
    unit, length = next((u for u in units.items() if seconds >= 2 * u[1]), ("second", 1))
    return counted(max(1, round(seconds / length)), unit)


def size(count: float) -> str:
    """Writes a number of bytes with two significant digits, such as "1.2 GB"."""
    unit, length = next(
        (u for u in {"TB": 1e12, "GB": 1e9, "MB": 1e6}.items() if count >= u[1]), ("kB", 1e3)
    )
    return f"{float(f'{count / length:.2g}'):,.10g} {unit}"


def listed(names: Sequence[str], most: int = 5) -> str:
    """Joins names with commas. Of a long list it gives the first few, and counts the others."""
    others = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + others
