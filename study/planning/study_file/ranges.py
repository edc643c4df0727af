"""The ranges of tuned settings."""

from dataclasses import dataclass
from typing import Any

from study.core.errors import SettingError
from study.planning.study_file.validation import shown

KINDS = ("choice", "uniform", "log_uniform", "int")


@dataclass(frozen=True)
class Range:
    """`values` holds the choices, or the lowest and the highest value."""

    kind: str
    values: list[Any]

    @classmethod
    def read(cls, name: str, kind: str, values: list[Any]) -> "Range":
        if kind != "choice":
            numbers = (int,) if kind == "int" else (int, float)
            is_pair = len(values) == 2 and all(type(each) in numbers for each in values)
            lowest = 0 if kind == "log_uniform" else -1e300
            if not (is_pair and lowest < values[0] < values[1] < 1e300):
                wanted = {"int": "whole", "log_uniform": "positive", "uniform": "finite"}[kind]
                problem = (
                    f"is {shown(values)}, but should be two {wanted} numbers, the lower first."
                )
                raise SettingError(f"{name}.{kind}", problem)
        return cls(kind, values)
