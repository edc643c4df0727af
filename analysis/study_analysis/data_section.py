"""The report's section on what was read from the data's files."""

from collections.abc import Sequence

from study.store.reader import StoredStudy
from study_analysis.tables import Entry, Row, Table


def data_tables(studies: Sequence[StoredStudy]) -> list[Table]:
    """Two tables for each data set: the sizes of its domains, and the counts of its classes."""
    summaries = [summary for study in studies for summary in study.manifest.data]
    tables = []
    for summary in (s for i, s in enumerate(summaries) if s not in summaries[:i]):
        caption = " ".join(["The data as it was read, before any row is held out.", *summary.notes])
        tables += [
            _table(f"Domains of {summary.source}", caption, summary.domain_table()),
            _table(f"Classes of {summary.source}", "Rows with each label.", summary.class_table()),
        ]
    return [table for table in tables if table.rows]


def _table(title: str, caption: str, lines: list[list[str]]) -> Table:
    header, *body = lines
    rows = [Row((name,), [Entry(cell) for cell in cells]) for name, *cells in body]
    return Table((), title, caption, header, rows)
