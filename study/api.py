"""The functions behind the commands.

`dir` and `tracking_uri` mean what `--dir` and `--tracking-uri` do, and `overrides` holds
`KEY=VALUE` strings as `--set` does. Bad input raises `InputError`, and a store that cannot be
used raises `StoreError`. torch, Ray and MLflow are imported by the calls that need them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from study.core.errors import InputError, StoreError
from study.core.workspace import Workspace
from study.planning.bundled import bundled_studies, summary

if TYPE_CHECKING:
    from study.core.records import Cell
    from study.launch.progress import StudyProgress
    from study.planning.plan import Plan, PlannedRun
    from study.planning.stacks import Allocation
    from study_analysis.report import Report
    from study_analysis.status import StudyStatus

__all__ = ["InputError", "Outline", "StoreError", "list_studies", "plan", "report", "run", "status"]

DEFAULT_DIR = Path("studies")


@dataclass(frozen=True)
class Outline:
    """What a study holds, and what running it now would train.

    Attributes:
        stacks: The number of runs in each stack that is left to train.
        slots: How many stacks train at once.
    """

    name: str
    cells: list[Cell]
    seeds: int
    runs: int
    stacks: list[int]
    slots: int
    device: str
    warnings: list[str]

    @property
    def done(self) -> int:
        return self.runs - sum(self.stacks)


def list_studies() -> dict[str, str]:
    """The bundled studies, each with one line about it."""
    return {name: summary(path) for name, path in bundled_studies().items()}


def plan(
    study: str | Path,
    overrides: Sequence[str] = (),
    *,
    dir: str | Path = DEFAULT_DIR,
    tracking_uri: str | None = None,
) -> Outline:
    """Checks a study and its data. It starts no Ray and writes nothing."""
    from study.planning.plan import make_plan
    from study.planning.stacks import allocate, pack

    workspace, planned = Workspace.at(dir, tracking_uri), make_plan(study, overrides)
    allocation = allocate(planned.spec)

    from study.tracking.recorder import known_results

    done = known_results(workspace, planned.spec.name)
    return _outline(planned, pack(planned.missing(done), allocation), allocation)


def run(
    study: str | Path,
    overrides: Sequence[str] = (),
    *,
    dir: str | Path = DEFAULT_DIR,
    tracking_uri: str | None = None,
    on_start: Callable[[Outline], None] | None = None,
    on_progress: Callable[[StudyProgress], None] | None = None,
) -> Report:
    """Trains what is missing and writes the report.

    Ctrl-C and SIGTERM close the open MLflow runs and then raise `KeyboardInterrupt`.
    """
    from study.planning.plan import make_plan
    from study.planning.stacks import allocate, pack

    workspace, planned = Workspace.at(dir, tracking_uri), make_plan(study, overrides)
    allocation = allocate(planned.spec)

    from study.tracking.recorder import recording

    with recording(workspace, planned.manifest) as recorder:
        stacks = pack(planned.missing(recorder.results()), allocation)
        if on_start:
            on_start(_outline(planned, stacks, allocation))
        if stacks:
            from study.launch.progress import Tally
            from study.launch.tuner import launch

            launch(stacks, allocation, recorder, Tally(stacks, on_progress))
    return report(planned.spec.name, dir=dir, tracking_uri=tracking_uri)


def status(
    name: str, *, dir: str | Path = DEFAULT_DIR, tracking_uri: str | None = None
) -> StudyStatus:
    """Counts a study's runs by state, with the reason for each failure."""
    from study_analysis.status import study_status
    from study_analysis.store import load_recorded

    return study_status(load_recorded(Workspace.at(dir, tracking_uri), name))


def report(
    name: str,
    *,
    select: str | None = None,
    dir: str | Path = DEFAULT_DIR,
    tracking_uri: str | None = None,
) -> Report:
    """Builds a study's report from MLflow alone. `select` replaces its selection rule."""
    from study_analysis.report import write_report
    from study_analysis.store import load_recorded

    workspace = Workspace.at(dir, tracking_uri)
    return write_report(load_recorded(workspace, name), workspace.folder(name) / "report", select)


def _outline(planned: Plan, stacks: list[list[PlannedRun]], allocation: Allocation) -> Outline:
    return Outline(
        name=planned.spec.name,
        cells=planned.manifest.cells,
        seeds=len(planned.manifest.seeds),
        runs=len(planned.runs),
        stacks=[len(stack) for stack in stacks],
        slots=allocation.slots,
        device="GPU" if allocation.gpus else "CPU",
        warnings=planned.manifest.warnings,
    )
