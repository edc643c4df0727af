"""Builds a method's model while a study is planned, and says why that fails."""

from study.core.data import DataShape
from study.core.errors import SettingError
from study.core.settings import Settings
from study.core.tracebacks import in_one_line
from study.methods.base import Member, Method, Stack


def built(method: type[Method], settings: Settings, shape: DataShape, runs: int) -> Method:
    """Returns the model of a stack of `runs` runs, or raises a `SettingError`."""
    stack = Stack([Member(settings, seed) for seed in range(runs)], shape)
    try:
        with stack.global_seed():
            return method(settings, stack)
    except SettingError:
        raise
    except Exception as error:  # A user's method can raise anything.
        problem = f"cannot be built with these settings. {in_one_line(error)}."
        raise SettingError("kind", problem) from error
