"""Parses the grids and the tuned ranges in one block of settings."""

import json
import math
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import product
from typing import Any, NamedTuple

from study.core.errors import SettingError, suggest
from study.planning.study_file.ranges import (
    RANGE_KINDS,
    UNTUNED,
    DependentRange,
    Range,
    Ranges,
    filled,
)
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
    on those of another key of the block, and a range can depend on one in the same way. Iterating
    yields the whole block once per combination, with each tuned setting at its first value.

    Attributes:
        axes: The names of the settings that have a grid.
        tuned: The range of each tuned setting, by name.
    """

    def __init__(self, block: dict[str, Any]) -> None:
        self._block = dict(block)
        self.tuned: dict[str, Range | DependentRange] = {}
        self._independent: dict[str, list[Any]] = {}
        self._dependent: dict[str, _DependentAxis] = {}
        for name, value in block.items():
            if isinstance(value, dict):
                self._parse_range(name, value)
                self._parse_axis(name, value)
        for name, axis in self._dependent.items():
            self._check_parent(name, axis)
        self._order_ranges()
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
                on_axes = values | dict(zip(self._dependent, dependent, strict=True))
                yield filled(on_axes, self.tuned, {})

    def ranges(self, values: dict[str, Any], fixed: str = "") -> Ranges:
        """Returns the ranges of the combination `values`, in which `fixed` is not tuned.

        A range stays dependent only if its parent is tuned there.
        """
        ranges: dict[str, Range | DependentRange] = {}
        for name, tuned in self.tuned.items():
            if name == fixed:
                continue
            if isinstance(tuned, DependentRange) and tuned.parent in ranges:
                cases = {key: tuned.cases[key] for key in _listed(ranges[tuned.parent])}
                if any(cases.values()):
                    ranges[name] = DependentRange(tuned.parent, cases)
            elif active := tuned.under(values):
                ranges[name] = active
        return ranges

    def switched_off(self, values: dict[str, Any], weight: str) -> dict[str, Any]:
        """Returns the combination `values` with a weight at 0, and the ranges that then hold."""
        others = {name: tuned for name, tuned in self.tuned.items() if name != weight}
        return filled(values | {weight: 0}, others, {})

    def _values(self, name: str) -> list[Any]:
        return self._independent.get(name, [self._block[name]])

    def _parse_range(self, name: str, mapping: dict[str, Any]) -> None:
        kinds = [key for key in mapping if key != "given"]
        if "grid" in mapping:
            return
        if "given" in mapping and not kinds:
            raise SettingError(name, "has given, but no grid or range. Add one beside it.")
        if len(kinds) != 1:
            if "given" in mapping and any(kind in RANGE_KINDS for kind in kinds):
                extra = next((kind for kind in kinds if kind not in RANGE_KINDS), kinds[1])
                problem = "cannot be part of this range. Write given and one kind of range."
                raise SettingError(f"{name}.{extra}", problem)
            return
        kind, key, written = kinds[0], f"{name}.{kinds[0]}", mapping[kinds[0]]
        if kind not in RANGE_KINDS:
            if (hint := suggest(kind, ["grid", *RANGE_KINDS])).startswith("Did"):
                raise SettingError(name, f"has the key {kind}. {hint}")
        elif "given" in mapping:
            self.tuned[name] = _dependent_range(key, kind, written, str(mapping["given"]))
        elif isinstance(written, dict):
            problem = (
                "has a range for several values. Add given: KEY, to say whose values they are."
            )
            raise SettingError(key, problem)
        else:
            self.tuned[name] = Range.read(key, kind, _distinct_values(key, written))

    def _order_ranges(self) -> None:
        """Checks the dependent ranges, and puts each behind its parent."""
        parents = {}
        for name, tuned in self.tuned.items():
            if isinstance(tuned, DependentRange):
                parents[name] = [tuned.parent]
                self._check_range_parent(name, tuned.parent)
        try:
            order = list(TopologicalSorter(parents).static_order())
        except CycleError as error:
            circle = error.args[1][::-1]
            problem = f"makes a circle: {' depends on '.join(circle)}. Remove one given."
            raise SettingError(f"{circle[0]}.given", problem) from error
        for name in order:
            if isinstance(dependent := self.tuned.get(name), DependentRange):
                self._check_cases(name, dependent)
                self.tuned[name] = self.tuned.pop(name)

    def _check_range_parent(self, name: str, parent: str) -> None:
        if name == "kind":
            raise SettingError("kind.given", "cannot be used. Give each kind a label of its own.")
        if parent not in self._block:
            hint = suggest(parent, [other for other in self._block if other != name])
            problem = f"is {shown(parent)}, but should name a key written in the same block. {hint}"
            raise SettingError(f"{name}.given", problem)

    def _check_cases(self, name: str, tuned: DependentRange) -> None:
        parent = tuned.parent
        if parent in self.tuned:
            if any(case.kind != "choice" for case in _cases(self.tuned[parent])):
                problem = (
                    f"is {parent}, whose values are not listed. Give {parent} a choice or a grid."
                )
                raise SettingError(f"{name}.given", problem)
            values = _listed(self.tuned[parent])
        elif axis := self._dependent.get(parent):
            values = [str(v) for value in self._values(axis.parent) for v in axis.values(value)]
        else:
            values = list(map(str, self._values(parent)))
        if missing := [value for value in values if value not in tuned.cases]:
            kind = next(key for key in self._block[name] if key != "given")
            raise SettingError(
                f"{name}.{kind}",
                f"has no range for {parent} {missing[0]}. Add one, or write {missing[0]}: "
                f"{UNTUNED} to leave {name} untuned there.",
            )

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


def _dependent_range(key: str, kind: str, written: Any, parent: str) -> DependentRange:
    if not isinstance(written, dict):
        raise SettingError(
            key, f"needs a range for each value of {parent}, as in {{VALUE: [...]}}."
        )
    cases: dict[str, Range | None] = dict.fromkeys(written)
    for value, values in written.items():
        if isinstance(values, list):
            cases[value] = Range.read(f"{key}.{value}", kind, _distinct_values(key, values))
        elif values != UNTUNED:
            problem = f"is {shown(values)}, but should be a list, or the word {UNTUNED}."
            raise SettingError(f"{key}.{value}", problem)
    return DependentRange(parent, cases)


def _cases(tuned: Range | DependentRange) -> list[Range]:
    return [tuned] if isinstance(tuned, Range) else [case for case in tuned.cases.values() if case]


def _listed(choice: Range | DependentRange) -> list[str]:
    """Returns, as text, every value that a choice can take."""
    return [str(value) for case in _cases(choice) for value in case.values]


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
