"""What real data kinds share: labels, scaling, and holding out source rows."""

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

_LEAST_ROWS = 3
_MOST_CLASSES = 10_000


class ObservedKind(DomainKind):
    """Labelled feature vectors. The target's rows are trained on without labels, then scored."""

    row_norm: RowNorm = "none"
    scale: Scale = "per_domain"
    holdout: Annotated[float, Field(gt=0, le=0.5)] = 0.1

    @abstractmethod
    def raw(self, files: Files, name: str, seed: int) -> Domain:
        """One domain before scaling."""

    def prepared(self, files: Files, seed: int) -> tuple[dict[str, Domain], Scaling | None]:
        """The domains in use after imputation, `row_norm` and `scale`, which read no label."""
        raw = {name: self.raw(files, name, seed) for name in self.in_use(files)}
        scaling = fit_scaling([each.x for each in raw.values()], self.row_norm, self.scale)
        return {
            n: replace(raw[n], x=scaling.apply(raw[n].x, i)) for i, n in enumerate(raw)
        }, scaling

    def build(self, files: Files, seed: int) -> Dataset:
        domains, scaling = self.prepared(files, seed)
        *sources, (_, target) = domains.items()
        for name, domain in domains.items():
            if (len(domain.x) if domain is target else domain.known.sum()) < _LEAST_ROWS:
                raise SettingError("sources", f"uses {name}, which has under {_LEAST_ROWS} rows.")
        classes = _classes(np.concatenate([source.y[source.known] for _, source in sources]))

        kept, held = [], []
        for name, source in sources:
            random = generator(seed, f"holdout {name.casefold()}")
            order = random.permutation(np.flatnonzero(source.known))
            count = max(1, round(self.holdout * len(order)))
            y = _encode(source, classes)
            held.append(Domain(source.x[order[:count]], y[order[:count]]))
            kept.append(Domain(source.x[order[count:]], y[order[count:]]))
        labels = _encode(target, classes) if target.known.any() else None
        return Dataset(
            family="features",
            task="classes",
            outputs=len(classes),
            has_target=True,
            train=_rows(kept, target.x),
            validation=_rows(held, target.x[:0]),
            test=Rows(target.x, (0,) * len(kept) + (len(target.x),), labels),
            classes=[str(each) for each in classes],
            domains=list(domains),
            scaling=scaling,
            columns=target.columns,
            target_rows=() if target.known.all() else target.rows or range(1, len(target.x) + 1),
        )


class FileKind(ObservedKind):
    """Domains read from under `path`. One with no labels at all can only be a target."""

    path: Annotated[Path, Mark.LOCATION]
    target: str | None = EACH
    shifted_labels: Annotated[bool, Mark.LOCATION] = False

    def names(self, files: Files) -> list[str]:
        return list(files)

    def unlabelled(self, files: Files) -> list[str]:
        return [name for name, domain in files.items() if not domain.known.any()]

    def raw(self, files: Files, name: str, seed: int) -> Domain:
        return files[name]

    def cautions(self, files: Files) -> list[str]:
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
        found = {
            name: set(map(str, np.unique(files[name].y))) - {""} for name in self.in_use(files)
        }
        for (low, first), (high, second) in permutations(found.items(), 2):
            from_0, from_1 = ({str(i + start) for i in range(len(first))} for start in (0, 1))
            if len(first) > 1 and (first, second) == (from_0, from_1) and not self.shifted_labels:
                raise SettingError(
                    "path",
                    f"holds {low}, whose labels count from 0, and {high}, whose labels count from "
                    "1. Number them alike or, if each really lacks a class of the other, set "
                    "shifted_labels: true.",
                )


def _classes(labels: Array) -> list[Any]:
    """The distinct labels in order, with whole numbers written as text ordered by value."""
    classes = np.unique(labels).tolist()
    if not 2 <= len(classes) <= _MOST_CLASSES:
        problem = f"have {len(classes):,} distinct labels. Use 2 to {_MOST_CLASSES:,} classes."
        raise SettingError("sources", problem)
    are_numbers = all(str(each).removeprefix("-").isdecimal() for each in classes)
    return sorted(classes, key=int) if are_numbers else classes


def _encode(domain: Domain, classes: list[Any]) -> Array:
    positions = {label: i for i, label in enumerate(classes)} | {"": UNKNOWN}
    return np.array([positions.get(label, UNSEEN) for label in domain.y.tolist()])


def _rows(sources: list[Domain], target: Array) -> Rows:
    inputs = [*(source.x for source in sources), target]
    labels = np.concatenate([source.y for source in sources])
    return Rows(np.concatenate(inputs), tuple(map(len, inputs)), labels)
