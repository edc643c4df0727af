"""Shows progress as a live bar on a terminal, or as an occasional line in a log file."""

from __future__ import annotations

import time
from contextlib import ExitStack
from datetime import timedelta
from typing import TYPE_CHECKING, Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from study import api
from study.cli.display import console, show_outline

if TYPE_CHECKING:
    from study.core.tasks import TaskProgress
    from study.launch.progress import StudyProgress
    from study.planning.outline import Outline

_LOG_SECONDS = 10.0


class ProgressDisplay:
    """A context manager that shows the progress of preparing the data and of training."""

    def __init__(self, console: Console = console) -> None:
        self._console = console
        self._exits = ExitStack()
        self._bar = Progress(
            BarColumn(bar_width=30),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False),
            console=console,
            transient=True,
            refresh_per_second=2,
            disable=not console.is_terminal,
        )
        self._task = self._bar.add_task("reading", total=None)
        self._started_at = self._logged_at = time.monotonic()
        self._last_description = ""

    def __enter__(self) -> Self:
        self._exits.enter_context(api.progress(self._on_task))
        if self._console.is_terminal:
            self._exits.enter_context(self._bar)
        return self

    def __exit__(self, *error: object) -> None:
        self._exits.close()

    def start(self, outline: Outline) -> None:
        """Prints the study's outline, and starts a new bar for training."""
        show_outline(outline)
        has_work = outline.done < outline.runs
        self._bar.remove_task(self._task)
        self._task = self._bar.add_task("starting Ray" if has_work else "reporting", total=None)

    def _on_task(self, progress: TaskProgress) -> None:
        if progress.total:
            text = f"{progress.description}: {progress.done:,} of {progress.total:,}"
            self._show(progress.done / progress.total, text)
        elif progress.description != self._last_description:
            self._console.print(f"{progress.description[0].upper()}{progress.description[1:]}.")
        self._last_description = progress.description

    def update(self, progress: StudyProgress) -> None:
        """Shows the fraction of training that is done, and how many runs have ended."""
        ended = sum(progress.ended.values())
        unfinished = [
            f"{count:,} {status}"
            for status, count in progress.ended.items()
            if status != "finished"
        ]
        text = ", ".join([f"{ended:,} of {progress.runs:,} runs ended", *unfinished])
        self._show(progress.fraction, text)

    def _show(self, fraction: float, text: str) -> None:
        # A bar that reached its total would stop its clock.
        self._bar.update(self._task, total=1.0001, completed=fraction, description=text)
        now = time.monotonic()
        if not self._console.is_terminal and now - self._logged_at > _LOG_SECONDS:
            elapsed = timedelta(seconds=round(now - self._started_at))
            self._console.print(f"{fraction:4.0%} {elapsed} {text}")
            self._logged_at = now
