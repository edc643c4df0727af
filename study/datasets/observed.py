"""The base classes for real data: they encode labels, scale features and hold out rows."""

from abc import abstractmethod
from collections import Counter
from dataclasses import replace
from itertools import permutations
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from study.core.data import UNKNOWN, UNSEEN, Array, Dataset, RowNorm, Rows, Scaling
from study.core.errors import SettingError
from study.core.seeds import generator
from study.core.settings import Mark
from study.datasets.base import EACH, DomainKind
from study.datasets.domain import Domain, Files
from study.datasets.scaling import Scale, fit_scaling

_MIN_ROWS = 3
_MAX_CLASSES = 10_000


class ObservedKind(DomainKind):
    """Real data: feature vectors with class labels, whose true latents are unknown.

    Training sees the target's rows without their labels, and the same rows are then scored.

    Attributes:
        row_norm: `l1` or `l2` divides each row by that norm before scaling. `none` leaves the rows
            as they are.
        scale: How features are standardised: `per_domain` with each domain's own mean and standard
            deviation, `pooled` with those of all domains together, or `none`.
        holdout: The fraction of each source's rows that is held out for validation and model
            selection.
    """

    row_norm: RowNorm = "none"
    scale: Scale = "per_domain"
    holdout: Annotated[float, Field(gt=0, le=0.5)] = 0.1

    @abstractmethod
    def raw(self, files: Files, name: str, seed: int) -> Domain:
        """Return one domain before scaling."""

    def prepared(self, files: Files, seed: int) -> tuple[dict[str, Domain], Scaling | None]:
        """Return the domains in use after imputation and scaling, and the fitted scaling.

        No step of this reads a label.
        """
        raw = {name: self.raw(files, name, seed) for name in self.in_use(files)}
        scaling = fit_scaling([domain.x for domain in raw.values()], self.row_norm, self.scale)
        return {
            name: replace(raw[name], x=scaling.apply(raw[name].x, i)) for i, name in enumerate(raw)
        }, scaling

    def build(self, files: Files, seed: int) -> Dataset:
        """Scale the domains, encode the labels, and split each source for validation."""
        domains, scaling = self.prepared(files, seed)
        *sources, (_, target) = domains.items()
        for name, domain in domains.items():
            if (len(domain.x) if domain is target else domain.known.sum()) < _MIN_ROWS:
                raise SettingError("sources", f"uses {name}, which has under {_MIN_ROWS} rows.")
        classes = _distinct_classes(
            np.concatenate([source.y[source.known] for _, source in sources])
        )

        train, validation = [], []
        for name, source in sources:
            random = generator(seed, f"holdout {name.casefold()}")
            order = random.permutation(np.flatnonzero(source.known))
            count = max(1, round(self.holdout * len(order)))
            y = _class_indices(source, classes)
            validation.append(Domain(source.x[order[:count]], y[order[:count]]))
            train.append(Domain(source.x[order[count:]], y[order[count:]]))
        labels = _class_indices(target, classes) if target.known.any() else None
        return Dataset(
            family="features",
            task="classes",
            outputs=len(classes),
            has_target=True,
            train=_join_domains(train, target.x),
            validation=_join_domains(validation, target.x[:0]),
            test=Rows(target.x, (0,) * len(train) + (len(target.x),), labels),
            classes=[str(label) for label in classes],
            domains=list(domains),
            scaling=scaling,
            columns=target.columns,
            target_rows=() if target.known.all() else target.rows or range(1, len(target.x) + 1),
        )


class FileKind(ObservedKind):
    """Real data that is read from files. A domain without any labels can only be a target.

    Attributes:
        path: The file or folder that holds the data.
        target: The target domain, given by its name or by a word that only its name contains, in
            any letter case. The default, `each`, makes every domain the target in turn. If some
            domains have no labels, `each` means only those.
        shifted_labels: Set this to accept one domain whose labels start at 0 and another whose
            labels start at 1. Otherwise that is reported as a likely mistake.
    """

    path: Annotated[Path, Mark.LOCATION]
    target: str | None = EACH
    shifted_labels: Annotated[bool, Mark.LOCATION] = False

    def names(self, files: Files) -> list[str]:
        """Return the names of the domains, in the order in which they were read."""
        return list(files)

    def unlabelled(self, files: Files) -> list[str]:
        """Return the domains in which no row has a label."""
        return [name for name, domain in files.items() if not domain.known.any()]

    def raw(self, files: Files, name: str, seed: int) -> Domain:
        """Return one domain as it was read."""
        return files[name]

    def cautions(self, files: Files) -> list[str]:
        """Warn about missing labels and likely typos. Raise if the labels look shifted by one."""
        self._refuse_shifted_labels(files)
        labels = Counter(y for name in self.in_use(files) for y in files[name].y.tolist())
        rare = [repr(label) for label, count in labels.items() if count == 1 and label != ""]
        typos = [f"data: just one row has the label {', '.join(rare[:5])}. Is it mistyped?"]
        return typos * bool(rare) + [
            f"data: {missing:,} rows of {name} have no label. They are left out where it is a "
            "source, and not scored where it is the target."
            for name in self.in_use(files)
            if 0 < (missing := (~files[name].known).sum()) < len(files[name].y)
        ]

    def _refuse_shifted_labels(self, files: Files) -> None:
        label_sets = {
            name: set(map(str, np.unique(files[name].y))) - {""} for name in self.in_use(files)
        }
        for (low, first), (high, second) in permutations(label_sets.items(), 2):
            from_0, from_1 = ({str(i + start) for i in range(len(first))} for start in (0, 1))
            if len(first) > 1 and (first, second) == (from_0, from_1) and not self.shifted_labels:
                raise SettingError(
                    "path",
                    f"holds {low}, whose labels count from 0, and {high}, whose labels count from "
                    "1. Number them alike or, if each really lacks a class of the other, set "
                    "shifted_labels: true.",
                )


def _distinct_classes(labels: Array) -> list[Any]:
    """Return the sorted distinct labels. Whole numbers written as text sort by value."""
    classes = np.unique(labels).tolist()
    if not 2 <= len(classes) <= _MAX_CLASSES:
        problem = f"have {len(classes):,} distinct labels. Use 2 to {_MAX_CLASSES:,} classes."
        raise SettingError("sources", problem)
    are_numbers = all(str(label).removeprefix("-").isdecimal() for label in classes)
    return sorted(classes, key=int) if are_numbers else classes


def _class_indices(domain: Domain, classes: list[Any]) -> Array:
    positions = {label: i for i, label in enumerate(classes)} | {"": UNKNOWN}
    return np.array([positions.get(label, UNSEEN) for label in domain.y.tolist()])


def _join_domains(sources: list[Domain], target: Array) -> Rows:
    inputs = [*(source.x for source in sources), target]
    labels = np.concatenate([source.y for source in sources])
    return Rows(np.concatenate(inputs), tuple(map(len, inputs)), labels)
