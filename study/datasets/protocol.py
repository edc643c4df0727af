"""The settings that decide what a run may see, and the words in which a caption says so."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from study.core.errors import SettingError
from study.core.settings import Seed, Settings
from study.core.words import counted
from study.datasets.find.splits import split_name

UPPER_BOUND_HOLDOUT = 0.3
"""The share of the target that scores `train_on: target`, if the study itself leaves it none."""


class ProtocolSettings(Settings):
    """The settings that decide what a run may see.

    Attributes:
        holdout: The fraction of each source's rows that is held out for validation and model
            selection. Without a target, as many again are held out for the score.
        source_rows: The total of the sources' labelled rows, held-out ones included, whatever the
            number of sources. They share it evenly, and each seed draws the rows.
        target_holdout: The fraction of the target that is kept for scoring alone, or the name of
            one of the data's own splits. At 0, the rows that training sees without labels are
            scored. At 1 nothing of the target is seen, which is domain generalisation.
        split_seed: The seed that draws the rows of `target_holdout`. They are the same for all
            runs.
        target_labels: The number of target rows of each class whose labels are revealed, or of all
            rows if there are no classes. Each seed draws its own, and they are not scored.
        target_labels_for: Whether the revealed rows are for `selection`, or for `training`, in
            which they are one more source.
        leave_one_out: Whether each run also trains once without each source, so that selection
            can use its score on that source. `select: leave_one_out` sets it.
        train_on: `target` trains on the target's labels instead of the sources', which gives an
            upper bound. It is usually written under one method.
    """

    holdout: Annotated[float, Field(gt=0, le=0.5)] = 0.1
    source_rows: PositiveInt | None = None
    target_holdout: Annotated[float | str, Field(union_mode="left_to_right")] = 0.0
    split_seed: Seed = 0
    target_labels: NonNegativeInt = 0
    target_labels_for: Literal["selection", "training"] = "selection"
    leave_one_out: bool = False
    train_on: Literal["sources", "target"] = "sources"


class Protocol(ProtocolSettings):
    """The checked `ProtocolSettings` of a kind of data.

    Attributes:
        keeps_copies: Whether equal rows may lie on both sides of a split: `duplicates: keep`.
    """

    holdout: float
    keeps_copies: bool = False

    @classmethod
    def of(cls, settings: ProtocolSettings) -> Self:
        """Take the protocol from a kind of data."""
        values = {key: getattr(settings, key) for key in ProtocolSettings.model_fields}
        return cls(**values, keeps_copies=getattr(settings, "duplicates", None) == "keep")

    @field_validator("target_holdout")
    @classmethod
    def _fraction_or_split(cls, holdout: Any) -> Any:
        if isinstance(holdout, float) and not 0 <= holdout <= 1:
            problem = f"is {holdout:g}, but should be from 0 to 1, or the name of a split."
            raise SettingError("target_holdout", problem)
        return split_name(holdout) if isinstance(holdout, str) else holdout

    @model_validator(mode="after")
    def _refuse_contradictions(self) -> Self:
        if self.leave_one_out and (self.target_holdout != 1 or self.target_labels):
            problem = "is for domain generalisation. Set target_holdout: 1, and no target_labels."
            raise SettingError("leave_one_out", problem)
        if self.train_on == "target" and self.target_holdout in (0, 1):
            problem = "is target, which needs a target_holdout between 0 and 1, or a split."
            raise SettingError("train_on", problem)
        return self

    def scored_on(self, exception: str = "") -> str:
        """Return a caption's sentence on the rows that are scored, unless it is the usual one.

        Args:
            exception: What the sources have of the target, such as "some of its rows".
        """
        holdout = self.target_holdout
        if holdout == 1:
            seen = [exception] if exception else []
            seen += ["the revealed rows"] if self.target_labels else []
            but = f", except for {' and '.join(seen)}" if seen else ""
            return f"Domain generalisation: training and selection see nothing of the target{but}."
        rows = f"split {holdout}" if isinstance(holdout, str) else f"held-out {100 * holdout:g}%"
        unseen = "" if exception else ", which training never sees"
        return f"Scored on the target's {rows}{unseen}." if holdout else ""

    def labels_used(self, has_classes: bool) -> str:
        """Return a caption's sentence on the target labels that a run uses, if it uses any."""
        if self.train_on == "target":
            return "Trained on target labels, as an upper bound."
        rows = counted(self.target_labels, "labelled target row") + " a class" * has_classes
        used = f"Uses {rows} for {self.target_labels_for}, left out of the score."
        return used if self.target_labels else ""
