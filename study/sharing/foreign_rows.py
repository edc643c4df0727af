"""Reads the results of other programs as rows of text, from a CSV file or an MLflow experiment."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from unicodedata import normalize

from study.core.errors import InputError, suggest
from study.core.words import counted
from study.store.plain_experiments import PlainRun

MAX_BYTES = 200 * 10**6


@dataclass(frozen=True)
class ForeignRows:
    """A row for each run.

    Attributes:
        rows: Each row's cells that are not empty, by their column, under the row's place in words.
        settings: The columns that are known to hold settings.
        label: The label of the rows that name none, if there is one.
    """

    columns: Sequence[str]
    rows: Mapping[str, Mapping[str, str]]
    settings: frozenset[str] = frozenset()
    label: str = ""
    notes: Sequence[str] = ()

    def renamed(self, names: Mapping[str, str]) -> "ForeignRows":
        """Gives columns other names. A column whose new name is empty is dropped."""
        for old in names.keys() - set(self.columns):
            raise InputError(
                f"--rename {old}: there is no such column. {suggest(old, self.columns)}"
            )
        new = {old: names.get(old, old) for old in self.columns if names.get(old, old)}
        return replace(
            self,
            columns=list(new.values()),
            rows={
                p: {new[k]: v for k, v in row.items() if k in new} for p, row in self.rows.items()
            },
            settings=frozenset(new[name] for name in self.settings if name in new),
        )


def csv_rows(path: Path, shown_as: str) -> ForeignRows:
    """Reads a table whose header is the first line that names a seed, or else the first of all."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{shown_as} is over {MAX_BYTES // 10**6} MB. Is it a table of runs?")
        lines = normalize("NFC", path.read_text(encoding="utf-8-sig")).splitlines(keepends=True)
    except OSError as error:
        raise InputError(f"{shown_as} cannot be read: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{shown_as} is not UTF-8 text. Save it as CSV UTF-8.") from error
    headers = (i for i, line in enumerate(lines) if "seed" in line.lower() and _marks(line) > 1)
    first = next(headers, next((i for i, line in enumerate(lines) if _marks(line)), 0))
    delimiter = max(",;\t|", key="".join(lines[first : first + 1]).count)
    reader, rows = csv.reader(lines[first:], delimiter=delimiter, skipinitialspace=True), {}
    try:
        columns = [name.strip() for name in next(reader, [])]
        for cells in reader:
            place = f"{shown_as}:{first + reader.line_num}"
            if any(cell.strip() for cell in cells[len(columns) :]):
                raise InputError(
                    f"{place}: the row has {len(cells)} cells, and the header {len(columns)}. Put "
                    f"quotes around a cell that holds {delimiter!r}."
                )
            if row := {
                k: v.strip() for k, v in zip(columns, cells, strict=False) if k and v.strip()
            }:
                rows[place] = row
    except csv.Error as error:
        raise InputError(f"{shown_as}:{first + reader.line_num}: {error}.") from error
    return ForeignRows([name for name in columns if name], rows)


def experiment_rows(name: str, runs: Iterable[PlainRun]) -> ForeignRows:
    """Makes a row of each finished run's params and last metrics."""
    rows: dict[str, dict[str, str]] = {}
    settings: set[str] = set()
    unfinished = 0
    for number, run in enumerate(runs, 1):
        unfinished += not run.is_finished
        if run.is_finished:
            cells = run.params | {key: repr(value) for key, value in run.metrics.items()}
            rows[f"run {number} of {name} ({run.name})"] = {k: v for k, v in cells.items() if v}
            settings |= run.params.keys()
    columns = list(dict.fromkeys(key for row in rows.values() for key in row))
    notes = [f"Left out, as not finished: {counted(unfinished, 'run')}."] if unfinished else []
    return ForeignRows(columns, rows, frozenset(settings), name, notes)


def _marks(line: str) -> int:
    """One less than the number of cells in a line that are not empty."""
    return max(sum(bool(cell.strip()) for cell in line.split(mark)) for mark in ",;\t|") - 1
