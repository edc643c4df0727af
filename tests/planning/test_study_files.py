"""Tests how study files and `--set` flags are read, and how their mistakes are reported."""

import time

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from study.core.errors import InputError

STUDY = """\
name: s
seeds: 2
data:
  kind: rotated_digits
  domains: {grid: [3, 4]}
methods:
  Source only: {kind: erm}
  iMSDA:
    kind: imsda
    alpha_2: {grid: [5e-5, 1e-3]}
    n_s: 2
"""


def ids(plan):
    return [planned.run.id for planned in plan.runs]


def test_a_sweep_belongs_to_its_method(plan):
    planned = plan(STUDY)
    assert [(cell.label, *cell.axes.values()) for cell in planned.manifest.cells[:3]] == [
        ("Source only", 3),
        ("iMSDA", 3, 0.00005),
        ("iMSDA", 3, 0.001),
    ]
    assert len(set(ids(planned))) == 12


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "alpha_2",
            "alpha2",
            "s.yaml:10: methods.iMSDA.alpha2 is not a setting of imsda. Did you mean alpha_2?",
        ),
        ("n_s: 2", "n_s: 2\n    n_s: 3", "s.yaml:12: n_s is a duplicate key. Keep one"),
        ("n_s: 2", "n_s: [2, 4]", "s.yaml:11: methods.iMSDA.n_s is [2, 4], but should be a valid"),
        ("n_s: 2", "n_s: 0", "s.yaml:11: methods.iMSDA.n_s is 0, but should be greater than"),
        ("n_s: 2", "n_s: true", "s.yaml:11: methods.iMSDA.n_s is true, but it cannot be true"),
        ("n_s: 2", "lr: .nan", "s.yaml:11: methods.iMSDA.lr is NaN, but should be a finite"),
        ("n_s: 2", "flow: afine", "Did you mean affine?"),
        ("n_s: 2", "batch_size: 2", "s.yaml:11: methods.iMSDA.batch_size is 2, but each of the 2"),
        ("    n_s", "\tn_s", "s.yaml:11: YAML does not allow a tab here. Use spaces."),
        ("name: s", "name:\u00a0s", "no-break space"),
        ("seeds", "seed", "s.yaml:2: seed is not a setting of a study file. Did you mean seeds?"),
        ("seeds: 2", "seeds: [1, 1]", "s.yaml:2: seeds is [1, 1], but it should list"),
        ("name: s", "name: ../s", 's.yaml:1: name is "../s", but it names a folder'),
        ("kind: erm", "kind: ERM", 's.yaml:7: methods.Source only.kind is "ERM", which is unknown'),
        ("{kind: erm}", "erm", "s.yaml:7: methods.Source only needs a kind"),
        ("[3, 4]", "[]", "s.yaml:5: data.domains.grid is [], but should be a list"),
        ("[3, 4]", "[3, 3]", "s.yaml:5: data.domains.grid has 3 twice"),
        ("{grid: [3", "{gird: [3", "s.yaml:5: data.domains has the key gird. Did you mean grid?"),
        ("domains: {grid: [3, 4]}", "target: 70", "s.yaml:5: data.target names 70, which is no"),
        ("domains: {grid: [3, 4]}", "sources: 9", "s.yaml:5: data.sources is 9, but the data"),
        ("seeds: 2", "select: best", 's.yaml:2: select is "best", but it is not a selection rule'),
        ("seeds: 2", "seeds: !!python/object/apply:os.getpid []", "s.yaml:2: seeds"),
    ],
)
def test_a_mistake_is_named_with_its_line(plan, old, new, message):
    with pytest.raises(InputError) as caught:
        plan(STUDY.replace(old, new))
    assert message in str(caught.value)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    "saved",
    [
        STUDY.replace("\n", "\r\n").encode(),
        STUDY.encode("utf-8-sig"),
        STUDY.encode("utf-16"),
        STUDY.replace("5e-5", "0.00005").replace("n_s: 2", "n_s: '2'"),
        "---\n" + STUDY.replace("seeds: 2", "seeds: [0, 1]  # two"),
    ],
)
def test_other_ways_to_save_the_file_give_the_same_runs(plan, saved):
    assert ids(plan(saved)) == ids(plan(STUDY))


def test_a_name_is_the_same_however_its_accents_are_stored(plan):
    assert plan(STUDY, "name=e\u0301tude").spec.name == "\u00e9tude"


def test_set_replaces_adds_and_removes(plan):
    planned = plan(
        STUDY,
        "data.domains=3",
        "methods.iMSDA.alpha_2=2e-4",
        "methods.Source only=null",
        "methods.ICA={kind: erm_ica, lr: {grid: [0.1, 0.2]}}",
    )
    assert [(cell.label, cell.axes) for cell in planned.manifest.cells] == [
        ("iMSDA", {}),
        ("ICA", {"method.lr": 0.1}),
        ("ICA", {"method.lr": 0.2}),
    ]
    assert planned.runs[0].run.method.settings.alpha_2 == 0.0002


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("seeds", "write KEY=VALUE"),
        ("data.domain=3", "--set data.domain=3: data.domain is not a setting"),
        ("methods.imsda.n_s=3", "Did you mean iMSDA?"),
    ],
)
def test_a_mistake_in_set_names_the_flag(plan, override, message):
    with pytest.raises(InputError, match=message):
        plan(STUDY, override)


def test_a_grid_may_depend_on_another(plan):
    planned = plan("""
        data:
          kind: multitask
          latents: {grid: [4, 6]}
          tasks: {given: latents, grid: {4: [2, 4], 6: [6]}}
        methods: {ERM: {kind: erm}}
        """)
    assert [tuple(cell.axes.values()) for cell in planned.manifest.cells] == [
        (4, 2),
        (4, 4),
        (6, 6),
    ]


def test_a_huge_study_is_refused_at_once_unless_the_limit_is_raised(plan):
    wide = f"{{grid: {list(range(1, 1001))}}}"
    started = time.process_time()
    for overrides in (
        ["seeds=10000000000000000000000"],
        [f"methods.iMSDA.{name}={wide}" for name in ("n_s", "n_c", "steps")],
    ):
        with pytest.raises(InputError, match="a study can hold 1,000,000"):
            plan(STUDY, *overrides)
    assert time.process_time() - started < 10
    with pytest.raises(InputError, match="12 runs"):
        plan(STUDY, "max_runs=11")
    with pytest.raises(InputError, match=r"max_runs is 100,000.*--set max_runs="):
        plan(STUDY, "seeds=100000")
    assert len(plan(STUDY, "max_runs=12").runs) == 12


VALUES = st.recursive(
    st.sampled_from(["null", "true", "-1", "0", "2", "2.5", "1e400", "x", "''", "each", "a:b"]),
    lambda inner: inner.map("[{}]".format) | inner.map("{{grid: {}}}".format),
    max_leaves=3,
)
KEYS = [
    "name",
    "seeds",
    "select",
    "resources",
    "resources.gpus",
    "methods",
    "methods.iMSDA",
    "data",
]
KEYS += [f"data.{key}" for key in ("kind", "target", "sources", "domains", "holdout")]
KEYS += [f"methods.iMSDA.{key}" for key in ("kind", "n_s", "flow", "epochs", "restarts", "depth")]


@pytest.mark.slow
@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(KEYS), VALUES)
def test_any_value_gives_a_plan_or_a_located_message(plan, key, value):
    try:
        assert plan(STUDY, f"{key}={value}").runs
    except InputError as error:
        assert str(error).startswith(("--set ", "s.yaml:"))


@pytest.mark.parametrize(
    ("override", "advice"),
    [
        ("lr={values: [0.1, 0.01]}", "{grid: [0.1, 0.01]}"),
        ("lr={min: 0.01, max: 0.1}", "{uniform: [0.01, 0.1]}"),
        ("lr=0.1,0.01", "{grid: [0.1, 0.01]}"),
        ("optimizer=sgd,adamw", "{grid: [sgd, adamw]}"),
        ("width={log_uniform: [16, 256]}", "{int: [16, 256]}"),
        ("depth={uniform: [1, 2]}", "{int: [1, 2]}"),
    ],
)
def test_a_sweep_in_another_tools_words_is_told_what_to_write(plan, override, advice):
    with pytest.raises(InputError) as refused:
        plan("data: {kind: rotated_digits}\nmethods: {M: {kind: erm}}", f"methods.M.{override}")
    assert advice in str(refused.value)
