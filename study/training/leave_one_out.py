"""Trains once without each source, and scores each checkpoint on the source that was left out."""

from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from study.core.data import Dataset, Rows
from study.core.events import Checkpoint, Event, Metrics, Notice, Outcome, Progress, Snapshot
from study.core.records import Status
from study.training.job import Job

LeftOut = list[list[Metrics] | None]
"""For each run, the mean score of each checkpoint, or None if one of its trainings diverged."""


def left_out_scores(
    jobs: Sequence[Job], train: Callable[[Sequence[Job]], Iterator[Event]]
) -> Generator[Event, None, LeftOut | None]:
    """Trains the folds with `train`, and yields their progress. Returns None if they paused."""
    shape = jobs[0].data.shape
    name = "r2" if shape.task == "regression" else "accuracy"
    curves: dict[int, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    diverged = set()
    for fold in range(shape.folds):
        distinct = {id(job.data): job.data for job in jobs}
        data = {key: _without_source(whole, fold) for key, whole in distinct.items()}
        for event in train([replace(job, data=data[id(job.data)]) for job in jobs]):
            if isinstance(event, Snapshot):
                return None
            if isinstance(event, Checkpoint) and f"target_{name}" in event.metrics:
                curves[event.run][fold].append(event.metrics[f"target_{name}"])
            elif isinstance(event, Outcome) and event.status == Status.DIVERGED:
                diverged.add(event.run)
            elif isinstance(event, Progress):
                yield Progress((fold + event.fraction) / (shape.folds + 1))
            elif isinstance(event, Notice):
                yield event
    return [
        None
        if run in diverged
        else [{f"left_out_{name}": fmean(s)} for s in zip(*curves[run].values(), strict=False)]
        for run in range(len(jobs))
    ]


def _without_source(data: Dataset, left_out: int) -> Dataset:
    """Returns the data with one source in the place of the target, and as well hidden."""
    kept = [source for source in range(data.shape.sources) if source != left_out]

    def of(rows: Rows, domains: list[int], sizes: tuple[int, ...]) -> Rows:
        ids = np.flatnonzero(np.isin(rows.domain, domains))
        return rows.take(ids, sizes, None if rows.y is None else rows.y[ids])

    train, validation = (
        of(rows, kept, (*(rows.sizes[source] for source in kept), 0))
        for rows in (data.train, data.validation)
    )
    return replace(
        data,
        train=train,
        validation=validation,
        test=of(data.train, [left_out], (*(0 for _ in kept), data.train.sizes[left_out])),
        domains=[data.domains[source] for source in (*kept, left_out)],
        latents=None,
        target_rows=(),
        leave_one_out=False,
    )
