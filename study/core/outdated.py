"""Finds the stored results that a correction has outdated, and those to train again."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, Protocol

from study.core.records import Manifest
from study.core.remaining import required_runs
from study.core.revisions import CORRECTIONS, corrections_since
from study.core.trials import Results, RunResult
from study.core.user_code.code import Code
from study.core.words import counted


class StoredResult(RunResult, Protocol):
    """A result with what is recorded of how it was made. See `RunRecord`."""

    @property
    def is_incomplete(self) -> bool: ...

    @property
    def config(self) -> dict[str, Any]: ...

    @property
    def revisions(self) -> Mapping[str, int]: ...

    @property
    def code(self) -> Mapping[str, Code]: ...


StoredResults = Mapping[str, StoredResult]


def usable_results(stored: StoredResults, retrain: bool) -> Results:
    """The results that need no training. `retrain` leaves out those that have lost a part."""
    return {run: result for run, result in stored.items() if not (retrain and result.is_incomplete)}


def outdated_runs(manifest: Manifest, stored: StoredResults) -> dict[str, int]:
    """For each label, the number of its results that are of an older revision."""
    labels = {
        run.id: run.cell.label
        for run in (required_runs(manifest, stored) if CORRECTIONS else ())
        if run.status.is_done
        and not run.cell.imported
        and corrections_since(stored[run.id].revisions)
    }
    return dict(Counter(labels.values()))


def outdated_warnings(by_label: Mapping[str, int]) -> list[str]:
    """The warning about outdated results, if there are any."""
    if not by_label:
        return []
    return [
        f"{counted(sum(by_label.values()), 'run')} of {', '.join(by_label)} used a revision that "
        "has been corrected since. `study run` says what has changed, and trains them again."
    ]
