"""Defines what planning must know of a study's earlier runs to give its runs their ids."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from study.core.records import Origin
from study.core.user_code.versions import CodeFinder, FindCode


@dataclass(frozen=True)
class Past:
    """By default, it is that of a study which has never been run.

    Attributes:
        find_code: Finds a user's code, on the disk or among the stored versions.
        former_columns: Returns the `columns_key` of each table that keeps its ids of an earlier
            format.
        draws_sources: Whether each seed draws a number of sources. A run that recorded no draw had
            the first ones by name.
        has_stacks: Whether runs are to share stacks, so that a user's code must be tried in one.
    """

    find_code: FindCode = field(default_factory=CodeFinder)
    former_columns: Callable[[], Collection[str]] = tuple
    draws_sources: bool = True
    has_stacks: bool = True


PastOf = Callable[[str, Origin], Past]
"""Returns the past of the study with this name and this file."""
