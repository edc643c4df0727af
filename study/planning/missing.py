"""Finds the runs of a plan that can be queued at once. Searches queue their own trials."""

from study.core.records import Manifest
from study.core.remaining import required_runs
from study.core.trials import Results
from study.planning.configurations import Configuration, Declined, PlannedRun
from study.planning.plan import Plan


def missing_runs(plan: Plan, manifest: Manifest, results: Results) -> list[PlannedRun]:
    """Returns the runs without a result: those of the untuned cells, and the seeds added to any."""
    configurations = {planned.run.config_id: planned.configuration for planned in plan.runs}
    spaces = {space.id: space for space in plan.spaces}
    search_seeds = {*manifest.seeds, *manifest.final_seeds}
    missing: dict[str, PlannedRun] = {}
    for cell, trial, seed, run_id, status in required_runs(manifest, results):
        if status.is_done or run_id in missing or (cell.search_id and seed in search_seeds):
            continue
        configuration: Configuration | Declined = (
            spaces[cell.search_id].configure(trial.values)
            if cell.search_id
            else configurations[trial.config_id]
        )
        assert isinstance(configuration, Configuration)
        (missing[run_id],) = configuration.runs([seed], cell.label, cell.axes | trial.values)
    return list(missing.values())
