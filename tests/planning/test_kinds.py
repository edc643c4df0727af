"""A user's class cannot give a built-in setting another meaning."""

import pytest

from record_support import planned
from study import api

KIND = """
import numpy as np
from study.plugins import Domain, FileKind

class Rows(FileKind):
    DECLARED

    def read(self):
        return {name: Domain(np.eye(20, dtype="f4"), np.arange(20) % 2) for name in "ab"}
"""
METHOD = """
from study.plugins import Weight, builtin

class Mine(builtin("dan")):
    class Settings(builtin("dan").Settings):
        DECLARED
"""


def plan_data(tmp_path, declared, *overrides):
    (tmp_path / "d.py").write_text(KIND.replace("DECLARED", declared))
    study = "data: {kind: 'd.py:Rows', path: ., target: b}\nmethods: {ERM: {kind: erm}}"
    return planned(tmp_path, study, *overrides)


@pytest.mark.parametrize(
    ("default", "overrides", "seen"),
    [(0.3, [], 14), (0.3, ["data.target_holdout=1"], 0), (1, [], 0)],
)
def test_a_declared_setting_is_only_a_new_default(tmp_path, default, overrides, seen):
    plan = plan_data(tmp_path, f"target_holdout: float = {default}", *overrides)
    data = plan.runs[0].configuration.data.built(0)
    assert (data.train.sizes[-1], data.test.sizes[-1]) == (seen, 20 - seen)


def test_a_value_that_the_built_in_setting_cannot_have_is_refused(tmp_path):
    with pytest.raises(api.InputError, match=r'data\.task is "sleep", which the built-in'):
        plan_data(tmp_path, "task: str = 'sleep'")


@pytest.mark.parametrize("key", ["alpha_1", "neighbours", "target_entropy", "ablate", "train_on"])
def test_a_method_cannot_take_a_key_of_the_study(tmp_path, key):
    (tmp_path / "m.py").write_text(METHOD.replace("DECLARED", f"{key}: Weight = 0.5"))
    with pytest.raises(api.InputError, match=f"methods.Mine.kind has .* {key}, which"):
        planned(tmp_path, "data: {kind: rotated_digits}\nmethods: {Mine: {kind: 'm.py:Mine'}}")
