"""Tests run ids, warnings, packing, the schema and the checks of a search."""

import shutil

import jsonschema
import numpy as np
import pytest
from ruamel.yaml import YAML

from image_support import BACKBONE, make_images, make_weights
from study import api
from study.core.errors import InputError
from study.planning.plan import make_plan
from study.planning.study_file.bundled import bundled_studies

DOMAIN_SHIFT = "data: {kind: domain_shift, samples: 100, domains: 5}\nmethods: {M: {kind: imsda}}"
FILES = "data: {kind: features, path: here}\nmethods: {M: {kind: erm}}"


def ids(plan):
    return {planned.run.id for planned in plan.runs}


def test_ids_follow_the_configuration_and_not_its_label_or_spelling(plan):
    first = ids(plan(DOMAIN_SHIFT))
    assert first == ids(plan(DOMAIN_SHIFT.replace("M:", "Other:"), "name=x", "data.spread=std"))
    assert first < ids(plan(DOMAIN_SHIFT, "seeds=4"))
    assert first < ids(plan(DOMAIN_SHIFT, "data.domains={grid: [3, 5]}"))
    assert not first & ids(plan(DOMAIN_SHIFT, "methods.M.beta=0.3"))


def test_ids_follow_the_datas_content_and_not_its_path(plan, tmp_path):
    (tmp_path / "here").mkdir()
    x, y = np.eye(12), np.arange(12) % 2
    for name in "ab":
        np.savez(tmp_path / "here" / name, x=x, y=y)
    first = ids(plan(FILES))
    shutil.copytree("here", "there")
    assert ids(plan(FILES, "data.path=there")) == first
    np.savez(tmp_path / "here" / "b", x=2 * x, y=y)
    assert not ids(plan(FILES)) & first


def test_epochs_become_steps(plan):
    planned = plan(DOMAIN_SHIFT, "methods.M.epochs=10", "methods.M.batch_size=50")
    assert ids(planned) == ids(plan(DOMAIN_SHIFT, "methods.M.steps=100", "methods.M.batch_size=50"))


@pytest.mark.parametrize(
    ("overrides", "warning"),
    [
        (["data.domains=4"], "a true n_s of 2 needs 5 domains"),
        (["methods.M.n_s=3"], "M: the theory needs 2 n_s + 1 domains"),
        (["methods.M.alpha_2={grid: [1, 2]}"], "alpha_2 can have no effect without labels"),
        (["methods.E={kind: erm}"], "E declines the data: it needs labels"),
        (["select=oracle"], "reads target labels or true latents"),
        (
            ["data={kind: multitask, tasks: 8}", "methods.M.kind=erm_ica"],
            "as many tasks as latents",
        ),
    ],
)
def test_warnings(plan, overrides, warning):
    assert any(warning in text for text in plan(DOMAIN_SHIFT, *overrides).manifest.warnings)


def test_a_valid_study_has_no_warning(plan):
    assert not plan(
        DOMAIN_SHIFT, "data.classes=2", "methods.M.alpha_2={grid: [1, 2]}"
    ).manifest.warnings


@pytest.fixture(scope="module")
def schema_validator():
    """Checking the schema itself is slow, so it is done once."""
    schema = api.schema()
    validator_class = jsonschema.validators.validator_for(schema)
    validator_class.check_schema(schema)
    return validator_class(schema)


@pytest.mark.slow
@pytest.mark.parametrize("name", bundled_studies())
def test_bundled_studies_plan_and_fit_the_schema(name, public_data, tmp_path, schema_validator):
    content = YAML().load(bundled_studies()[name])
    schema_validator.validate(content)
    overrides = []
    if content["data"]["kind"] == "images":
        weights = make_weights(tmp_path / "w.safetensors")
        images = make_images(tmp_path / "i", ["art", "photo", "sketch"])
        overrides = [f"data.path={images}", f"data.backbone={BACKBONE}", f"data.weights={weights}"]
    elif "path" in content["data"]:
        elsewhere = {"ablation": "spoken_digits", "vowels": "hillenbrand_vowels/vowels.csv"}
        folder = elsewhere.get(name, content["data"]["path"])
        overrides = [f"data.path={public_data(folder)}"]
    assert make_plan(name, overrides).manifest.name == name


@pytest.mark.slow
@pytest.mark.parametrize("method", [{"kind": "imsda", "alpha2": 1}, {"kind": "erm", "lr": "high"}])
def test_the_schema_refuses_mistakes(method, schema_validator):
    with pytest.raises(jsonschema.ValidationError):
        schema_validator.validate({"data": {"kind": "multitask"}, "methods": {"M": method}})


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["methods.M.beta={log_uniform: [1e-3, 1]}"], "beta is tuned on the ELBO, whose scale"),
        (["methods.M.lr={log_uniform: [0, 1]}"], "should be two positive numbers"),
        (["methods.M.n_s={int: [0, 3]}"], "n_s is 0"),
        (["methods.M.flow={choice: [affine, wavy]}"], 'flow is "wavy"'),
        (["methods.M.width={uniform: [8, 16]}"], "takes whole numbers"),
        (["methods.M.steps={int: [9, 99]}", "search.pruner=median"], "at the same step"),
        (["search.trials=5"], "has nothing to tune"),
        (["methods.M.lr={uniform: [0.1, 1]}", "search.trials=99999"], "max_runs"),
        (
            ["methods.M.lr={uniform: [0.1, 1]}", "search.final_seeds=900", "max_runs=900"],
            "max_runs",
        ),
        (["data.seed={int: [0, 9]}"], "defines the problem to solve, so it cannot be tuned"),
    ],
)
def test_an_invalid_search_is_refused(plan, overrides, message):
    with pytest.raises(InputError, match=message):
        plan(DOMAIN_SHIFT, *overrides)
