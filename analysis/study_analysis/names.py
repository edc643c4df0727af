"""How metrics and axes are named, ordered and printed."""

from collections.abc import Iterable

from study.core.errors import InputError, suggest

TARGET = "data.target"
SCORES = {
    "target_accuracy": "Target accuracy (%)",
    "mcc": "MCC",
    "mcc_within": "MCC within domains",
    "r2": "R² of z_c",
    "leak": "Leak of z_s",
    "label_r2": "Label R²",
    "label_accuracy": "Label accuracy (%)",
    "source_accuracy": "Source accuracy (%)",
    "agreement": "Agreement of restarts",
}
"""The metrics that can be compared between methods, the most telling first."""
_RENAMED = {"label": "method", "data.n_s": "true n_s", "data.n_c": "true n_c"}
_RISING = {*SCORES, "elbo", "information", "nuclear_norm", "smoothness", "seed_agreement"} - {
    "leak"
}


def title(metric: str) -> str:
    return SCORES.get(metric, metric)


def direction(metric: str) -> int:
    """1 where more is better, −1 where less is, and 0 where neither is known to be."""
    return 1 if metric in _RISING else -(metric in ("leak", "validation_loss"))


def scale(metric: str) -> float:
    return 100 if metric.endswith("accuracy") else 1


def number(value: float, metric: str, sign: str = "") -> str:
    return f"{scale(metric) * value:{sign}z.{1 if scale(metric) == 100 else 3}f}"


def ordered(metrics: Iterable[str]) -> list[str]:
    present = set(metrics)
    return [name for name in SCORES if name in present] + sorted(present - set(SCORES))


def short(axis: str) -> str:
    return _RENAMED.get(axis, axis.rpartition(".")[2])


def find_axis(flag: str, given: str, axes: list[str]) -> str:
    """The axis with this dotted name, or the only one that ends so."""
    matches = [axis for axis in axes if given == axis] or [
        a for a in axes if given in (short(a), a.partition(".")[2])
    ]
    if len(matches) != 1:
        raise InputError(f"{flag} {given} names no single axis. {suggest(given, matches or axes)}")
    return matches[0]
