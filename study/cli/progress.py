"""A live bar on a terminal, and a line now and then in a log."""

from __future__ import annotations

import time
from datetime import timedelta
from typing import TYPE_CHECKING, Self

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from study.cli.display import console, show_outline

if TYPE_CHECKING:
    from study.api import Outline
    from study.launch.progress import StudyProgress

_LOG_SECONDS = 10.0


class ProgressDisplay:
    def __init__(self) -> None:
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
        self._task = self._bar.add_task("checking the study", total=None)
        self._started = self._logged = time.monotonic()
        self._runs = 0

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *error: object) -> None:
        if console.is_terminal:
            self._bar.stop()

    def start(self, outline: Outline) -> None:
        show_outline(outline)
        self._runs = sum(outline.stacks)
        self._bar.update(self._task, description="starting Ray" if self._runs else "reporting")

    def update(self, progress: StudyProgress) -> None:
        ended = sum(progress.ended.values())
        troubles = [
            f"{n:,} {status}" for status, n in progress.ended.items() if status != "finished"
        ]
        text = ", ".join([f"{ended:,} of {self._runs:,} runs ended", *troubles])
        self._bar.update(self._task, total=1, completed=progress.fraction, description=text)
        now = time.monotonic()
        if not console.is_terminal and now - self._logged > _LOG_SECONDS:
            elapsed = timedelta(seconds=round(now - self._started))
            console.print(f"{progress.fraction:4.0%} {elapsed} {text}")
            self._logged = now
