from collections import Counter

import pytest
from optuna.trial import TrialState

from record_support import planned, run_here
from run_support import client, mlflow_runs, read_report
from study import api
from study.core.records import Status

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


def values(schedule):
    return [tuple(trial.values.values()) for trial in schedule.searches[0].record().trials]


def states(schedule):
    return Counter(trial.state for trial in schedule.searches[0].study.trials)


@pytest.mark.parametrize("sampler", ["tpe", "random", "qmc"])
@pytest.mark.slow
def test_the_budget_is_a_total_and_raising_it_adds_distinct_trials(search, sampler):
    first, trained = search(f"search={{trials: 4, sampler: {sampler}}}")
    assert sum(size for size, _ in trained) == 8
    assert sampler == "tpe" or trained == [(8, 18)]
    assert not search(f"search={{trials: 4, sampler: {sampler}}}")[1]
    second, trained = search(f"search={{trials: 6, sampler: {sampler}}}")
    assert sum(size for size, _ in trained) == 4
    assert values(second)[:4] == values(first)
    assert len(set(values(second))) == 6


@pytest.mark.slow
def test_the_winner_has_the_best_mean_and_is_reported_on_fresh_seeds(tmp_path, workspace, search):
    schedule, _ = search("search.final_seeds=3")
    report = api.report("s", dir=workspace.root)
    tried = report.runs[report.runs.seed < 2].groupby("method.lr").validation_loss.mean()
    assert -schedule.searches[0].study.best_value == pytest.approx(tried.min())
    fresh = report.runs[report.runs.seed >= 2]
    assert (list(fresh.seed), set(fresh["method.lr"])) == ([2, 3, 4], {tried.idxmin()})
    cell = report.results.query("selection == 'validation_loss' and metric == 'mcc'").iloc[0]
    assert (cell["mean"], cell.n) == (pytest.approx(fresh.mcc.mean()), 3)
    assert "fresh seeds" in report.tables[0].caption
    assert read_report(tmp_path, "s", "trials.csv").chosen.sum() == 1
    assert (report.folder / "figures" / "search-1.pdf").exists()


@pytest.mark.parametrize("pruner", [pytest.param("median", marks=pytest.mark.slow), "halving"])
@pytest.mark.slow
def test_pruning_stops_all_of_a_trials_seeds_and_saves_their_steps(
    tmp_path, workspace, search, pruner
):
    overrides = ["search.trials=12", f"search.pruner={pruner}"]
    schedule, trained = search(*overrides)
    pruned = states(schedule)[TrialState.PRUNED]
    assert pruned > 0
    assert sum(size * steps for size, steps in trained) <= 2 * (12 * 18 - pruned * 6)
    runs = api.runs("s", dir=workspace.root)
    assert (runs.groupby("method.lr").status.nunique() == 1).all()
    assert api.status("s", dir=workspace.root).counts[Status.PRUNED] == 2 * pruned
    assert api.status("s", dir=workspace.root).complete
    assert not list(workspace.folder("s").glob("checkpoints/*"))

    again, trained = search(*overrides)
    assert (trained, states(again)) == ([], states(schedule))
    lr = runs[runs.status == "pruned"]["method.lr"].iloc[0]
    assert search(f"methods.ERM.lr={lr}", "search=null")[1] == [(2, 18)]
    assert len(mlflow_runs(client(tmp_path), "s")) == 24


def test_a_small_space_is_used_up_and_a_diverged_trial_never_wins(workspace, search):
    schedule, _ = search(
        "methods.ERM.lr={choice: [1e30, 1e-3]}", "data.distribution={choice: [binary, uniform]}"
    )
    assert len(values(schedule)) == 4
    assert states(schedule)[TrialState.COMPLETE] == 2
    assert schedule.searches[0].winner()[1]["method.lr"] == 1e-3
    status = api.status("s", dir=workspace.root)
    assert status.counts == {Status.FINISHED: 4, Status.DIVERGED: 4}


@pytest.mark.slow
def test_tpe_learns_to_keep_away_from_where_runs_diverge(search):
    lr = "methods.ERM.lr={log_uniform: [1e-4, 1e36]}"
    small = ["seeds=1", "methods.ERM.steps=6", "methods.ERM.checkpoints=1"]
    schedule, _ = search(lr, *small, "search.trials=24")
    trials = schedule.searches[0].study.trials
    diverged = [each.state == TrialState.PRUNED for each in trials if each.state != TrialState.FAIL]
    assert len(diverged) == 24
    assert sum(diverged[:12]) > 6 > sum(diverged[12:])
