"""Describes the range of values that a search may try for one setting."""

from dataclasses import dataclass
from typing import Any

from study.core.errors import SettingError
from study.planning.study_file.validation import shown

RANGE_KINDS = ("choice", "uniform", "log_uniform", "int")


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
    def read(cls, name: str, kind: str, values: list[Any]) -> "Range":
        """Validates `{kind: values}`, as written for the setting `name`."""
        if kind != "choice":
            bound_types = (int,) if kind == "int" else (int, float)
            is_pair = len(values) == 2 and all(type(bound) in bound_types for bound in values)
            lowest = 0 if kind == "log_uniform" else -1e300
            if not (is_pair and lowest < values[0] < values[1] < 1e300):
                wanted = {"int": "whole", "log_uniform": "positive", "uniform": "finite"}[kind]
                problem = (
                    f"is {shown(values)}, but should be two {wanted} numbers, the lower first."
                )
                raise SettingError(f"{name}.{kind}", problem)
        return cls(kind, values)
