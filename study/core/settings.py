"""The base classes of all settings."""

import hashlib
import json
from enum import Enum
from functools import cache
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


class Mark(Enum):
    """Annotations on a setting, as in `Annotated[float, Mark.PER_RUN]`."""

    PER_RUN = "may differ between the runs of one stack"
    LOCATION = "says where the data lies, and so stays out of run ids"


Weight = Annotated[NonNegativeFloat, Mark.PER_RUN]
Seed = Annotated[int, Field(ge=0, lt=2**63)]


class Settings(BaseModel):
    """Frozen, typed settings that refuse unknown keys.

    A setting at its field's default stays out of run ids, so that adding one leaves them as they
    are. A released field default therefore never changes; a value that may be improved belongs
    in `Method.defaults`.
    """

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True
    )

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_truth_values_as_numbers(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, bool) and cls.model_fields[str(info.field_name)].annotation != bool:  # noqa: E721
            raise ValueError("takes no true or false")
        return value

    @classmethod
    @cache
    def marked(cls, mark: Mark) -> frozenset[str]:
        return frozenset(name for name, field in cls.model_fields.items() if mark in field.metadata)

    def essentials(self) -> dict[str, Any]:
        """The settings that go into a run's id."""
        return self.model_dump(
            mode="json", exclude_defaults=True, exclude=set(self.marked(Mark.LOCATION))
        )

    def shared(self) -> str:
        """Equal for two runs exactly when their settings let them share a stack."""
        return self.model_dump_json(exclude=set(self.marked(Mark.PER_RUN)))


class TrainingSettings(Settings):
    """What every method with a training loop has. Planning turns `epochs` into `steps`."""

    steps: PositiveInt
    epochs: PositiveFloat | None = None
    batch_size: Annotated[int, Field(ge=2, le=1_000_000)]
    lr: Annotated[PositiveFloat, Mark.PER_RUN]
    weight_decay: Weight = 0.0
    optimizer: Literal["adamw", "sgd"] = "adamw"
    schedule: Literal["constant", "cosine", "inverse", "halving"] = "constant"
    halve_every: PositiveInt = 500
    clip: PositiveFloat | None = None
    checkpoints: Annotated[int, Field(ge=1, le=1000)] = 10
    restarts: Annotated[int, Field(ge=1, le=256)] = 1
    restart_by: Annotated[Literal["validation_loss", "elbo", "agreement"], Mark.PER_RUN] = (
        "validation_loss"
    )

    def essentials(self) -> dict[str, Any]:
        return {name: value for name, value in super().essentials().items() if name != "epochs"}

    def checkpoint_steps(self) -> list[int]:
        count = self.checkpoints
        return sorted({-(-self.steps * i // count) for i in range(1, count + 1)})

    def idle(self) -> dict[str, str]:
        """The settings that can have no effect beside the others, each with the reason."""
        conditions = {
            "epochs": (self.epochs is None, "while steps is given"),
            "halve_every": (self.schedule != "halving", "unless the schedule is halving"),
            "restart_by": (self.restarts == 1, "without restarts"),
        }
        return {name: reason for name, (is_idle, reason) in conditions.items() if is_idle}


def restarts_of(settings: Settings) -> int:
    return settings.restarts if isinstance(settings, TrainingSettings) else 1


def digest(value: Any) -> str:
    """A short hash of a JSON value, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
