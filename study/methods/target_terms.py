"""Loss terms on the predictions for the target, which any classifier can take.

alpha_1 × (entropy − class_balance × entropy of the mean prediction + neighbours × disagreement)
"""

import inspect
from functools import cache
from typing import Annotated, Any, Self

from pydantic import Field, PositiveFloat, model_validator
from torch import Tensor

from study.core.data import DataShape
from study.core.errors import SettingError
from study.core.settings import TrainingSettings, Weight
from study.methods.batch import Batch
from study.methods.stack import Stack
from study.nn.losses import disagreement, entropy

ALPHA_1 = 0.1
"""The weight in iMSDA's paper."""
WITHIN_ALPHA_1 = ("class_balance", "entropy_threshold", "neighbours", "entropy_ramp")
KEYS = ("alpha_1", *WITHIN_ALPHA_1)


class TargetTermSettings(TrainingSettings):
    """The weights of the target terms.

    Attributes:
        alpha_1: Weighs the entropy of the target's predictions, and the two terms below with it.
        class_balance: Rewards the entropy of the mean prediction.
        neighbours: Penalises near target rows that get different classes.
        entropy_threshold: Entropy is minimised only on the rows that are under it.
        entropy_ramp: The share of the steps over which alpha_1 rises from 0.
    """

    alpha_1: Weight = 0.0
    class_balance: Weight = 0.0
    neighbours: Weight = 0.0
    entropy_threshold: PositiveFloat | None = None
    entropy_ramp: Annotated[float, Field(ge=0, le=1)] = 0.0

    def idle(self) -> dict[str, str]:
        unused = WITHIN_ALPHA_1 if not self.own_keys() and self.alpha_1 == 0 else ()
        return super().idle() | dict.fromkeys(unused, "while alpha_1 is 0")

    @classmethod
    @cache
    def own_keys(cls) -> frozenset[str]:
        """The keys that a user's settings define again, with a meaning of their own."""
        users = [base for base in cls.__mro__ if not base.__module__.startswith("study.")]
        return frozenset(KEYS).intersection(
            key for base in users for key in inspect.get_annotations(base)
        )


class OptionalTargetTerms(TargetTermSettings):
    """For a method whose own loss lacks the terms. They are added while `alpha_1` is above 0."""

    def shared(self) -> str:
        """The terms can change what a batch holds, so runs with and without them never stack."""
        return f"{super().shared()} {adds_target_terms(self)}"

    @model_validator(mode="after")
    def _refuse_terms_beside_own_keys(self) -> Self:
        own = self.own_keys()
        for key in KEYS if own else ():
            if key not in own and getattr(self, key):
                raise SettingError(key, f"cannot be used, as the method has its own {min(own)}.")
        return self

    @model_validator(mode="before")
    @classmethod
    def _weigh_as_imsda_does(cls, given: Any) -> Any:
        """With iMSDA's `alpha_1` as the default, the other keys mean the same in every method."""
        is_asked = isinstance(given, dict) and cls.asks_for_target_terms(given)
        return {"alpha_1": ALPHA_1} | given if is_asked else given

    @classmethod
    def asks_for_target_terms(cls, given: dict[str, Any]) -> bool:
        return not cls.own_keys() and bool(given.keys() & KEYS)

    def declines_target_terms(self, shape: DataShape) -> str | None:
        if adds_target_terms(self) and not (shape.has_target and shape.task == "classes"):
            return "its alpha_1 needs classes and a target"
        return None


def adds_target_terms(settings: object) -> bool:
    """Whether the engine is to add the terms to the loss of a method with these settings."""
    return (
        isinstance(settings, OptionalTargetTerms)
        and not settings.own_keys()
        and settings.alpha_1 > 0
    )


class TargetTerms:
    """The terms for one stack."""

    def __init__(self, settings: TargetTermSettings, stack: Stack) -> None:
        self._settings = settings
        self.alpha_1 = stack.per_run("alpha_1")
        self._class_balance, self._neighbours = (
            stack.per_run(name) if stack.uses(name) else None
            for name in ("class_balance", "neighbours")
        )

    def add(self, terms: dict[str, Tensor], logits: Tensor, batch: Batch) -> dict[str, Tensor]:
        """Adds them to `terms["loss"]`. `logits` is (runs, target rows, classes)."""
        by_row, threshold = entropy(logits), self._settings.entropy_threshold
        if threshold is None:
            term = by_row.mean(1)
        else:
            counted = by_row < threshold
            term = (by_row * counted).sum(1) / counted.sum(1).clamp(min=1)
        if self._class_balance is not None:
            overall = entropy(logits.log_softmax(2).logsumexp(1, keepdim=True))[:, 0]
            term = term - self._class_balance * overall
        if self._neighbours is not None:
            term = term + self._neighbours * disagreement(logits, batch.x[:, batch.labelled :])
        weight = self.alpha_1
        if self._settings.entropy_ramp:
            weight = weight * batch.warm_up(self._settings.entropy_ramp * self._settings.steps)
        return {"entropy": term} | terms | {"loss": terms["loss"] + weight * term}
