"""Describes the configurations that the search of a tuned cell may try."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

from study.core.records import plain
from study.core.settings import digest
from study.planning.configurations import Configuration, Declined
from study.planning.study_file.ranges import DependentRange, Range, Ranges, filled


@dataclass(frozen=True)
class Space:
    """The search space of one tuned cell.

    Attributes:
        label: The method's label.
        axes: The cell's value on each axis, by dotted name.
        ranges: The range of each tuned setting, by dotted name, such as `method.lr`. The parent of
            a dependent range is a tuned choice.
        blocks: The cell's `data` and `method` blocks, at the first value of every range.
        first: The configuration that those two blocks give.
        build: Turns a `data` block and a `method` block into a configuration.
    """

    label: str
    axes: dict[str, Any]
    ranges: Ranges
    blocks: dict[str, dict[str, Any]]
    first: Configuration
    build: Callable[[dict[str, Any], dict[str, Any]], Configuration | Declined]

    @cached_property
    def id(self) -> str:
        """The search id, which is a hash of the first configuration and of the ranges."""
        return digest([self.first.id, {name: asdict(self.ranges[name]) for name in self.ranges}])

    @property
    def size(self) -> float:
        """The number of points in the space, which is infinite if it has a real number."""
        roots = (tuned for tuned in self.ranges.items() if isinstance(tuned[1], Range))
        return math.prod(self._size(name, tuned.under({})) for name, tuned in roots)

    def configure(self, tuned: Mapping[str, Any]) -> Configuration | Declined:
        """Returns the configuration with these values of the tuned settings, by dotted name.

        Any other tuned setting is at the first value of its range.
        """
        blocks = {
            block: {name: values[name] for name in values if f"{block}.{name}" not in self.ranges}
            for block, values in self.blocks.items()
        }
        for dotted, value in filled({}, self.ranges, tuned).items():
            block, _, name = dotted.partition(".")
            blocks[block][name] = value
        return self.build(blocks["data"], blocks["method"])

    def cases(self, name: str) -> Iterator[tuple[dict[str, Any], Range]]:
        """Yields each range of a setting, after the values that its ancestors must have for it."""
        tuned = self.ranges[name]
        if isinstance(tuned, Range):
            yield {}, tuned
            return
        for ancestors, choices in self.cases(tuned.parent):
            for value in choices.values:
                if active := tuned.under({tuned.parent: value}):
                    yield ancestors | {tuned.parent: value}, active

    def described(self, name: str) -> str:
        """A setting's range in words, as in `0.1 to 0.9 if optimizer is sgd`."""
        texts = []
        for given, tuned in self.cases(name):
            conditions = (f"{key.partition('.')[2]} is {plain(given[key])}" for key in given)
            texts.append(" if ".join(filter(None, [str(tuned), " and ".join(conditions)])))
        return "; ".join(texts)

    def highest(self) -> list[dict[str, Any]]:
        """Returns points with the ranges at their last values. Every case is in one of them."""
        conditions = {digest(given): given for name in self.ranges for given, _ in self.cases(name)}
        return [filled({}, self.ranges, given, -1) for given in conditions.values()]

    def _size(self, name: str, active: Range | None) -> float:
        """The number of ways to set `name` from this range, together with what depends on it."""
        children = {
            child: tuned
            for child, tuned in self.ranges.items()
            if isinstance(tuned, DependentRange) and tuned.parent == name
        }
        if active is None or not children:
            return active.size if active else 1
        return sum(
            math.prod(self._size(child, children[child].under({name: value})) for child in children)
            for value in active.values
        )


def dotted_ranges(by_block: Mapping[str, Ranges]) -> Ranges:
    """Joins the ranges of several blocks, and puts its block's name before each setting's."""
    return {
        f"{block}.{name}": (
            tuned if isinstance(tuned, Range) else replace(tuned, parent=f"{block}.{tuned.parent}")
        )
        for block, ranges in by_block.items()
        for name, tuned in ranges.items()
    }
