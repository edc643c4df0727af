"""What real data kinds share: scaling, and holding out source rows."""

from abc import abstractmethod
from typing import Annotated, Literal

import numpy as np
from pydantic import Field
from sklearn.preprocessing import StandardScaler, normalize

from study.core.data import Array, Dataset, Rows
from study.core.errors import SettingError
from study.core.seeds import generator
from study.datasets.base import Domain, DomainKind, Files

_LEAST_ROWS = 3


class ObservedKind(DomainKind):
    """Labelled feature vectors. The target's rows are trained on without labels, then scored."""

    row_norm: Literal["none", "l1", "l2"] = "none"
    scale: Literal["none", "pooled", "per_domain"] = "per_domain"
    holdout: Annotated[float, Field(gt=0, le=0.5)] = 0.1

    @abstractmethod
    def domain(self, files: Files, name: str, seed: int) -> Domain:
        """One domain before scaling."""

    def prepared(self, files: Files, seed: int) -> dict[str, Domain]:
        """The domains in use after `row_norm` and `scale`, neither of which reads a label."""
        raw = {name: self.domain(files, name, seed) for name in self.in_use(files)}
        inputs = [domain.x for domain in raw.values()]
        if self.row_norm != "none":
            inputs = [normalize(x, self.row_norm) for x in inputs]
        if self.scale == "per_domain":
            inputs = [StandardScaler().fit_transform(x) for x in inputs]
        elif self.scale == "pooled":
            scaler = StandardScaler().fit(np.concatenate(inputs))
            inputs = [scaler.transform(x) for x in inputs]
        return {name: Domain(x, raw[name].y) for name, x in zip(raw, inputs, strict=True)}

    def build(self, files: Files, seed: int) -> Dataset:
        domains = self.prepared(files, seed)
        for name, domain in domains.items():
            if len(domain.x) < _LEAST_ROWS:
                raise SettingError("sources", f"uses {name}, which has under {_LEAST_ROWS} rows.")
        *sources, target = domains.values()
        classes = np.unique(np.concatenate([source.y for source in sources]))
        if len(classes) < 2:
            raise SettingError("sources", "have one class among them. Use two or more.")

        kept, held = [], []
        for name, source in zip(domains, sources, strict=False):
            order = generator(seed, f"holdout {name}").permutation(len(source.x))
            count = max(1, round(self.holdout * len(order)))
            y = _encode(source.y, classes)
            held.append(Domain(source.x[order[:count]], y[order[:count]]))
            kept.append(Domain(source.x[order[count:]], y[order[count:]]))
        return Dataset(
            family="features",
            task="classes",
            outputs=len(classes),
            has_target=True,
            train=_rows(kept, target.x),
            validation=_rows(held, target.x[:0]),
            test=Rows(target.x, (0,) * len(kept) + (len(target.x),), _encode(target.y, classes)),
        )


def _encode(labels: Array, classes: Array) -> Array:
    """Positions in `classes`. A label that no source has becomes −1, which no prediction equals."""
    return np.where(np.isin(labels, classes), np.searchsorted(classes, labels), -1)


def _rows(sources: list[Domain], target: Array) -> Rows:
    inputs = [*(source.x for source in sources), target]
    labels = np.concatenate([source.y for source in sources])
    return Rows(np.concatenate(inputs), tuple(map(len, inputs)), labels)
