"""The `table` kind of data: a table with a domain column, or tables for each domain.

The code that parses is imported where it is used, since pyarrow is slow to import.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from study.core.settings import Mark
from study.datasets.domain import Domain, Files, ReadFiles
from study.datasets.find.index import Index
from study.datasets.readers.formats import TABLE_ENDINGS, TableFormat, format_of_new
from study.datasets.readers.sheets import Layout
from study.datasets.scaling import Scale
from study.datasets.tables.cache import cached
from study.datasets.tables.folder_kind import FolderKind, Names
from study.datasets.tables.options import TableOptions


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
        missing: More texts or numbers that mean a missing value, in addition to an empty cell, `?`,
            `-`, `.`, `NA`, `N/A`, `#N/A`, `NaN` and `null`.
        header: Whether the table has a row of column names. By default this is detected.
        delimiter: The character between cells. By default it is detected.
        decimal: The decimal mark, "." or ",". By default it is detected.
        encoding: The text encoding, such as `utf-8`, `cp1252` or `utf-16`.
        sheet: The name of the sheet to read, in an Excel file that has several.
        scale: How features are standardised: `pooled` over all domains, `per_domain`, by the
            statistics of the `source` domains, or `none`. The default is `source` for a method
            that does not use the target, and here `pooled` for the others.
    """

    # The settings for reading are marked LOCATION, because run ids hash the parsed content.
    format: Annotated[TableFormat | None, Mark.LOCATION] = None
    domain: Annotated[str | None, Mark.LOCATION] = None
    label: Annotated[str | tuple[str, ...] | None, Mark.LOCATION] = None
    latents: Names = ()
    positive_above: Annotated[float | None, Mark.LOCATION] = None
    categorical: Names = ()
    missing: Names = ()
    header: Annotated[bool | None, Mark.LOCATION] = None
    delimiter: Annotated[str | None, Field(min_length=1, max_length=1), Mark.LOCATION] = None
    decimal: Annotated[Literal[".", ","] | None, Mark.LOCATION] = None
    encoding: Annotated[str, Mark.LOCATION] = "utf-8"
    sheet: Annotated[str | None, Mark.LOCATION] = None
    scale: Scale = "pooled"
    endings = TABLE_ENDINGS

    def read_found(self, index: Index) -> ReadFiles:
        """Parse the tables, unless the cache has the result."""

        def parse() -> ReadFiles:
            from study.datasets.tables.parsing import read_domains

            return read_domains(index, self._options())

        names = [(index.name(item), item.domain, item.split) for item in index.items]
        return cached([Path(item.path) for item in index.items], [self._options(), names], parse)

    def feature_columns(self, files: Files) -> Mapping[str, list[str] | None]:
        """Return the table's feature columns."""
        return next(iter(files.values())).columns or {}

    def read_new(self, path: Path | Any, columns: Mapping[str, list[str] | None] | None) -> Domain:
        """Read a file or a data frame with the columns of a trained model, to predict."""
        from study.datasets.tables.parsing import read_new_rows

        assert columns
        own = format_of_new(path, self.endings, self.format) if isinstance(path, Path) else None
        return read_new_rows(path, columns, self.model_copy(update={"format": own})._options())

    def _categories(self, domain: Domain) -> Mapping[str, list[str] | None]:
        return domain.columns or {}

    def _options(self) -> TableOptions:
        labels = (self.label,) if isinstance(self.label, str) else self.label or ()
        domain = [self.domain] if self.domain and self.domain != "none" else []
        named = (*labels, *self.latents, *domain, *self.group_columns, *self.categorical)
        layout = Layout(named, *(getattr(self, key) for key in Layout._fields[1:]))
        values = {key: getattr(self, key) for key in TableOptions._fields[1:]}
        return TableOptions(layout, **values)._replace(label=labels)
