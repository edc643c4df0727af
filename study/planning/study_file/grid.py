"""Parses the grids and the tuned ranges in one block of settings."""

import json
import math
from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

from study.core.errors import SettingError, suggest
from study.planning.study_file.ranges import RANGE_KINDS, Range
from study.planning.study_file.validation import shown


class _DependentAxis(NamedTuple):
    """An axis with one list of values for each value of another setting, its parent."""

    parent: str
    values_by_parent: dict[str, list[Any]]

    def values(self, parent_value: Any) -> list[Any]:
        return self.values_by_parent[str(parent_value)]


class Grid:
    """All combinations of the grid values in the `data` block or in one method's block.

    `{grid: [...]}` is an axis. `{grid: {value: [...]}, given: key}` is an axis whose values depend
    on those of another key of the block. Iterating yields the whole block once per combination,
    with each tuned setting at the first value of its range.

    Attributes:
        axes: The names of the settings that have a grid.
        tuned: The range of each tuned setting, by name.
    """

    def __init__(self, block: dict[str, Any]) -> None:
        self._block = dict(block)
        self.tuned: dict[str, Range] = {}
        self._independent: dict[str, list[Any]] = {}
        self._dependent: dict[str, _DependentAxis] = {}
        for name, value in block.items():
            if isinstance(value, dict):
                self._parse_range(name, value)
                self._parse_axis(name, value)
        for name, axis in self._dependent.items():
            self._check_parent(name, axis)
        self.axes = [name for name in block if name in self._independent or name in self._dependent]

    def count(self) -> int:
        """Returns the number of combinations, without listing them."""

        def dependent_count(name: str, value: Any) -> int:
            axes = self._dependent.values()
            return math.prod(len(axis.values(value)) for axis in axes if axis.parent == name)

        return math.prod(
            sum(dependent_count(name, value) for value in self._values(name))
            for name in self._block
            if name not in self._dependent
        )

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for independent in product(*self._independent.values()):
            values = self._block | dict(zip(self._independent, independent, strict=True))
            options = [axis.values(values[axis.parent]) for axis in self._dependent.values()]
            for dependent in product(*options):
                yield values | dict(zip(self._dependent, dependent, strict=True))

    def _values(self, name: str) -> list[Any]:
        return self._independent.get(name, [self._block[name]])

    def _parse_range(self, name: str, mapping: dict[str, Any]) -> None:
        if len(mapping) != 1 or "grid" in mapping:
            return
        ((kind, values),) = mapping.items()
        if kind in RANGE_KINDS:
            self.tuned[name] = Range.read(name, kind, _distinct_values(f"{name}.{kind}", values))
            self._block[name] = values[0]
        elif (hint := suggest(kind, ["grid", *RANGE_KINDS])).startswith("Did"):
            raise SettingError(name, f"has the key {kind}. {hint}")

    def _parse_axis(self, name: str, mapping: dict[str, Any]) -> None:
        if "grid" not in mapping:
            return
        if extra := sorted(set(mapping) - {"grid", "given"}):
            raise SettingError(f"{name}.{extra[0]}", "cannot be combined with grid. Remove it.")
        grid, key = mapping["grid"], f"{name}.grid"
        if "given" not in mapping:
            self._independent[name] = _distinct_values(key, grid)
        elif isinstance(grid, dict):
            lists = {parent: _distinct_values(key, values) for parent, values in grid.items()}
            self._dependent[name] = _DependentAxis(str(mapping["given"]), lists)
        else:
            raise SettingError(key, f"needs a list for each value of {mapping['given']}.")

    def _check_parent(self, name: str, axis: _DependentAxis) -> None:
        parent = axis.parent
        if parent not in self._block or parent in self._dependent or parent in self.tuned:
            raise SettingError(
                f"{name}.given",
                f"is {shown(parent)}, but should name a setting in the same block that has one "
                "value or a plain grid.",
            )
        for value in self._values(parent):
            if str(value) not in axis.values_by_parent:
                raise SettingError(f"{name}.grid", f"has no list for {parent} {value}. Add one.")


def _distinct_values(name: str, values: Any) -> list[Any]:
    """Returns `values` if it is a list with at least one value and no duplicates."""
    if not isinstance(values, list) or not values:
        raise SettingError(name, f"is {shown(values)}, but should be a list of values.")
    seen = set()
    for value in values:
        key = json.dumps(value, sort_keys=True) if isinstance(value, list | dict) else value
        if key in seen:
            raise SettingError(name, f"has {shown(value)} twice. Keep one.")
        seen.add(key)
    return values
