"""The settings on which the result of parsing a table depends."""

from typing import NamedTuple

from study.datasets.find.splits import Splits
from study.datasets.names import LetterCase
from study.datasets.readers.sheets import Layout


class TableOptions(NamedTuple):
    """The settings of the same names in `Table`. Parsing sees no others, so they key the cache."""

    layout: Layout
    domain: str | None
    label: tuple[str, ...]
    task: str
    latents: tuple[str, ...]
    group_columns: list[str]
    positive_above: float | None
    categorical: tuple[str, ...]
    ignore: tuple[str, ...]
    keep: tuple[str, ...]
    letter_case: LetterCase
    splits: Splits
