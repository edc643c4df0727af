from types import SimpleNamespace

import pytest

from study.core.records import Cell, Manifest, Search, SearchSettings, Status, Trial, run_id
from study.core.remaining import remaining
from study.core.trials import search_winner

TUNED = Cell(label="tuned", axes={}, search_id="search")
FINISHED, PRUNED, DIVERGED = Status.FINISHED, Status.PRUNED, Status.DIVERGED


def manifest(configs, budget=3, cells=(TUNED,), closed=False):
    trials = [Trial(values={"method.lr": config}, config_id=config) for config in configs]
    return Manifest(
        name="s",
        select="information",
        seeds=[0, 1],
        cells=list(cells),
        warnings=[],
        search=SearchSettings(trials=budget, final_seeds=3),
        searches={"search": Search(trials=trials, closed=closed)},
    )


def results(**by_config):
    """Each seed of a configuration is given as its score, or as a status other than finished."""
    return {
        run_id(config, seed): SimpleNamespace(
            status=value if isinstance(value, Status) else FINISHED,
            selected={"information": {"information": value}},
        )
        for config, values in by_config.items()
        for seed, value in enumerate(values)
    }


def test_an_open_search_counts_its_whole_budget_and_has_no_winner():
    study, known = manifest("a"), results(a=[0.9])
    assert remaining(study, known).counts() == {FINISHED: 1, Status.MISSING: 1 + 2 * 2 + 3}
    assert search_winner(study, TUNED, known) is None


@pytest.mark.parametrize("lost", [PRUNED, DIVERGED])
def test_the_best_mean_wins_and_a_lost_trial_needs_no_more_seeds(lost):
    study, known = manifest("abc"), results(a=[0.9, 0.1], b=[0.6, 0.6], c=[lost, Status.FAILED])
    assert search_winner(study, TUNED, known).config_id == "b"
    assert remaining(study, known).to_train == {run_id("b", seed) for seed in (2, 3, 4)}


def test_a_failed_trial_does_not_hold_up_the_winner_and_is_left_to_train():
    study, known = manifest("ab", budget=2), results(a=[0.5] * 5, b=[0.9, Status.FAILED])
    assert search_winner(study, TUNED, known).config_id == "a"
    assert remaining(study, known).to_train == {run_id("b", 1)}


def test_a_pruned_run_that_an_untuned_cell_needs_is_missing_in_either_order():
    cells = [TUNED, Cell(label="fixed", axes={}, config_id="a")]
    for order in (cells, cells[::-1]):
        left = remaining(manifest("a", budget=1, cells=order), results(a=[PRUNED, PRUNED]))
        assert left.counts() == {Status.MISSING: 2}


def test_a_space_that_is_used_up_stays_closed_until_the_search_settings_change():
    earlier, known = manifest("a", closed=True), results(a=[0.5] * 5)
    assert remaining(manifest("").continuing(earlier), known).run_count == 0
    assert remaining(manifest("", budget=4).continuing(earlier), known).run_count == 3 * 2 + 3
