"""How each class of the target was predicted: confusion matrices, and tables by class."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from study.core.data import UNKNOWN, UNSEEN, Array
from study.core.migrations import as_written
from study.core.predictions import PREDICTIONS, Predictions
from study_analysis.featured import featured
from study_analysis.layouts import Tabulator
from study_analysis.pivot import mean_and_spread, origin_marks, protocol_of
from study_analysis.selection import CellResult, axes_of, grouped
from study_analysis.tables import Entry, Row, Table
from study_analysis.wording import column_heading, method_name

_MOST_TABLES, _MOST_METHODS = 12, 8
_MOST_CLASSES = 1000


@dataclass(frozen=True)
class Confusion:
    """One cell's predictions at its selected checkpoints.

    Attributes:
        counts: The number of rows (seeds, true class, predicted class).
    """

    result: CellResult
    names: list[str]
    counts: Array

    def scores(self) -> dict[str, Array]:
        """Each class's number of rows, recall, precision and F1, as (seeds, classes)."""
        hits = np.diagonal(self.counts, axis1=1, axis2=2)
        rows, guesses = self.counts.sum(axis=2), self.counts.sum(axis=1)
        return {
            "rows": rows,
            "recall": hits / np.where(rows, rows, np.nan),
            "precision": hits / np.maximum(guesses, 1),
            "f1": 2 * hits / np.maximum(rows + guesses, 1),
        }


Columns = dict[str, list[Confusion]]
"""The confusions of some cells, by the heading of their data."""


def confusions_of(tabulator: Tabulator) -> Columns:
    """The confusions of some cells on each of the first choices of data.

    The leader and each method's selected cell come first. Other cells fill what room is left.
    """
    finished = [result for result in tabulator.results if result.values("target_accuracy")]
    axes = tuple(axis for axis in axes_of(finished) if axis.startswith("data."))
    columns: Columns = {}
    for cells in list(grouped(finished, axes).values())[:_MOST_TABLES]:
        first = featured(tabulator, _MOST_METHODS, cells).cells
        chosen = list(dict.fromkeys([*first, *cells]))[:_MOST_METHODS]
        if found := list(filter(None, (_confusion(cell) for cell in cells if cell in chosen))):
            columns[column_heading(axes, cells[0]) if axes else ""] = found
    return columns


def class_tables(tabulator: Tabulator, columns: Columns) -> list[Table]:
    """For each choice of data, a table of each class's accuracy under each method."""
    tables = []
    for heading, confusions in columns.items():
        cells = [confusion.result for confusion in confusions]
        by_class = [_entries(confusion) for confusion in confusions]
        labels = dict.fromkeys(label for entries in by_class for label in entries)
        rows = [
            Row((label,), [entries.get(label, Entry("no rows")) for entries in by_class])
            for label in labels
        ]
        caption = (
            "The share of each class's rows that are predicted correctly: mean ± standard "
            f"deviation over seeds. Up to {_MOST_METHODS} cells are shown, the leader included. "
            f"classes.csv adds precision and F1. {tabulator.selection_text(cells)}"
        )
        title = tabulator.titled(", ".join(filter(None, ["Target accuracy by class (%)", heading])))
        header, protocol = ["class", *(_name(cell, cells) for cell in cells)], protocol_of(cells)
        tables.append(Table((), title, f"{caption} {protocol}".strip(), header, rows, protocol))
    return tables


def _name(result: CellResult, others: Sequence[CellResult]) -> str:
    has_studies = len(grouped(others, ["study"])) > 1
    return method_name(result) + f" of {result.study.manifest.name}" * has_studies


def _entries(confusion: Confusion) -> dict[str, Entry]:
    mark = origin_marks([confusion.result])
    by_class = zip(confusion.names, confusion.scores()["recall"].T, strict=True)
    return {
        label: Entry(mean_and_spread(known.tolist(), "target_accuracy") + mark)
        for label, recall in by_class
        if len(known := recall[~np.isnan(recall)])
    }


def _confusion(result: CellResult) -> Confusion | None:
    """None unless every finished seed has stored its labels and its selected predictions."""
    by_seed = []
    for seed, record in result.records.items():
        stored = result.study.optional_artifact(record, PREDICTIONS, Predictions.unpack)
        if not (stored and stored.labels and (predicted := stored.at(result.by_seed[seed]))):
            return None
        # A user's kind of data may have no names, and one label for all unseen classes.
        numbered = map(str, range(max(*stored.labels, *predicted) + 1))
        names = as_written(stored.names + stored.unseen, result.study.manifest) or list(numbered)
        names += ["unseen"] * (UNSEEN in stored.labels)
        known = np.array(stored.labels) != UNKNOWN
        by_seed.append((names, np.array(stored.labels)[known], np.array(predicted)[known]))
    labels = {label: None for names, _, _ in by_seed for label in names}
    if len(labels) > _MOST_CLASSES:
        return None
    position = {label: number for number, label in enumerate(labels)}
    counts = np.zeros((len(by_seed), len(labels), len(labels)), np.int32)
    for matrix, (names, true, guessed) in zip(counts, by_seed, strict=True):
        numbers = np.array([position[label] for label in names])
        np.add.at(matrix, (numbers[true], numbers[guessed]), 1)
    return Confusion(result, list(labels), counts)
