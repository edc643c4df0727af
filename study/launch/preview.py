"""What running a study now would do, found without Ray and without writing."""

from study.core.errors import InputError
from study.core.records import Search, Status, run_id
from study.core.workspace import Workspace
from study.planning.outline import Outline, outline
from study.planning.plan import Plan
from study.planning.stacks import Allocation, allocate, pack
from study.store.outbox import Outbox
from study.store.reader import find_recorded


def preview(plan: Plan, workspace: Workspace) -> Outline:
    spec, unmet = plan.spec, []
    try:
        allocation = allocate(spec)
    except InputError as error:
        # The study may be meant for a cluster.
        allocation, unmet = (
            Allocation(spec.resources.cpus, spec.resources.gpus or 0, 1),
            [str(error)],
        )
    recorded = find_recorded(workspace, spec.name)
    states = {key: each.status for key, each in recorded.records.items()} if recorded else {}
    done = Outbox(workspace.folder(spec.name)).results() | {
        k for k in states if states[k].is_result
    }
    missing = [each for each in plan.runs if each.run.id not in done]
    left = len(missing)
    for space in plan.spaces:
        search = recorded.manifest.searches.get(space.id, Search()) if recorded else Search()
        trials = search.trials[: spec.search.trials]
        ids = [run_id(trial.config_id, seed) for trial in trials for seed in spec.seeds]
        left += (spec.search.trials - len(trials)) * len(spec.seeds)
        left += sum(each not in done and states.get(each) != Status.PRUNED for each in ids)
        left += sum(run_id(search.winner, seed) not in done for seed in plan.manifest.final_seeds)
    found = outline(
        plan, allocation, pack(missing, allocation), left, recorded.manifest if recorded else None
    )
    found.warnings.extend(unmet)
    return found
