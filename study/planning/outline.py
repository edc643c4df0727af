"""What a study holds, and what running it now would train."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from study.core.errors import InputError
from study.core.records import Cell, Manifest
from study.core.remaining import Remaining, remaining
from study.core.trials import Results
from study.planning.configurations import PlannedRun
from study.planning.plan import Plan
from study.planning.stacks import Allocation, allocate, pack


@dataclass(frozen=True)
class Outline:
    """A summary of a study, and of the work that is left.

    Attributes:
        runs: The number of runs, with each unfinished search at its full budget.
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


def preview(plan: Plan, earlier: Manifest | None, results: Results) -> Outline:
    """What running the plan on this machine would train, given what is stored of earlier runs."""
    resources, unmet_resources = plan.spec.resources, []
    try:
        allocation = allocate(plan.spec)
    except InputError as error:
        # This is only a warning, since the study may be meant for a cluster.
        allocation = Allocation(resources.cpus, resources.gpus or 0, 1)
        unmet_resources.append(str(error))
    left = remaining(plan.manifest.continuing(earlier), results)
    to_train = left.to_train
    stacks = pack((planned for planned in plan.runs if planned.run.id in to_train), allocation)
    summary = outline(plan, allocation, stacks, left, earlier)
    return replace(summary, warnings=summary.warnings + unmet_resources)


def outline(
    plan: Plan,
    allocation: Allocation,
    stacks: Sequence[Sequence[PlannedRun]],
    left: Remaining,
    earlier: Manifest | None,
) -> Outline:
    """Summarises a plan, and warns of inputs that have changed since the `earlier` manifest."""
    manifest, runs = plan.manifest, sum(left.counts().values())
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
        trials=plan.spec.search.trials,
        runs=runs,
        done=runs - left.run_count,
        stacks=[len(stack) for stack in stacks],
        slots=allocation.slots,
        device="GPU" if allocation.gpus else "CPU",
        warnings=manifest.warnings + changed,
    )
