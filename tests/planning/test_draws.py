"""A count of domains or sources changes only the count."""

import numpy as np
import pytest

from record_support import planned, run_file, run_here
from study import api
from study.core.draws import even_shares
from study.core.past import Past
from study.planning.plan import make_plan

METHODS = (
    "methods: {A: {kind: erm, steps: 2, checkpoints: 1}, B: {kind: dann, steps: 2, checkpoints: 1}}"
)
FILES = "{kind: features, path: data, target: t, sources: {grid: [1, 2, 4]}}"


@pytest.fixture(autouse=True)
def _files(tmp_path):
    """Domains of unequal sizes."""
    (tmp_path / "data").mkdir()
    for number, name in enumerate("abcdet"):
        rows = 60 + 12 * number
        x = np.random.default_rng(number).normal(size=(rows, 3))
        np.savez(tmp_path / "data" / name, x=x, y=np.arange(rows) % 2)


def built(plan, label="A"):
    """Each seed's data sets, from the fewest sources to the most."""
    by_seed = {}
    for each in plan.runs:
        if each.run.label == label:
            data = each.run.data.settings.build(each.configuration.data.files, each.run.seed)
            assert data.shape == each.configuration.data.shape
            by_seed.setdefault(each.run.seed, []).append(data)
    return list(by_seed.values())


def target_of(data):
    return (
        data.test.x[-data.test.sizes[-1] :],
        data.test.y[-data.test.sizes[-1] :],
        data.seen_target.x,
    )


@pytest.mark.parametrize(
    "data",
    [
        "{kind: domain_shift, classes: 3, samples: 100, noise: 0.3, domains: {grid: [2, 3, 5]}}",
        "{kind: domain_shift, classes: 3, samples: 100, sources: {grid: [1, 2, 4]}}",
        "{kind: shapes, samples: 100, test_rows: 80, domains: {grid: [2, 3, 5]}}",
        "{kind: rotated_digits, domains: {grid: [2, 3, 5]}}",
        FILES,
    ],
)
def test_the_target_stays_and_the_sources_are_nested(tmp_path, data):
    plan = planned(tmp_path, f"data: {data}\n{METHODS}")
    for own, other in zip(built(plan, "B"), built(plan), strict=True):
        few, more, most = (set(dataset.domains[:-1]) for dataset in own)
        assert few < more < most
        assert [dataset.domains for dataset in own] == [dataset.domains for dataset in other]
        for dataset in own[1:]:
            np.testing.assert_equal(target_of(dataset), target_of(own[0]))


def test_seeds_draw_different_sources_and_a_list_keeps_its_own(tmp_path):
    plan = planned(tmp_path, f"seeds: 30\ndata: {FILES}\n{METHODS}")
    assert {own[0].domains[0] for own in built(plan)} == set("abcde")
    listed = make_plan(tmp_path / "s.yaml", ["data.sources=[a, b]"])
    assert {tuple(own[0].domains) for own in built(listed)} == {("a", "b", "t")}
    assert not {each.run.id for each in listed.runs} & {each.run.id for each in plan.runs}


def test_a_changed_source_trains_all_draws_again_and_more_seeds_do_not(tmp_path):
    def ids(*overrides):
        plan = planned(
            tmp_path, f"seeds: 1\ndata: {FILES}\n{METHODS}", "data.sources=1", *overrides
        )
        return {each.run.id for each in plan.runs}

    before = ids()
    assert before < ids("seeds=[7, 0]")
    for name in "ab":  # Seed 0 draws at most one of them.
        np.savez(
            tmp_path / "data" / name,
            x=np.random.default_rng(ord(name)).random((40, 3)),
            y=[0, 1] * 20,
        )
        assert not before & (before := ids())


def test_shared_classes_keep_the_same_target_rows_for_every_draw(tmp_path):
    for number, name in enumerate("bcdet"):
        np.savez(
            tmp_path / "data" / name,
            x=np.random.default_rng(number + 9).random((60, 3)),
            y=[0, 1, 2] * 20,
        )
    plan = planned(tmp_path, f"seeds: 6\ndata: {FILES}\n{METHODS}", "data.shared_classes=true")
    assert {data.test.sizes[-1] for own in built(plan) for data in own} == {40}


@pytest.mark.parametrize(
    "data", [FILES, "{kind: domain_shift, classes: 2, samples: 100, domains: {grid: [2, 3, 5]}}"]
)
def test_source_rows_holds_the_total(tmp_path, data):
    plan = planned(tmp_path, f"data: {data}\n{METHODS}", "data.source_rows=55")
    for dataset in (dataset for own in built(plan) for dataset in own):
        *train, target = dataset.train.sizes
        assert sum(train) + (sum(dataset.validation.sizes) if data == FILES else 0) == 55
        assert max(train) - min(train) <= 1
        assert target >= 100
    with pytest.raises(api.InputError, match="source_rows is 119, but"):
        make_plan(tmp_path / "s.yaml", ["data.source_rows=119"])


def test_a_small_source_leaves_its_share_to_the_others():
    assert even_shares(100, [80, 10, 80]) == [45, 10, 45]


def test_a_drawn_run_is_named_repeated_and_tuned(tmp_path, workspace):
    tuned = ("methods.B.lr={log_uniform: [0.01, 0.1]}", "search={trials: 2, final_seeds: 1}")
    planned(tmp_path, f"seeds: 2\ndata: {FILES}\n{METHODS}")
    outline, _ = run_file(tmp_path / "s.yaml", workspace, "data.sources=2", *tuned)
    runs = api.runs("s", dir=workspace.root)
    assert set(runs.status) == {"finished"}
    assert runs.groupby("seed").sources_used.nunique().tolist() == [1, 1, 1]
    for run in runs[runs.label == "A"].itertuples():
        assert run.sources_used == ", ".join(sorted(outline.draws[run.seed]))
        assert api.load(run.run_id, dir=workspace.root).domains[:2] == run.sources_used.split(", ")
        assert api.repeat(run.run_id, dir=workspace.root).agrees


def test_a_run_from_before_the_draws_is_repeated_on_the_first_sources(tmp_path, workspace):
    planned(tmp_path, f"seeds: 1\ndata: {FILES}\n{METHODS}")
    earlier = make_plan(
        tmp_path / "s.yaml", ["data.sources=2"], past_of=lambda *_: Past(draws_sources=False)
    )
    run_here(earlier, workspace)
    assert api.repeat(earlier.runs[0].run.id, dir=workspace.root).agrees
    assert api.plan(tmp_path / "s.yaml", ["data.sources=[a, b]"], dir=workspace.root).done == 2
    (change,) = api.plan(tmp_path / "s.yaml", ["data.sources=2"], dir=workspace.root).changes
    assert change.startswith("Each seed now draws its sources.")


def test_source_rows_need_only_suit_the_draws_and_is_part_of_their_ids(tmp_path):
    text = f"seeds: 1\ndata: {FILES}\n{METHODS}"
    plans = (planned(tmp_path, text, "data.sources=1", f"data.source_rows={n}") for n in (9, 10))
    assert len({plan.runs[0].run.id for plan in plans}) == 2


def test_the_trials_of_a_tuned_count_name_their_own_sources(tmp_path, workspace):
    planned(tmp_path, f"seeds: 1\ndata: {FILES}\n{METHODS}")
    run_file(tmp_path / "s.yaml", workspace, "data.sources={int: [1, 3]}", "methods.B=null")
    runs = api.runs("s", dir=workspace.root)
    assert list(runs.sources_used.str.count(",") + 1) == list(runs["data.sources"])
    assert len(runs) == 3
