"""The `table` kind of data: a table with a domain column, or tables for each domain.

The code that parses is imported where it is used, since pyarrow is slow to import.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from study.core.data import Array
from study.core.errors import SettingError
from study.core.settings import Mark
from study.datasets.domain import Domain, Files, ReadFiles
from study.datasets.protocol import Protocol
from study.datasets.readers.domain_files import FoundFiles
from study.datasets.readers.file_names import DomainFile
from study.datasets.readers.formats import TABLE_ENDINGS, TableFormat, format_of_new
from study.datasets.scaling import Scale
from study.datasets.tables.cache import cached
from study.datasets.tables.folder_kind import FolderKind
from study.datasets.tables.options import TableOptions

Names = Annotated[tuple[str, ...], Mark.LOCATION]


class Table(FolderKind):
    """A CSV, Parquet, Excel or ARFF table with a domain column, or a folder of such files.

    Name a column by its header in any letter case, or by its number, starting from 1. Text columns
    are one-hot encoded.

    Attributes:
        format: The files' format, if their endings do not tell it: `csv` (with any delimiter),
            `parquet`, `xlsx` or `arff`.
        domain: The column that holds each row's domain, when `path` is a single file or has a file
            for each split. The default is the column named `domain`. `none` makes all rows one
            domain.
        label: The label column. The default is the column named `label`, `class`, `target` or `y`,
            or the last column if the columns have no names. A list gives several tasks, which are
            binary unless `task` is `regression`.
        latents: Columns that hold the true latents. They are not features, and only scoring reads
            them.
        positive_above: If it is set, a label above this number becomes 1, and any other becomes 0.
        categorical: Numeric columns to one-hot encode as categories.
        ignore: Columns to leave out.
        keep: Columns to use as features although their names say that they are not data, such as
            `index` or `class_name`.
        missing: More texts that mean a missing value, in addition to an empty cell, `?`, `-`, `.`,
            `NA`, `N/A`, `#N/A`, `NaN` and `null`.
        header: Whether the table has a row of column names. By default this is detected.
        delimiter: The character between cells. By default it is detected.
        decimal: The decimal mark, "." or ",". By default it is detected.
        encoding: The text encoding, such as `utf-8`, `cp1252` or `utf-16`.
        sheet: The name of the sheet to read, in an Excel file that has several.
        scale: How features are standardised: `pooled` over all domains (the default here),
            `per_domain`, by the statistics of the `source` domains, or `none`.
    """

    # The settings for reading are marked LOCATION, because run ids hash the parsed content.
    format: Annotated[TableFormat | None, Mark.LOCATION] = None
    domain: Annotated[str | None, Mark.LOCATION] = None
    label: Annotated[str | tuple[str, ...] | None, Mark.LOCATION] = None
    latents: Names = ()
    positive_above: Annotated[float | None, Mark.LOCATION] = None
    categorical: Names = ()
    ignore: Names = ()
    keep: Names = ()
    missing: Names = ()
    header: Annotated[bool | None, Mark.LOCATION] = None
    delimiter: Annotated[str | None, Field(min_length=1, max_length=1), Mark.LOCATION] = None
    decimal: Annotated[Literal[".", ","] | None, Mark.LOCATION] = None
    encoding: Annotated[str, Mark.LOCATION] = "utf-8"
    sheet: Annotated[str | None, Mark.LOCATION] = None
    scale: Scale = "pooled"
    endings = TABLE_ENDINGS

    def find(self, skipped: Collection[Path] = ()) -> FoundFiles:
        """Find each domain's files. A single file has its domains in a column."""
        if not self.path.is_file():
            return super().find(skipped)
        if self.files:
            raise SettingError("files", "is for a folder, and path is one file. Remove it.")
        return FoundFiles([DomainFile(self.path.name, self.path, "")])

    def read_found(self, found: FoundFiles) -> ReadFiles:
        """Parse the tables, unless the cache has the result."""

        def parse() -> ReadFiles:
            from study.datasets.tables.parsing import read_domains

            return read_domains(found.files, options)

        options, names = self._options(), [(f.name, f.domain, f.split) for f in found.files]
        return cached([file.path for file in found.files], [options, names], parse)

    def raw(self, files: Files, name: str, seed: int) -> Domain:
        """Return one domain, without the categories that only held-out rows have."""
        domain = super().raw(files, name, seed)
        columns = domain.columns or {}
        if not Protocol.of(self).target_holdout or not any(columns.values()):
            return domain
        used = {other: FolderKind.raw(self, files, other, seed) for other in self.in_use(files)}
        hidden = self._hidden(used, files)
        occurs = np.any([used[d].x.any(axis=0, where=~hidden[d][:, None]) for d in used], axis=0)
        kept: list[int] = []
        seen: dict[str, list[str] | None] = {}
        start = 0
        for column, categories in columns.items():
            width = 1 if categories is None else len(categories)
            own = [i for i in range(width) if categories is None or occurs[start + i]]
            seen[column] = None if categories is None else [categories[i] for i in own]
            kept += [start + i for i in own]
            start += width
        return replace(domain, x=domain.x[:, kept], columns=seen)

    def read_new(self, path: Path, columns: Mapping[str, list[str] | None] | None) -> Domain:
        """Read one table for a trained model to predict, with the columns it was trained on."""
        from study.datasets.tables.parsing import read_new_rows

        assert columns
        options = self._options()._replace(format=format_of_new(path, self.endings, self.format))
        return read_new_rows(path, columns, options)

    def encode(self, frame: Any, columns: Mapping[str, list[str] | None]) -> Array:
        """Encode a data frame that has the training table's columns as (rows, features)."""
        from study.datasets.tables.parsing import encode_frame

        return encode_frame(frame, columns, self._options())

    def _options(self) -> TableOptions:
        return TableOptions(*(getattr(self, name) for name in TableOptions._fields))
