"""Expands the `grid` keys of a block of settings."""

import json
import math
from collections.abc import Iterator
from itertools import product
from typing import Any

from study.core.errors import SettingError, suggest
from study.planning.study_file.ranges import KINDS, Range
from study.planning.study_file.validation import shown


class Grid:
    """The combinations of a block's grids.

    `{grid: [...]}` is an axis. `{grid: {value: [...]}, given: key}` is an axis whose values depend
    on those of another key of the block. A tuned key stands at the first value of its range.
    """

    def __init__(self, block: dict[str, Any]) -> None:
        self._block = dict(block)
        self.tuned: dict[str, Range] = {}
        self._free: dict[str, list[Any]] = {}
        self._dependent: dict[str, tuple[str, dict[str, list[Any]]]] = {}
        for name, value in block.items():
            if isinstance(value, dict):
                self._add(name, value)
        for name, (given, lists) in self._dependent.items():
            if given not in block or given in self._dependent or given in self.tuned:
                raise SettingError(f"{name}.given", "must name a plain or grid setting beside it.")
            for value in self._values(given):
                if str(value) not in lists:
                    raise SettingError(f"{name}.grid", f"has no list for {given} {value}. Add one.")
        self.axes = [name for name in block if name in self._free or name in self._dependent]

    def count(self) -> int:
        """The number of combinations, found without listing them."""

        def below(key: str, value: Any) -> int:
            dependent = self._dependent.values()
            return math.prod(len(lists[str(value)]) for given, lists in dependent if given == key)

        independent = (key for key in self._block if key not in self._dependent)
        return math.prod(sum(below(key, each) for each in self._values(key)) for key in independent)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for free in product(*self._free.values()):
            values = self._block | dict(zip(self._free, free, strict=True))
            options = [lists[str(values[given])] for given, lists in self._dependent.values()]
            for dependent in product(*options):
                yield values | dict(zip(self._dependent, dependent, strict=True))

    def _values(self, name: str) -> list[Any]:
        return self._free.get(name, [self._block[name]])

    def _add(self, name: str, value: dict[str, Any]) -> None:
        if len(value) == 1 and (kind := min(value)) != "grid":
            if kind in KINDS:
                self.tuned[name] = Range.read(name, kind, _checked(f"{name}.{kind}", value[kind]))
                self._block[name] = value[kind][0]
            elif (hint := suggest(kind, ["grid", *KINDS])).startswith("Did"):
                raise SettingError(name, f"has the key {kind}. {hint}")
        if "grid" not in value:
            return
        if extra := sorted(set(value) - {"grid", "given"}):
            raise SettingError(f"{name}.{extra[0]}", "cannot stand beside grid. Remove it.")
        if "given" not in value:
            self._free[name] = _checked(f"{name}.grid", value["grid"])
        elif isinstance(value["grid"], dict):
            lists = {key: _checked(f"{name}.grid", each) for key, each in value["grid"].items()}
            self._dependent[name] = (str(value["given"]), lists)
        else:
            raise SettingError(f"{name}.grid", f"needs a list for each value of {value['given']}.")


def _checked(name: str, values: Any) -> list[Any]:
    if not isinstance(values, list) or not values:
        raise SettingError(name, f"is {shown(values)}, but should be a list of values.")
    seen = set()
    for value in values:
        key = json.dumps(value, sort_keys=True) if isinstance(value, list | dict) else value
        if key in seen:
            raise SettingError(name, f"has {shown(value)} twice. Keep one.")
        seen.add(key)
    return values
