"""Describes the configurations that the search of a tuned cell may try."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from study.core.settings import digest
from study.planning.configurations import Configuration, Declined
from study.planning.study_file.ranges import Range


@dataclass(frozen=True)
class Space:
    """The search space of one tuned cell.

    Attributes:
        label: The method's label.
        axes: The cell's value on each axis, by dotted name.
        ranges: The range of each tuned setting, by dotted name, such as `method.lr`.
        blocks: The cell's `data` and `method` blocks, at the first value of every range.
        first: The configuration that those two blocks give.
        build: Turns a `data` block and a `method` block into a configuration.
    """

    label: str
    axes: dict[str, Any]
    ranges: dict[str, Range]
    blocks: dict[str, dict[str, Any]]
    first: Configuration
    build: Callable[[dict[str, Any], dict[str, Any]], Configuration | Declined]

    @property
    def id(self) -> str:
        """The search id, which is a hash of the first configuration and of the ranges."""
        return digest([self.first.id, {name: vars(self.ranges[name]) for name in self.ranges}])

    def configure(self, tuned: dict[str, Any]) -> Configuration | Declined:
        """Returns the configuration with these values of the tuned settings, by dotted name."""
        blocks = {block: dict(values) for block, values in self.blocks.items()}
        for dotted, value in tuned.items():
            block, _, name = dotted.partition(".")
            blocks[block][name] = value
        return self.build(blocks["data"], blocks["method"])
