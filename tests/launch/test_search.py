import math
from itertools import count
from typing import get_args

import pytest

from record_support import planned, run_here
from run_support import client, mlflow_runs, read_report
from study import api
from study.core.records import SearchSettings, Status
from study.core.workspace import Workspace
from study.launch.scheduler import Scheduler
from study.launch.search.importance import parameter_importances
from study.launch.search.pruners import PRUNERS

STUDY = """
seeds: 2
select: validation_loss
data: {kind: multitask, latents: 3, tasks: 3, samples: 200}
methods:
  ERM: {kind: erm, steps: 18, checkpoints: 6, width: 8, lr: {log_uniform: [1e-5, 1e-2]}}
search: {trials: 6}
"""


@pytest.fixture
def search(tmp_path, workspace):
    return lambda *overrides: run_here(planned(tmp_path, STUDY, *overrides), workspace)


def trials(scheduler):
    (record,) = scheduler.searches.manifest.searches.values()
    return record.trials


def values(scheduler):
    return [tuple(trial.values.values()) for trial in trials(scheduler)]


def statuses(workspace, scheduler):
    """The status of each trial's first seed, in the order of the trials."""
    by_lr = api.runs("s", dir=workspace.root).query("seed == 0").set_index("method.lr").status
    return [by_lr[trial.values["method.lr"]] for trial in trials(scheduler)]


@pytest.mark.parametrize("sampler", ["tpe", "random", "qmc"])
@pytest.mark.slow
def test_the_budget_is_a_total_and_raising_it_adds_distinct_trials(search, sampler):
    first, trained = search(f"search={{trials: 4, sampler: {sampler}}}")
    assert trained == [(8, 18)]
    assert not search(f"search={{trials: 4, sampler: {sampler}}}")[1]
    second, trained = search(f"search={{trials: 6, sampler: {sampler}}}")
    assert sum(size for size, _ in trained) == 4
    assert values(second)[:4] == values(first)
    assert len(set(values(second))) == 6


@pytest.mark.slow
def test_the_winner_has_the_best_mean_and_is_reported_on_fresh_seeds(tmp_path, workspace, search):
    search("search.final_seeds=3")
    report = api.report("s", dir=workspace.root)
    tried = report.runs[report.runs.seed < 2].groupby("method.lr").validation_loss.mean()
    fresh = report.runs[report.runs.seed >= 2]
    assert (list(fresh.seed), set(fresh["method.lr"])) == ([2, 3, 4], {tried.idxmin()})
    cell = report.results.query("selection == 'validation_loss' and metric == 'mcc'").iloc[0]
    assert (cell["mean"], cell.n) == (pytest.approx(fresh.mcc.mean()), 3)
    assert "the search is random" in (report.folder / "report.md").read_text(encoding="utf-8")
    assert "fresh seeds" in report.tables[0].caption
    assert read_report(tmp_path, "s", "trials.csv").chosen.sum() == 1
    assert (report.folder / "figures" / "search-1.pdf").exists()


@pytest.mark.parametrize("pruner", [pytest.param("median", marks=pytest.mark.slow), "halving"])
@pytest.mark.slow
def test_pruning_stops_all_of_a_trials_seeds_and_saves_their_steps(
    tmp_path, workspace, search, pruner
):
    overrides = ["search.trials=12", f"search.pruner={pruner}"]
    scheduler, trained = search(*overrides)
    pruned = statuses(workspace, scheduler).count("pruned")
    assert pruned > 0
    assert sum(size * steps for size, steps in trained) <= 2 * (12 * 18 - pruned * 6)
    runs = api.runs("s", dir=workspace.root)
    assert (runs.groupby("method.lr").status.nunique() == 1).all()
    assert api.status("s", dir=workspace.root).counts[Status.PRUNED] == 2 * pruned
    assert api.status("s", dir=workspace.root).complete
    assert not list(workspace.folder("s").glob("checkpoints/*"))

    again, trained = search(*overrides)
    assert (trained, trials(again)) == ([], trials(scheduler))
    lr = runs[runs.status == "pruned"]["method.lr"].iloc[0]
    assert search(f"methods.ERM.lr={lr}", "search=null")[1] == [(2, 18)]
    assert len(mlflow_runs(client(tmp_path), "s")) == 24


@pytest.mark.slow
def test_a_pruned_search_that_is_cut_short_goes_on_from_the_store_as_it_would_have(
    tmp_path, workspace, search, monkeypatch
):
    overrides = ["seeds=1", "search={trials: 12, rounds: 2, pruner: median}"]
    elsewhere = Workspace.at(tmp_path / "calm")
    calm, _ = run_here(planned(tmp_path, STUDY, *overrides), elsewhere)
    close_stack, closed = Scheduler.close_stack, count(1)

    def interrupt_in_the_second_round(scheduler, stack):
        if next(closed) == 5:
            raise KeyboardInterrupt
        close_stack(scheduler, stack)

    monkeypatch.setattr(Scheduler, "close_stack", interrupt_in_the_second_round)
    with pytest.raises(KeyboardInterrupt):
        search(*overrides)
    resumed, _ = search(*overrides)
    assert resumed.searches.manifest == calm.searches.manifest
    assert statuses(workspace, resumed) == statuses(elsewhere, calm)


@pytest.mark.slow
def test_a_pruned_run_whose_record_is_lost_trains_again_up_to_its_rung(tmp_path, workspace, search):
    search("search.pruner=halving")
    before = api.runs("s", dir=workspace.root)
    client(tmp_path).delete_run(before[before.status == "pruned"].mlflow_run_id.iloc[0])
    _, trained = search("search.pruner=halving")
    assert [size for size, _ in trained] in ([1], [1, 1])
    after = api.runs("s", dir=workspace.root)
    assert after[["run_id", "status"]].equals(before[["run_id", "status"]])


def test_a_small_space_is_used_up_and_a_diverged_trial_never_wins(workspace, search):
    scheduler, _ = search(
        "methods.ERM.lr={choice: [1e30, 1e-3]}", "data.distribution={choice: [binary, uniform]}"
    )
    assert len(values(scheduler)) == 4
    (record,) = scheduler.searches.manifest.searches.values()
    assert [t.values["method.lr"] for t in record.trials if t.config_id == record.winner] == [1e-3]
    status = api.status("s", dir=workspace.root)
    assert status.counts == {Status.FINISHED: 4, Status.DIVERGED: 4}


@pytest.mark.slow
def test_tpe_learns_to_keep_away_from_where_runs_diverge(workspace, search):
    lr = "methods.ERM.lr={log_uniform: [1e-4, 1e36]}"
    small = ["seeds=1", "methods.ERM.steps=6", "methods.ERM.checkpoints=1"]
    scheduler, _ = search(lr, *small, "search.trials=24")
    diverged = [status == "diverged" for status in statuses(workspace, scheduler)]
    assert len(diverged) == 24
    assert sum(diverged[:12]) > 6 > sum(diverged[12:])


@pytest.mark.slow
@pytest.mark.parametrize(
    "overrides",
    [
        ["methods.ERM.lr={choice: [1e30, 1e-3]}"],
        ["methods.ERM.lr={choice: [1e30, 1e31]}", "search.final_seeds=2"],
        ["search={trials: 4, pruner: median, final_seeds: 1}"],
    ],
)
def test_plan_run_and_status_agree_that_nothing_is_left(tmp_path, workspace, search, overrides):
    search(*overrides)
    outline = api.plan(tmp_path / "s.yaml", overrides, dir=workspace.root)
    status = api.status("s", dir=workspace.root)
    assert status.complete
    assert outline.done == outline.runs == sum(status.counts.values())
    again, trained = search(*overrides)
    assert (trained, again.outline.done, again.outline.runs) == ([], outline.done, outline.runs)


def test_every_pruner_that_a_study_file_may_name_exists():
    assert set(get_args(SearchSettings.model_fields["pruner"].annotation)) == set(PRUNERS)


def test_importance_goes_to_the_setting_that_moves_the_objective():
    trials = [{"lr": 10.0**-i, "sizes": [j], "same": 1} for i in range(6) for j in range(3)]
    importances = parameter_importances(trials, [math.log(trial["lr"]) for trial in trials])
    assert importances["lr"] > 0.9
    assert set(importances) == {"lr", "sizes", "same"}
    assert parameter_importances(trials, [1.0] * len(trials)) == {}
    sometimes = [{"bins": float("nan") if i % 2 else i, "other": i // 2} for i in range(12)]
    assert parameter_importances(sometimes, [i % 2 for i in range(12)])["bins"] > 0.9
