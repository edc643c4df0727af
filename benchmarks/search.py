"""The score that a search has reached against the training steps that it has spent.

    python benchmarks/search.py FOLDER_OF_SURF_FEATURES [--repeats 5]

It drives the product's own search and engine in one process, a trial at a time.
"""

import argparse
import json
import math
import statistics
from collections.abc import Iterator
from pathlib import Path

import torch

from study.core.events import Checkpoint, Outcome, Snapshot
from study.core.records import Status
from study.launch.run_states import RunStates
from study.launch.search.cell_search import CellSearch
from study.planning.plan import Plan, plan_document
from study.planning.study_file.document import Document
from study.training.engine import Job, Limits, train_stack

TRIALS, STEPS = 24, 90
METHOD = {"kind": "erm", "steps": STEPS, "checkpoints": 9, "width": 32, "classifier_width": 0}
METHOD |= {"lr": {"log_uniform": [1e-4, 1]}, "weight_decay": {"log_uniform": [1e-5, 1]}}
METHOD |= {"dropout": {"uniform": [0, 0.9]}}
SEARCHES = {
    "random": ("random", "none"),
    "TPE": ("tpe", "none"),
    "TPE, halving": ("tpe", "halving"),
}


def plan(folder: str, sampler: str, pruner: str, repeat: int) -> Plan:
    content = {
        "seeds": [repeat],
        "select": "validation_loss",
        "data": {"kind": "features", "path": folder, "row_norm": "l1", "target": "dslr"},
        "methods": {"ERM": METHOD},
        "search": {"trials": 4 * TRIALS, "sampler": sampler, "pruner": pruner, "seed": repeat},
    }
    return plan_document(Document(json.dumps(content).encode(), Path("search"), "search", ()))


def losses(planned: Plan, budget: int) -> Iterator[tuple[int, float]]:
    """The steps spent so far, and the validation loss of each trial that finishes."""
    spec, (space,) = planned.spec, planned.spaces
    states, spent, snapshots = RunStates({}, lambda run, metric: {}), 0, {}
    search = CellSearch(space, planned.manifest, states)
    data = space.first.data.settings.build(space.first.data.files, spec.seeds[0])
    while spent < budget and (search.trials_left or search.trials_in_progress):
        if not search.trials_in_progress:
            search.suggest(1, 1)
        for request, until in search.review().train:
            run = request.run
            job = Job(run.method.settings, data, run.seed, snapshots.pop(run.id, None))
            for event in train_stack(request.configuration.method, [job], limits=Limits(until)):
                if isinstance(event, Checkpoint) and event.step not in states.curves[run.id]:
                    states.curves[run.id][event.step] = event.metrics
                    spent += STEPS // 9
                elif isinstance(event, Snapshot):
                    snapshots[run.id] = event.content
                elif isinstance(event, Outcome):
                    states.end(run.id, event)
                    if event.status == Status.FINISHED:
                        yield spent, event.selected["validation_loss"]["validation_loss"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    torch.set_num_threads(1)
    budgets = [TRIALS * STEPS * sixths // 6 for sixths in (1, 2, 3, 6)]
    print("| steps |", " | ".join(map(str, budgets)), "|")
    for name, (sampler, pruner) in SEARCHES.items():
        plans = (plan(options.folder, sampler, pruner, i) for i in range(options.repeats))
        repeats = [list(losses(planned, budgets[-1])) for planned in plans]
        best = (
            [
                min((loss for spent, loss in repeat if spent <= most), default=math.nan)
                for repeat in repeats
            ]
            for most in budgets
        )
        row = (
            f"{statistics.fmean(column):.3f} ± {statistics.stdev(column):.3f}" for column in best
        )
        print(f"| {name} |", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
