"""What the commands print. Nothing is read as markup, so users' labels stay text."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

if TYPE_CHECKING:
    from study.api import Outline
    from study_analysis.report import Report
    from study_analysis.status import StudyStatus

console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
_RUNS_NAMED = 3


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def show_studies(studies: Mapping[str, str]) -> None:
    width = max(map(len, studies))
    for name, summary in studies.items():
        console.print(Text.assemble((name.ljust(width + 2), "bold"), summary))


def show_outline(outline: Outline) -> None:
    cells, seeds = counted(len(outline.cells), "cell"), counted(outline.seeds, "seed")
    size = f": {cells}, {seeds}, {counted(outline.runs, 'run')}, {outline.done:,} done already."
    console.print(Text.assemble((outline.name, "bold"), size))
    if outline.stacks:
        runs, stacks = counted(sum(outline.stacks), "run"), counted(len(outline.stacks), "stack")
        at_once = min(outline.slots, len(outline.stacks))
        console.print(f"To train: {runs} in {stacks}, {at_once} at a time on the {outline.device}.")
    for warning in outline.warnings:
        console.print(Text.assemble(("Warning: ", "yellow"), warning))


def show_plan(outline: Outline) -> None:
    from study.core.records import plain

    rows = []
    for label in dict.fromkeys(cell.label for cell in outline.cells):
        cells = [cell for cell in outline.cells if cell.label == label]
        runs = outline.seeds * len({cell.config_id for cell in cells if not cell.declined})
        axes = []
        for axis in cells[0].axes:
            values = ", ".join(dict.fromkeys(plain(cell.axes[axis]) for cell in cells))
            axes.append(f"{axis}: {textwrap.shorten(values, 100, placeholder=' ...')}")
        rows.append([label, "\n".join(axes), f"{len(cells):,}", f"{runs:,}"])
    _show_table(["method", "axes", "cells", "runs"], rows, stubs=2)
    show_outline(outline)


def show_status(status: StudyStatus, tracebacks: bool) -> None:
    console.print(Text.assemble((status.name, "bold"), f": {status.summary()}."))
    for note in status.notes:
        names = "; ".join(note.runs[:_RUNS_NAMED]) + "; ..." * (len(note.runs) > _RUNS_NAMED)
        style = "yellow" if note.status.is_result else "red"
        console.print(Text.assemble((f"{len(note.runs):,} {note.status}", style), f" ({names})"))
        console.print(textwrap.indent(note.text.strip() if tracebacks else note.gist, "  "))
    if status.other_runs:
        others = counted(status.other_runs, "run")
        console.print(f"MLflow also keeps {others} from earlier versions of the study.")
    if not status.complete:
        console.print("Running the study again trains what has no result.")


def show_report(report: Report) -> None:
    from study_analysis.tables import headline

    tables = headline(report.tables)
    for table in tables:
        console.print(f"\n{table.title}", style="bold")
        _show_table(table.header, table.rows, table.stubs)
    if tables:
        console.print(textwrap.fill(tables[0].caption, min(console.width, 100)) + "\n", style="dim")
    show_status(report.status, tracebacks=False)
    console.print(f"Report: {report.folder / 'report.md'}")


def _show_table(header: Sequence[str], rows: Sequence[Sequence[str]], stubs: int) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for i, name in enumerate(header):
        table.add_column(Text(name), justify="left" if i < stubs else "right", no_wrap=True)
    for row in rows:
        table.add_row(*map(Text, row))
    # A narrow terminal may wrap the lines, but must not cut a figure short.
    table.width = console.measure(table, options=console.options.update_width(10_000)).maximum
    console.print(table)
