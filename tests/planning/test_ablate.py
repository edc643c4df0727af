import pytest

from record_support import planned
from study.core.errors import InputError


@pytest.fixture
def plan(tmp_path):
    def make(method, *overrides):
        text = f"seeds: 1\ndata: {{kind: rotated_digits}}\nmethods:\n  M: {{{method}}}"
        return planned(tmp_path, text, *overrides)

    return make


@pytest.mark.parametrize(
    ("method", "terms"),
    [
        ("kind: imsda, capacity: 3", {"alpha_1", "alpha_2", "beta"}),
        ("kind: imsda, alpha_1: 0, neighbours: 1, alpha_2: 0", set()),
        ("kind: erm, class_balance: 1", {"alpha_1", "class_balance", "target_entropy"}),
        ("kind: dann_bsp", {"alignment", "spectral"}),
        ("kind: m3sda", {"alignment", "moments"}),
    ],
)
def test_each_row_differs_from_the_method_in_one_weight(plan, method, terms):
    made = plan(f"{method}, ablate: terms")
    whole, *ablated = (planned_run.run for planned_run in made.runs)
    assert whole.id == plan(method).runs[0].run.id
    assert {run.label for run in ablated} == {f"M without {term}" for term in terms}
    for run in ablated:
        changed = {
            key: value
            for key, value in run.method.described().items()
            if value != whole.method.described()[key]
        }
        assert changed == {run.label.removeprefix("M without "): 0}
    assert any("ablate adds no row" in text for text in made.manifest.warnings) == (not terms)


def test_a_term_that_is_swept_or_tuned_is_neither_in_its_own_row(plan):
    method = "kind: dann_bsp, ablate: terms, alignment: {grid: [1, 2]}, spectral: {uniform: [0, 1]}"
    cells = [(cell.term, cell.axes, bool(cell.search_id)) for cell in plan(method).manifest.cells]
    assert cells[2:] == [
        ("alignment", {}, True),
        ("spectral", {"method.alignment": 1}, False),
        ("spectral", {"method.alignment": 2}, False),
    ]


def test_a_plugins_weights_are_its_terms(tmp_path, plan):
    (tmp_path / "mine.py").write_text(
        "from study.plugins import Weight, builtin\n"
        "class Mine(builtin('erm')):\n"
        "    class Settings(builtin('erm').Settings):\n"
        "        penalty: Weight = 2.0\n"
    )
    cells = plan("kind: 'mine.py:Mine', ablate: terms").manifest.cells
    assert [cell.label for cell in cells] == ["M", "M without penalty"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["methods.M.ablate=true"], "ablate is true, but should be terms or none"),
        (["methods.M.ablate={grid: [terms, none]}"], "cannot be swept"),
        (["methods.M without beta={kind: erm}"], "is a label already"),
        (["max_runs=3"], "has 4 runs"),
    ],
)
def test_mistakes(plan, overrides, message):
    with pytest.raises(InputError, match=message):
        plan("kind: imsda, ablate: terms", *overrides)


@pytest.mark.parametrize(
    ("key", "rule", "warns"),
    [
        ("alpha_1", "information", True),
        ("class_balance", "information", True),
        ("class_balance", "nuclear_norm", True),
        ("alpha_1", "last", True),
        ("neighbours", "smoothness", True),
        ("alpha_1", "smoothness", False),
        ("alpha_1", "source_accuracy", False),
        ("alpha_2", "information", False),
    ],
)
def test_a_search_that_tunes_what_its_rule_measures_is_warned_of(plan, key, rule, warns):
    warnings = plan(
        f"kind: imsda, {key}: {{uniform: [0.1, 1]}}", f"select={rule}"
    ).manifest.warnings
    assert any(f"the search tunes {key}" in text for text in warnings) == warns
