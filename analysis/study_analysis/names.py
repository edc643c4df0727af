"""How metrics and axes are named, ordered and printed."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

from study.core.errors import InputError, suggest
from study.core.scores import ARROWS, DIRECTIONS, PROBES, SCORES

_AXIS_NAMES = {"label": "method", "data.n_s": "true n_s", "data.n_c": "true n_c"}
_KNOWN = {**SCORES, **PROBES}
_display: ContextVar[Mapping[str, str] | None] = ContextVar("display names", default=None)


@contextmanager
def displayed_as(names: Mapping[str, str]) -> Iterator[None]:
    """Within the block, `shown` and `short` give the display names of a study's key `names`."""
    token = _display.set(names)
    try:
        yield
    finally:
        _display.reset(token)


def shown(text: str) -> str:
    """The display name of a label, a domain or another text on an axis."""
    return (_display.get() or {}).get(text, text)


def as_written(name: str) -> str:
    """The text in the study file that has this display name, or else the name itself."""
    return next((text for text, other in (_display.get() or {}).items() if other == name), name)


def title(metric: str) -> str:
    """The metric's name in a heading."""
    return _KNOWN[metric].title if metric in _KNOWN else metric


def in_text(metric: str) -> str:
    """The metric's name within a sentence, without its unit."""
    name = title(metric).removesuffix(" (%)")
    return name[0].lower() + name[1:] if name[1:2].islower() else name


def direction(metric: str) -> int:
    """1 if higher is better, -1 if lower is better, and 0 if neither is."""
    by_arrow = (sign for sign, arrow in ARROWS.items() if metric.endswith(arrow))
    return DIRECTIONS.get(metric) or next(by_arrow, 0)


def scale(metric: str) -> float:
    """The factor from the stored unit to the printed one. Accuracies are printed in percent."""
    in_percent = _KNOWN[metric].in_percent if metric in _KNOWN else metric.endswith("accuracy")
    return 100 if in_percent else 1


def number(value: float, metric: str, sign: str = "", digits: int | None = None) -> str:
    """A value in the printed unit. With `sign` "+", a positive value gets its sign too."""
    usual = 1 if scale(metric) == 100 else 3
    return f"{scale(metric) * value:{sign}z.{usual if digits is None else digits}f}"


def ordered(metrics: Iterable[str]) -> list[str]:
    """The distinct metrics: the scores by importance, and then the others by name."""
    present = set(metrics)
    return [name for name in SCORES if name in present] + sorted(present - set(SCORES))


def short(axis: str) -> str:
    """The axis's name in a heading, such as `n_s` for `method.n_s`."""
    usual, names = _AXIS_NAMES.get(axis, axis.rpartition(".")[2]), _display.get() or {}
    return names.get(axis) or names.get(usual, usual) if "." in axis else usual


def find_axis(flag: str, name: str, axes: list[str]) -> str:
    """The axis with this dotted name, or else the only one with this short name."""
    matches = [axis for axis in axes if name == axis] or [
        axis for axis in axes if name in (short(axis), axis.partition(".")[2])
    ]
    if len(matches) != 1:
        raise InputError(f"{flag} {name} names no single axis. {suggest(name, matches or axes)}")
    return matches[0]
