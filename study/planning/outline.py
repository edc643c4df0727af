"""What a study holds, and what running it now would train."""

from collections.abc import Sequence
from dataclasses import dataclass

from study.core.records import Cell, Manifest
from study.planning.configurations import PlannedRun
from study.planning.plan import Plan
from study.planning.stacks import Allocation


@dataclass(frozen=True)
class Outline:
    """`runs` counts each search at its full budget.

    Attributes:
        trials: Each tuned cell's budget.
        stacks: The number of runs in each stack that waits. Searches add theirs as they go.
        slots: How many stacks train at once.
    """

    name: str
    cells: list[Cell]
    seeds: int
    trials: int
    runs: int
    done: int
    stacks: list[int]
    slots: int
    device: str
    warnings: list[str]


def outline(
    plan: Plan,
    allocation: Allocation,
    stacks: Sequence[Sequence[PlannedRun]],
    left: int,
    earlier: Manifest | None,
) -> Outline:
    manifest, search = plan.manifest, plan.spec.search
    runs = len(plan.runs) + len(plan.spaces) * (
        search.trials * len(manifest.seeds) + search.final_seeds
    )
    before = earlier.inputs if earlier else {}
    changed = [
        f"what is read from {path} has changed since the last run. Earlier results are not used."
        for path, content in manifest.inputs.items()
        if before.get(path, content) != content
    ]
    return Outline(
        name=manifest.name,
        cells=manifest.cells,
        seeds=len(manifest.seeds),
        trials=search.trials,
        runs=runs,
        done=runs - left,
        stacks=[len(stack) for stack in stacks],
        slots=allocation.slots,
        device="GPU" if allocation.gpus else "CPU",
        warnings=manifest.warnings + changed,
    )
