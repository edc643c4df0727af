"""The settings on which the result of parsing a table depends."""

from typing import NamedTuple

from study.datasets.readers.splits import Splits


class TableOptions(NamedTuple):
    """The settings of the same names in `Table`. Parsing sees no others, so they key the cache."""

    format: str | None
    domain: str | None
    label: str | tuple[str, ...] | None
    task: str
    latents: tuple[str, ...]
    positive_above: float | None
    categorical: tuple[str, ...]
    ignore: tuple[str, ...]
    keep: tuple[str, ...]
    missing: tuple[str, ...]
    header: bool | None
    delimiter: str | None
    decimal: str | None
    encoding: str
    sheet: str | None
    splits: Splits
