"""Decides which rows are for training, for selection and for the score."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, NonNegativeInt, field_validator, model_validator

from study.core.data import Array
from study.core.errors import SettingError, suggest
from study.core.seeds import generator
from study.core.settings import Seed, Settings
from study.core.words import counted
from study.datasets.domain import Domain
from study.datasets.readers.splits import split_named

UPPER_BOUND_HOLDOUT = 0.3
"""The share of the target that scores `train_on: target`, if the study itself leaves it none."""
_MIN_ROWS = 3


def _no_rows() -> Array:
    return np.arange(0)


@dataclass(frozen=True)
class Part:
    """One domain as a method sees it.

    Attributes:
        origin: The domain that its rows are from. The other arrays are positions in that.
    """

    name: str
    origin: str
    train: Array
    validation: Array = field(default_factory=_no_rows)
    test: Array = field(default_factory=_no_rows)


class Division(NamedTuple):
    """The rows of one run. `revealed` are target rows whose labels selection may read."""

    sources: list[Part]
    target: Part | None
    revealed: Array


class ProtocolSettings(Settings):
    """The settings that decide what a run may see.

    Attributes:
        holdout: The fraction of each source's rows that is held out for validation and model
            selection. Without a target, as many again are held out for the score.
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
    target_holdout: Annotated[float | str, Field(union_mode="left_to_right")] = 0.0
    split_seed: Seed = 0
    target_labels: NonNegativeInt = 0
    target_labels_for: Literal["selection", "training"] = "selection"
    leave_one_out: bool = False
    train_on: Literal["sources", "target"] = "sources"


class Protocol(ProtocolSettings):
    """Divides the rows of a kind of data as its `ProtocolSettings` say."""

    holdout: float

    @classmethod
    def of(cls, settings: ProtocolSettings) -> Self:
        """Take the protocol from a kind of data."""
        return cls.model_validate({key: getattr(settings, key) for key in cls.model_fields})

    @field_validator("target_holdout")
    @classmethod
    def _fraction_or_split(cls, holdout: Any) -> Any:
        if isinstance(holdout, float) and not 0 <= holdout <= 1:
            problem = f"is {holdout:g}, but should be from 0 to 1, or the name of a split."
            raise SettingError("target_holdout", problem)
        return (split_named(holdout) or holdout) if isinstance(holdout, str) else holdout

    @model_validator(mode="after")
    def _refuse_contradictions(self) -> Self:
        if self.leave_one_out and (self.target_holdout != 1 or self.target_labels):
            problem = "is for domain generalisation. Set target_holdout: 1, and no target_labels."
            raise SettingError("leave_one_out", problem)
        if self.train_on == "target" and self.target_holdout in (0, 1):
            problem = "is target, which needs a target_holdout between 0 and 1, or a split."
            raise SettingError("train_on", problem)
        return self

    def hidden(self, name: str, domain: Domain, is_target: bool) -> Array:
        """Return a mask of the rows that training never sees. No label or feature is read."""
        rows, holdout = len(domain.y), self.target_holdout
        if isinstance(holdout, str):
            splits = np.full(rows, "") if domain.splits is None else domain.splits
            if is_target and holdout not in splits:
                own = [split for split in np.unique(splits).tolist() if split]
                hint = suggest(holdout, own) if own else "It has none. Give a fraction, as in 0.3."
                problem = f"is {holdout}, which is not a split of {name}. {hint}"
                raise SettingError("target_holdout", problem)
            return np.asarray(splits == holdout)
        if not (is_target and holdout):
            return np.zeros(rows, bool)
        order = generator(self.split_seed, "target holdout").permutation(rows)
        return order < round(holdout * rows)

    def divide(self, domains: Mapping[str, Domain], has_target: bool, seed: int) -> Division:
        """Divide the domains in use, of which any target is the last."""
        if not has_target:
            self._refuse_without_target()
            parts = [self._source(name, name, domains[name], seed, True) for name in domains]
            return Division(parts, None, _no_rows())
        *names, name = domains
        target = domains[name]
        hidden = self.hidden(name, target, is_target=True)
        seen = np.flatnonzero(~hidden)
        scored = np.flatnonzero(hidden) if self.target_holdout else seen
        self._check_sizes(name, len(seen), len(scored))
        if self.train_on == "target":
            labelled = self._source(f"{name} (labelled)", name, target, seed, hidden=hidden)
            return Division([labelled], Part(name, name, seen, test=scored), _no_rows())

        sources = [self._source(source, source, domains[source], seed) for source in names]
        if self.leave_one_out and len(sources) < 2:
            raise SettingError("leave_one_out", "needs two or more sources.")
        revealed = _no_rows()
        if self.target_labels:
            known = np.concatenate(
                [domains[s.origin].y[np.r_[s.train, s.validation]] for s in sources]
            )
            revealed = self._revealed(name, target, seen if len(seen) else scored, known, seed)
            scored = np.setdiff1d(scored, revealed)
            if not target.known[scored].any():
                raise SettingError("target_labels", f"leaves no row of {name} to score. Lower it.")
        if self.target_labels and self.target_labels_for == "training":
            sources, revealed = [*sources, Part(f"{name} (labelled)", name, revealed)], _no_rows()
        return Division(sources, Part(name, name, seen, test=scored), revealed)

    def scored_on(self) -> str:
        """Return a caption's sentence on the rows that are scored, unless it is the usual one."""
        holdout = self.target_holdout
        if holdout == 1:
            but = ", except for the revealed rows" * bool(self.target_labels)
            return f"Domain generalisation: training and selection see nothing of the target{but}."
        rows = f"split {holdout}" if isinstance(holdout, str) else f"held-out {100 * holdout:g}%"
        return f"Scored on the target's {rows}, which training never sees." if holdout else ""

    def labels_used(self, has_classes: bool) -> str:
        """Return a caption's sentence on the target labels that a run uses, if it uses any."""
        if self.train_on == "target":
            return "Trained on target labels, as an upper bound."
        rows = counted(self.target_labels, "labelled target row") + " a class" * has_classes
        used = f"Uses {rows} for {self.target_labels_for}, left out of the score."
        return used if self.target_labels else ""

    def _source(
        self,
        name: str,
        origin: str,
        domain: Domain,
        seed: int,
        is_scored: bool = False,
        hidden: Array | None = None,
    ) -> Part:
        hidden = self.hidden(origin, domain, is_target=False) if hidden is None else hidden
        usable = ~hidden & (domain.known | (is_scored and not domain.known.any()))
        order = generator(seed, f"holdout {origin.casefold()}").permutation(np.flatnonzero(usable))
        count = max(1, round(self.holdout * len(order)))
        if len(order) < _MIN_ROWS:
            key = "sources" if name == origin else "train_on"
            raise SettingError(key, f"uses {origin}, which has under {_MIN_ROWS} rows with labels.")
        if not is_scored:
            return Part(name, origin, order[count:], order[:count])
        if len(order) <= 2 * count:
            raise SettingError("holdout", f"leaves no row of {origin} for training. Lower it.")
        return Part(name, origin, order[2 * count :], order[:count], order[count : 2 * count])

    def _revealed(self, name: str, target: Domain, rows: Array, known: Array, seed: int) -> Array:
        """Draw from `rows` those to reveal. `known` holds the labels that training has."""
        rows = generator(seed, "target labels").permutation(rows[target.known[rows]])
        groups = {"": rows}
        if target.y.ndim == 1:
            labels = target.y[rows]
            shared = np.intersect1d(labels, known).tolist()
            groups = {f" of the class {c}": rows[labels == c] for c in shared} or {"": rows[:0]}
        for which, group in groups.items():
            if len(group) < self.target_labels:
                raise SettingError(
                    "target_labels",
                    f"is {self.target_labels}, but {name} has {counted(len(group), 'labelled row')}"
                    f"{which} to reveal. Lower it.",
                )
        return np.sort(np.concatenate([group[: self.target_labels] for group in groups.values()]))

    def _check_sizes(self, name: str, seen: int, scored: int) -> None:
        if not self.target_holdout and scored < _MIN_ROWS:
            raise SettingError("sources", f"uses {name}, which has under {_MIN_ROWS} rows.")
        if scored < _MIN_ROWS or (seen < _MIN_ROWS and self.target_holdout != 1):
            raise SettingError(
                "target_holdout",
                f"leaves {counted(seen, 'row')} of {name} for training and {scored:,} for the "
                f"score. Each needs {_MIN_ROWS} or more, unless it is 1.",
            )

    def _refuse_without_target(self) -> None:
        for key in ("train_on", "target_holdout", "target_labels"):
            if getattr(self, key) != type(self).model_fields[key].default:
                raise SettingError(key, "needs a target domain, and this data has none.")
