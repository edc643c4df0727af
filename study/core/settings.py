"""Defines the base classes for the settings of methods, data kinds and study files."""

import hashlib
import inspect
import json
from enum import Enum
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
)
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python


class Mark(Enum):
    """A marker in a setting's type annotation, as in `Annotated[float, Mark.PER_RUN]`."""

    PER_RUN = "may differ between the runs of one stack"
    LOCATION = "says where the data lies, and so stays out of run ids"


Weight = Annotated[NonNegativeFloat, Mark.PER_RUN]
"""The type of a loss term's weight: at least 0, and free to differ within a stack."""

Seed = Annotated[int, Field(ge=0, lt=2**63)]


class Settings(BaseModel):
    """The base class of settings, which are typed and frozen, and refuse unknown keys.

    A setting that has its *first* default is left out of run ids, so adding a new setting does
    not change existing ids, and correcting a default does. first_defaults.json lists them.
    """

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True
    )

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_booleans_as_numbers(cls, value: Any, info: ValidationInfo) -> Any:
        annotation = cls.model_fields[str(info.field_name)].annotation
        if isinstance(value, bool) and annotation not in (bool, bool | None, bool | str, Any):
            raise ValueError("cannot be true or false")
        return value

    @classmethod
    @cache
    def marked(cls, mark: Mark) -> frozenset[str]:
        """Returns the names of the settings that carry `mark`."""
        marked = {name for name, field in cls.model_fields.items() if mark in field.metadata}
        if mark is Mark.LOCATION:
            marked |= {name for name, base in cls.redeclared().items() if name in base.marked(mark)}
        return frozenset(marked)

    @classmethod
    @cache
    def redeclared(cls) -> dict[str, type["Settings"]]:
        """Returns the built-in settings that a user's class declares again, with their classes."""
        built_in = [base for base in cls.__mro__ if base.__module__.startswith("study.")]
        return {
            name: owner
            for base in cls.__mro__
            if base not in built_in
            for name in inspect.get_annotations(base)
            for owner in reversed(built_in)
            if issubclass(owner, Settings) and name in owner.model_fields
            if not issubclass(owner, base)  # Planning adds a module's arguments in a subclass.
        }

    @classmethod
    @cache
    def former_defaults(cls) -> dict[str, Any]:
        """Returns the first default of each built-in setting whose default has changed since."""
        first = {
            name: value
            for base in reversed(cls.__mro__)
            if base.__module__.startswith("study.")
            for name, value in _first_defaults().get(base.__name__, {}).items()
        }
        return {
            name: first[name]
            for name, field in cls.model_fields.items()
            if name in first.keys() - cls.redeclared().keys()
            and (field.is_required() or first[name] != to_jsonable_python(field.default))
        }

    def essentials(self) -> dict[str, Any]:
        """Returns the settings that go into a run's id."""
        former, located = self.former_defaults(), self.marked(Mark.LOCATION)
        values = self.model_dump(mode="json", exclude_defaults=True, exclude={*located, *former})
        corrected = self.model_dump(mode="json", include=former.keys() - located) if former else {}
        return values | {name: value for name, value in corrected.items() if value != former[name]}

    def shared(self) -> str:
        """Returns a key that is equal exactly for settings whose runs can share a stack."""
        return self.model_dump_json(exclude=set(self.marked(Mark.PER_RUN)))

    def loss_weights(self) -> list[str]:
        """Returns the names of the `Weight` settings that are above 0 and weigh a loss term."""
        return [
            name
            for name, field in type(self).model_fields.items()
            if field.metadata == FieldInfo.from_annotation(Weight).metadata
            and name != "weight_decay"
            and getattr(self, name)
        ]


class TrainingSettings(Settings):
    """The settings of every method that has a training loop.

    Attributes:
        steps: The number of optimizer steps.
        epochs: The length of training in passes over the source rows, as an alternative to
            `steps`. It is ignored if `steps` is also given.
        batch_size: The number of source rows in each step, shared evenly between the source
            domains and drawn with replacement. A method that uses the target gets as many target
            rows again.
        lr: The learning rate at the start of training.
        weight_decay: The strength of weight decay.
        optimizer: The optimizer: `adamw`, `adam`, which adds the weight decay to the gradient, or
            `sgd`, which has Nesterov momentum 0.9.
        class_weight: With `balanced`, each row's loss is weighted so that all classes count
            equally.
        schedule: How the learning rate changes: `constant`, `cosine` decay, `inverse`, which
            multiplies it by (1 + 0.0003 step)^−0.75, or `halving` at regular intervals.
        halve_every: The number of steps between two halvings of the learning rate, if `schedule`
            is `halving`.
        clip: The largest allowed norm of a run's gradient. A larger gradient is scaled down to it.
        checkpoints: The number of evenly spaced steps at which a run is evaluated. The selection
            rule picks one of them.
        restarts: The number of random initialisations that are trained on the same data. The run
            reports only one of them.
        restart_by: How that one restart is picked: by held-out `validation_loss`, by held-out
            `elbo`, or by its `agreement` with the other restarts.
    """

    steps: PositiveInt
    epochs: PositiveFloat | None = None
    batch_size: Annotated[int, Field(ge=2, le=1_000_000)]
    lr: Annotated[PositiveFloat, Mark.PER_RUN]
    weight_decay: Weight = 0.0
    optimizer: Literal["adamw", "adam", "sgd"] = "adamw"
    class_weight: Literal["none", "balanced"] = "none"
    schedule: Literal["constant", "cosine", "inverse", "halving"] = "constant"
    halve_every: PositiveInt = 500
    clip: PositiveFloat | None = None
    checkpoints: Annotated[int, Field(ge=1, le=1000)] = 10
    restarts: Annotated[int, Field(ge=1, le=256)] = 1
    restart_by: Annotated[Literal["validation_loss", "elbo", "agreement"], Mark.PER_RUN] = (
        "validation_loss"
    )

    def essentials(self) -> dict[str, Any]:
        """Leaves `epochs` out of run ids, because planning has converted it to `steps`."""
        return {name: value for name, value in super().essentials().items() if name != "epochs"}

    def checkpoint_steps(self) -> list[int]:
        """Returns the evenly spaced steps at which a run is evaluated. The last is `steps`."""
        count = self.checkpoints
        return sorted({-(-self.steps * i // count) for i in range(1, count + 1)})

    def idle(self) -> dict[str, str]:
        """Returns the settings that have no effect, given the others, each with the reason."""
        conditions = {
            "epochs": (self.epochs is None, "while steps is given"),
            "halve_every": (self.schedule != "halving", "unless the schedule is halving"),
            "restart_by": (self.restarts == 1, "without restarts"),
        }
        return {name: reason for name, (is_idle, reason) in conditions.items() if is_idle}


def balances_classes(settings: Settings) -> bool:
    """Returns whether the settings ask for `class_weight: balanced`."""
    return isinstance(settings, TrainingSettings) and settings.class_weight == "balanced"


def restarts_of(settings: Settings) -> int:
    """Returns the number of restarts, which is 1 for a method without a training loop."""
    return settings.restarts if isinstance(settings, TrainingSettings) else 1


@cache
def _first_defaults() -> dict[str, dict[str, Any]]:
    return dict(json.loads(Path(__file__).with_name("first_defaults.json").read_bytes()))


def digest(value: Any) -> str:
    """Returns a short hash of a JSON value. The order of its keys does not matter."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
