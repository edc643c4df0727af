"""Refuses a search that would fail during training, or would rank its trials wrongly."""

from study.core.errors import InputError
from study.core.selection import RULES, SEED_AGREEMENT
from study.core.settings import TrainingSettings
from study.methods.base import Method
from study.methods.script import Script
from study.planning.spaces import Space
from study.planning.study_file.spec import Spec

_TRAINING_LENGTH_SETTINGS = ("steps", "epochs", "checkpoints")


def check_space(space: Space, spec: Spec) -> None:
    """Raises an `InputError` if a range holds an invalid value or trials cannot be compared."""
    _check_ranges(space, spec)
    _check_objective(space, spec)


def _check_ranges(space: Space, spec: Spec) -> None:
    for dotted in space.ranges:
        for ancestors, tuned in space.cases(dotted):
            if tuned.kind.endswith("uniform") and _takes_whole_numbers(space, dotted):
                problem = (
                    f"takes whole numbers, which {tuned.kind} does not give. Write "
                    f"{{int: {tuned.values}}}, or list the values as in {{choice: [16, 32, 64]}}."
                )
                raise _setting_error(space, spec, dotted, problem)
            for value in tuned.values:
                space.configure(ancestors | {dotted: value})
        if spec.search.pruner != "none" and dotted.partition(".")[2] in _TRAINING_LENGTH_SETTINGS:
            problem = "is tuned, but a pruner must compare trials at the same step. Use a grid."
            raise _setting_error(space, spec, dotted, problem)


def _takes_whole_numbers(space: Space, dotted: str) -> bool:
    block, _, name = dotted.partition(".")
    component = space.first.data.component if block == "data" else space.first.component
    return type(getattr(component.settings, name, None)) is int


def _check_objective(space: Space, spec: Spec) -> None:
    if spec.select == SEED_AGREEMENT:
        problem = f"is {SEED_AGREEMENT}, which cannot guide a search. Use another rule."
        raise spec.document.error(("select",), problem)
    if RULES[spec.select].reads_truth:
        return
    is_scored = issubclass(space.first.method, Script) and space.first.data.shape.task != "none"
    if not (is_scored or isinstance(space.first.component.settings, TrainingSettings)):
        problem = f"is tuned, but {space.label} has no held-out score to tune on. Use a grid."
        raise _setting_error(space, spec, next(iter(space.ranges)), problem)
    if not _is_tuned_on_elbo(space, spec):
        return
    for dotted in space.ranges:
        block, _, name = dotted.partition(".")
        if block == "data" or name in ("beta", "kind"):
            problem = (
                "is tuned on the ELBO, whose scale it changes, so the scores of the trials "
                "cannot be compared. Use a grid."
            )
            raise _setting_error(space, spec, dotted, problem)


def _is_tuned_on_elbo(space: Space, spec: Spec) -> bool:
    method = space.first.method
    predicts = space.first.data.shape.task != "none" and method.predict is not Method.predict
    return method.elbo is not Method.elbo and (spec.select == "elbo" or not predicts)


def _setting_error(space: Space, spec: Spec, dotted: str, problem: str) -> InputError:
    block, _, name = dotted.partition(".")
    key = ("data", name) if block == "data" else ("methods", space.label, name)
    return spec.document.error(key, problem)
