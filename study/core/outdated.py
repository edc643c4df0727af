"""Finds the results that were trained by code which has changed since."""

from collections import Counter
from collections.abc import Mapping
from typing import Protocol

from study.core.records import Manifest
from study.core.remaining import required_runs
from study.core.trials import Results, RunResult
from study.core.words import counted


class StoredResult(RunResult, Protocol):
    """A result that knows whether its code has changed, and whether it has lost a file."""

    @property
    def lost_file(self) -> str: ...

    @property
    def is_outdated(self) -> bool: ...


StoredResults = Mapping[str, StoredResult]


def usable_results(stored: StoredResults, retrain: bool) -> Results:
    """The results that need no training. `retrain` leaves out those outdated or lacking a file."""
    return {
        run: result
        for run, result in stored.items()
        if not (retrain and (result.is_outdated or result.lost_file))
    }


def outdated_runs(manifest: Manifest, stored: StoredResults) -> dict[str, int]:
    """For each label, the number of its results that the study uses and that are outdated."""
    if not any(result.is_outdated for result in stored.values()):
        return {}
    labels = {
        run.id: run.cell.label
        for run in required_runs(manifest, stored)
        if run.status.is_done and stored[run.id].is_outdated
    }
    return dict(Counter(labels.values()))


def outdated_warnings(by_label: Mapping[str, int]) -> list[str]:
    """The warning about outdated results, if there are any."""
    if not by_label:
        return []
    runs = counted(sum(by_label.values()), "run")
    return [
        f"{runs} of {', '.join(by_label)} used training code "
        "that has changed since, and may give other results now. Add --retrain to `study run` to "
        "train again what is outdated."
    ]
