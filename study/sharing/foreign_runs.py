"""Turns the rows of another program's results into runs that have only their scores."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from study.core.errors import InputError
from study.core.events import Metrics, Outcome
from study.core.records import (
    FORMAT,
    Cell,
    Imported,
    Manifest,
    Status,
    Tag,
    cell_name,
    run_id,
    run_name,
)
from study.core.selection import LAST
from study.core.tags import packed_tags
from study.core.words import counted, listed
from study.sharing.foreign_rows import ForeignRows
from study.sharing.foreign_values import (
    STATUS,
    check_fixed_data,
    column_roles,
    row_cells,
    row_scores,
    row_seed,
)
from study.sharing.study_runs import Arrivals, NewRun
from study.store import messages
from study.store.history import History
from study.store.outbox import Message


@dataclass(frozen=True)
class _Run:
    cell: Cell
    seed: int
    scores: Metrics

    @property
    def id(self) -> str:
        return run_id(self.cell.config_id, self.seed)


def foreign_runs(table: ForeignRows, source: str, own: History) -> Arrivals:
    """Checks every row, and offers those whose scores the study does not have already."""
    cells = own.manifest.cells if own.manifest else []
    roles = column_roles(table, cells, source)
    notes = list(table.notes)
    if unused := [column for column in table.columns if column not in roles]:
        notes.append(f"Columns that are not used: {listed(unused, 10)}.")
    every = {
        p: {roles[k]: v for k, v in row.items() if k in roles} for p, row in table.rows.items()
    }
    rows = {p: row for p, row in every.items() if row.get(STATUS, "").lower() in ("", "finished")}
    if len(rows) < len(every):
        notes.append(f"Left out, as not finished: {counted(len(every) - len(rows), 'row')}.")
    if not rows:
        raise InputError(f"{source} has no finished run.")
    check_fixed_data(rows, own, notes)
    seeds = {place: row_seed(place, row) for place, row in rows.items()}
    scores = row_scores(rows, notes)
    runs: dict[str, tuple[str, _Run]] = {}
    for place, cell in row_cells(rows, cells, table.label, source).items():
        run = _Run(cell, seeds[place], scores[place])
        if run.id in runs:
            raise InputError(
                f"{place}: {run_name(cell.label, cell.axes, run.seed)} is also in "
                f"{runs[run.id][0]}. If a column tells them apart, make it an axis with "
                "--rename NAME=method.NAME."
            )
        runs[run.id] = place, run
    distinct = sorted({*seeds.values()})
    manifest = Manifest(name=own.name, select=LAST, seeds=distinct, cells=[], warnings=[])
    replaced = _replaced([run for _, run in runs.values()], source, own, notes)
    new = _new([run for _, run in runs.values()], source, own)
    return Arrivals(manifest, list(runs), new, notes, replaced)


def _replaced(runs: Sequence[_Run], source: str, own: History, notes: list[str]) -> list[str]:
    """The runs of an earlier import of this source, in cells that no longer have their seeds."""
    ids, cells = {run.id for run in runs}, {run.cell.config_id for run in runs}
    earlier = {
        run: note.cell
        for run, record in own.records.items()
        if run not in ids and (note := record.imported) and note.source == source and note.cell
    }
    replaced = [run for run, cell in earlier.items() if cell.config_id in cells]
    if replaced:
        notes.append(
            f"Deleted, as {source} no longer has the seed: {counted(len(replaced), 'run')}."
        )
    if kept := [cell_name(c.label, c.axes) for c in earlier.values() if c.config_id not in cells]:
        notes.append(
            f"Kept from an earlier {source}: {listed(list(dict.fromkeys(kept)))}. To remove a row, "
            "delete its runs in MLflow's UI."
        )
    return replaced


def _new(runs: Sequence[_Run], source: str, own: History) -> Iterator[NewRun]:
    for run in runs:
        earlier, cell = own.records.get(run.id), run.cell
        if earlier and earlier.selected.get(LAST) == run.scores:
            continue
        config: dict[str, Any] = {block: {"kind": "imported"} for block in ("data", "method")}
        for axis, value in cell.axes.items():
            block, _, key = axis.partition(".")
            config[block][key] = value
        config["seed"], attempt = run.seed, messages.new_attempt()
        tags: dict[str, str] = {
            "mlflow.runName": run_name(cell.label, cell.axes, run.seed)[:250],
            Tag.FORMAT: str(FORMAT),
            Tag.RUN_ID: run.id,
            Tag.ATTEMPT: attempt,
            Tag.LABEL: cell.label,
            **messages.config_tags(config),
            **packed_tags(Tag.IMPORTED, Imported(source=source, cell=cell).model_dump(mode="json")),
        }
        if earlier:
            tags[Tag.REPLACES] = earlier.attempt
        params = messages.config_params(config)
        first = Message(attempt, run.id, messages.now(), 0, run.scores, params, tags)
        last = messages.ended(attempt, run.id, Outcome(0, Status.FINISHED, {LAST: run.scores}))
        yield [first, last], []
