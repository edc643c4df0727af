"""Keeps a method from reading one run's setting as if it held for the whole stack."""

from collections.abc import Sequence
from typing import Any, NoReturn

from study.core.settings import Mark, Settings

_OPERATORS = ("add", "sub", "mul", "truediv", "floordiv", "pow", "mod")
_USES = (
    *("bool", "float", "int", "index", "neg", "abs", "round", "iter", "array"),
    *("eq", "ne", "lt", "le", "gt", "ge"),
    *_OPERATORS,
    *(f"r{name}" for name in _OPERATORS),
)


class _Differing:
    """Stands for a setting that differs between the runs. Any use of its value raises."""

    def __init__(self, name: str) -> None:
        self._name = name

    def refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise ValueError(
            f"{self._name} differs between the runs of a stack. "
            f'Read it with stack.per_run("{self._name}"), not from the settings.'
        )


for _use in _USES:
    setattr(_Differing, f"__{_use}__", _Differing.refuse)


def shared_settings(runs: Sequence[Settings]) -> Settings:
    """The runs' settings, in which those that differ cannot be used.

    A method that uses one all the same fails in a stack. The stack is then split, until its runs
    agree on that setting.
    """
    first = runs[0]
    differing = [
        name
        for name in first.marked(Mark.PER_RUN)
        if any(getattr(run, name) != getattr(first, name) for run in runs)
    ]
    return first.model_copy(update={name: _Differing(name) for name in differing})
