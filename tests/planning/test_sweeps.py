"""Ranges that depend on another key, and the warnings about sweeps and searches."""

import jsonschema
import pytest
from ruamel.yaml import YAML

from record_support import earlier_imsda
from study.core.errors import InputError
from study.planning.schema import study_schema

STUDY = """\
seeds: 1
data: {kind: domain_shift, samples: 100, classes: 2, domains: 5}
methods:
  M:
    kind: imsda
    flow_bins:
      given: flow
      int:
        affine: default
        rational_quadratic: [4, 6]
    flow: {choice: [affine, rational_quadratic]}
"""
PLAIN = STUDY[: STUDY.index("    flow_bins")]
FLOWS = "flow={grid: [affine, rational_quadratic]}"


def method(*settings):
    return [
        text if text.startswith(("data", "search")) else f"methods.M.{text}" for text in settings
    ]


def test_a_range_under_a_grid_is_the_plain_range_of_each_cell(plan):
    affine, spline = plan(STUDY, *method(FLOWS)).manifest.cells
    assert affine.config_id == plan(PLAIN).manifest.cells[0].config_id
    written_out = plan(PLAIN, *method("flow=rational_quadratic", "flow_bins={int: [4, 6]}"))
    assert spline.search_id == written_out.spaces[0].id


def test_the_id_of_a_search_is_that_of_earlier_releases(plan):
    ranges = method("lr={log_uniform: [1e-3, 0.1]}", "depth={choice: [1, 2]}")
    ranges += ["data.target=4", "data.test_rows=0", *earlier_imsda("M")]
    assert plan(PLAIN, *ranges).spaces[0].id == "9e9c118da17b5b8f"


def test_ranges_can_depend_on_each_other_in_a_chain(plan):
    bins = "flow_bins={given: flow, choice: {affine: default, rational_quadratic: [4, 6]}}"
    bound = "flow_bound={given: flow_bins, choice: {4: [1, 2, 3], 6: default}}"
    planned = plan(STUDY, *method(bound, bins))
    (space,) = planned.spaces
    assert (space.size, planned.manifest.warnings) == (1 + 3 + 1, [])
    spline = {"method.flow": "rational_quadratic", "method.flow_bound": 2}
    settings = [
        space.configure(values).component.settings
        for values in ({}, spline, spline | {"method.flow_bins": 6})
    ]
    assert [(s.flow_bins, s.flow_bound) for s in settings] == [(8, 5), (4, 2), (6, 5)]
    jsonschema.validate(YAML(typ="safe").load(STUDY), study_schema())


def test_an_ablated_row_follows_the_range_of_its_switched_off_weight(plan):
    beta = "beta={given: alpha_2, uniform: {1: [0.1, 0.2], 0: default}}"
    planned = plan(PLAIN, *method("alpha_2={choice: [1, 0]}", beta, "ablate=terms"))
    (cell,) = (cell for cell in planned.manifest.cells if cell.term == "alpha_2")
    assert cell.config_id == plan(PLAIN, *method("alpha_2=0")).manifest.cells[0].config_id


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("given: flow", "given: flwo", ":7: methods.M.flow_bins.given .* Did you mean flow"),
        ("given: flow", "given: flow_bins", ":7: .* circle: flow_bins depends on flow_bins"),
        ("      given: flow\n", "", ":7: methods.M.flow_bins.int .* Add given"),
        ("        affine: default\n", "", ":8: .* no range for flow affine.* affine: default"),
        ("affine: default", "affine:", ":9: .*int.affine is null, .* or the word default"),
        ("[4, 6]", "[6, 4]", ":10: .*rational_quadratic is .* two whole numbers"),
        ("[4, 6]", "[4, 999]", ":6: methods.M.flow_bins is 999"),
        ("int:", "uniform:", ":6: methods.M.flow_bins takes whole numbers"),
        ("given: flow", "given: lr\n      log: true", ":8: .*log cannot be part of this range"),
        ("{choice: [affine, rational_quadratic]}", "{int: [1, 2]}", ":7: .* a choice or a grid"),
        (
            "{choice: [affine, rational_quadratic]}",
            "{given: flow_bins, choice: {4: [affine]}}",
            ":7: .* circle: flow_bins depends on flow depends on flow_bins",
        ),
    ],
)
def test_mistakes_in_a_dependent_range(plan, old, new, message):
    with pytest.raises(InputError, match=f"s.yaml{message}"):
        plan(STUDY.replace(old, new))


@pytest.mark.parametrize(
    ("settings", "warning"),
    [
        (["flow_bins={int: [4, 6]}"], "M: tuning flow_bins can have no effect with this flow."),
        ([FLOWS, "flow_bins={grid: [4, 6]}"], "no effect with this flow, as in M flow=affine"),
        ([FLOWS, "flow_bins={int: [4, 6]}"], "this flow, which some trials will meet"),
        ([FLOWS.replace("grid", "choice"), "flow_bins={int: [4, 6]}"], "some trials will meet"),
        (["capacity_steps={grid: [1, 2]}"], "capacity_steps can have no effect while capacity"),
        (["kind=erm", "depth=0", "dropout={uniform: [0, 0.5]}"], "while depth is 0."),
        (["kind=beta_vae", "classifier_width={grid: [0, 8]}"], "without a classifier"),
        (["kind=ic_erm", "independence=0", "ramp={grid: [0, 1]}"], "while independence is 0"),
        (["data.domains={grid: [6, 7]}", "data.sources=[0, 1]", "data.target=2"], "data: the axis"),
        (["data.target={grid: [4, null]}"], "target can have no effect because its values give"),
        (["lr={uniform: [0.1, 1]}", "search.trials=8"], "M: the search is random. TPE learns"),
        (["lr={uniform: [0.1, 1]}", "search.trials=10"], "mostly random. TPE learns from the"),
        (
            ["lr={uniform: [0.1, 1]}", "search.rounds=1"],
            "0 trials out of 20. Raise search.rounds, or",
        ),
    ],
)
def test_warnings(plan, settings, warning):
    assert any(warning in text for text in plan(PLAIN, *method(*settings)).manifest.warnings)


@pytest.mark.parametrize(
    "settings",
    [
        [FLOWS, "flow_bins={given: flow, grid: {affine: [8], rational_quadratic: [4, 6]}}"],
        ["alpha_2={uniform: [0, 1]}", "beta={uniform: [0, 1]}"],
        ["alpha_2={uniform: [0, 1]}", "beta={grid: [0.1, 1]}"],
        ["kind=dann", "depth=0", "width={grid: [4, 8]}"],
        ["lr={choice: [0.1, 1]}", "search.trials=2"],
        ["lr={uniform: [0.1, 1]}", "search={trials: 4, sampler: random}"],
    ],
)
def test_a_sweep_with_an_effect_has_no_warning(plan, settings):
    assert not plan(PLAIN, *method(*settings)).manifest.warnings
