"""Describes the range of values that a search may try for one setting."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from study.core.errors import SettingError
from study.core.records import plain
from study.planning.study_file.validation import shown

RANGE_KINDS = ("choice", "uniform", "log_uniform", "int")
UNTUNED = "default"
"""Written in place of a range, where a setting is left at its default."""


@dataclass(frozen=True)
class Range:
    """The values that a search may try for one tuned setting. Both fields go into search ids.

    Attributes:
        kind: One of `RANGE_KINDS`.
        values: The choices, or else the lowest and the highest value.
    """

    kind: str
    values: list[Any]

    @classmethod
    def read(cls, key: str, kind: str, values: list[Any]) -> "Range":
        """Validates the `values` that are written under the dotted `key`."""
        if kind != "choice":
            bound_types = (int,) if kind == "int" else (int, float)
            is_pair = len(values) == 2 and all(type(bound) in bound_types for bound in values)
            lowest = 0 if kind == "log_uniform" else -1e300
            if not (is_pair and lowest < values[0] < values[1] < 1e300):
                wanted = {"int": "whole", "log_uniform": "positive", "uniform": "finite"}[kind]
                problem = (
                    f"is {shown(values)}, but should be two {wanted} numbers, the lower first."
                )
                raise SettingError(key, problem)
        return cls(kind, values)

    def __str__(self) -> str:
        """The range in words, for the report."""
        if self.kind == "choice":
            return ", ".join(map(plain, self.values))
        scale = {"int": "whole numbers", "uniform": "uniform", "log_uniform": "log-uniform"}
        return f"{self.values[0]} to {self.values[1]}, {scale[self.kind]}"

    @property
    def size(self) -> float:
        """The number of values, which is infinite for real numbers."""
        if self.kind == "int":
            return float(self.values[1] - self.values[0] + 1)
        return len(self.values) if self.kind == "choice" else math.inf

    def under(self, values: Mapping[str, Any]) -> "Range":
        """Returns this range, which holds whatever the other settings are."""
        return self


@dataclass(frozen=True)
class DependentRange:
    """A range for each value of another setting, its parent. Both fields go into search ids.

    Attributes:
        cases: By the parent's value as text. With None, the setting is left at its default.
    """

    parent: str
    cases: dict[str, Range | None]

    def under(self, values: Mapping[str, Any]) -> Range | None:
        """Returns the range for the parent's entry in `values`, or None if there is none."""
        return self.cases.get(str(values[self.parent])) if self.parent in values else None


Ranges = Mapping[str, Range | DependentRange]
"""The range of each tuned setting, by name. A parent comes before the ranges that depend on it."""


def filled(
    block: Mapping[str, Any], ranges: Ranges, chosen: Mapping[str, Any], position: int = 0
) -> dict[str, Any]:
    """Returns `block` with each tuned setting at its `chosen` value, or else at this `position`.

    A setting that has no range under its parent's value is left out.
    """
    values = dict(block)
    for name, tuned in ranges.items():
        if (active := tuned.under(values)) is None:
            values.pop(name, None)
        else:
            values[name] = chosen.get(name, active.values[position])
    return values
