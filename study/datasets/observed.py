"""The base class for real data: it divides the rows, scales features and encodes labels."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from pydantic import model_validator

from study.core.data import (
    Array,
    Dataset,
    DataShape,
    Family,
    Latents,
    RowNorm,
    Rows,
    RowsOfTable,
    Scaling,
    Task,
)
from study.core.errors import SettingError
from study.core.settings import digest
from study.datasets.base import DomainKind
from study.datasets.division import Divider, Division
from study.datasets.domain import Domain, Files
from study.datasets.label_encoding import LabelEncoding
from study.datasets.protocol import Protocol, ProtocolSettings
from study.datasets.scaling import SCALES, Scale, fit_scaling
from study.datasets.shared_table import SharedTable

_Chosen = Sequence[tuple[str, Array]]
"""For each domain that a method sees, the domain that its rows are from and their positions."""


class ObservedKind(ProtocolSettings, DomainKind):
    """Real data: feature vectors with labels.

    By default, training sees the target's rows without their labels, and the same rows are scored.

    Attributes:
        row_norm: `l1` or `l2` divides each row by that norm before scaling. `none` leaves the rows
            as they are.
        scale: How features are standardised: `per_domain` with each domain's own mean and standard
            deviation, `pooled` with those of all domains together, `source` with those of the
            sources, or `none`. The default is `source` for a method that does not use the target,
            and with `target_holdout: 1`. Otherwise it is `per_domain`. One method may have its own.
    """

    row_norm: RowNorm = "none"
    scale: Scale = "per_domain"

    @model_validator(mode="before")
    @classmethod
    def _scale_by_sources_if_target_is_hidden(cls, values: Any) -> Any:
        if not isinstance(values, dict) or cls.model_fields["scale"].default == "none":
            return values
        holdout = values.get("target_holdout", cls.model_fields["target_holdout"].default)
        return {"scale": "source"} | values if holdout in (1, "1", "1.0") else values

    @model_validator(mode="after")
    def _check_protocol(self) -> Self:
        if Protocol.of(self).target_holdout == 1 and self.scale == "per_domain":
            problem = "is per_domain, which needs target rows, and all are held out. Use source."
            raise SettingError("scale", problem)
        return self

    @abstractmethod
    def raw(self, files: Files, name: str, seed: int) -> Domain:
        """Return one domain before scaling."""

    def used(self, files: Files, seed: int) -> dict[str, Domain]:
        """Return the domains in use before scaling: the sources, and then any target."""
        return {name: self.raw(files, name, seed) for name in self.in_use(files)}

    def prepared(self, files: Files, seed: int) -> tuple[dict[str, Domain], Scaling | None]:
        """Return the domains in use after imputation and scaling, and the fitted scaling.

        No step of this reads a label, and no held-out row is fitted.
        """
        if isinstance(files, SharedTable):
            return files.prepared(self.in_use(files))
        raw = self.used(files, seed)
        raw, scaling = self._fit_scaling(raw, self._divider(raw, files))
        return {
            name: replace(raw[name], x=scaling.apply(raw[name].x, i)) for i, name in enumerate(raw)
        }, scaling

    def build(self, files: Files, seed: int) -> Dataset:
        """Scale the domains, divide their rows as the protocol says, and encode the labels."""
        domains, scaling = self.prepared(files, seed)
        divider = self._divider(domains, files)
        division = divider.divide(seed)
        sources, target, revealed = division
        train, validation, test = (
            [(part.origin, getattr(part, split)) for part in division.parts]
            for split in ("train", "validation", "test")
        )
        count, last = len(sources), domains[test[-1][0]]
        encoding = self._encoding(domains, divider, division)

        def rows(chosen: _Chosen, labelled: _Chosen) -> Rows:
            y = encoding.apply(_labels(domains, labelled)) if labelled else None
            return _rows(files, domains, chosen, y)

        is_known = np.concatenate([domains[name].known[ids] for name, ids in test])
        shown = [*((name, revealed[:0]) for name, _ in test[:-1]), (test[-1][0], revealed)]
        names, positions = (
            last.rows or range(1, len(last.y) + 1),
            {n: i for i, n in enumerate(domains)},
        )
        return Dataset(
            family=self._family(encoding.task, target is not None, last.x.shape[1]),
            task=encoding.task,
            outputs=encoding.outputs,
            has_target=target is not None,
            train=rows(train, train[:count]),
            validation=rows(validation, validation[:count]),
            test=rows(test, test if is_known.any() else ()),
            latents=_latents(domains, test),
            classes=[str(label) for label in encoding.classes],
            domains=[part.name for part in division.parts],
            scaling=scaling and scaling.of_domains([positions[name] for name, _ in train]),
            columns=last.columns,
            target_rows=[names[i] for i in target.test] if target and not is_known.all() else (),
            unseen=[str(label) for label in encoding.unseen],
            label_scaling=encoding.scaling,
            held_out=bool(Protocol.of(self).target_holdout),
            revealed=rows(shown, shown) if len(revealed) else None,
            leave_one_out=self.leave_one_out,
            row_shape=self._row_shape(last),
            picture_shape=self._picture_shape(last),
            train_files=self._file_names(domains, train),
        )

    def identity(self, files: Files) -> dict[str, Any]:
        """Return what goes into run ids, with the rows of a split that is held out."""
        identity = super().identity(files)
        if isinstance(split := Protocol.of(self).target_holdout, str):
            used = self.used(files, 0).values()
            masks = (
                [False] * len(d.y) if d.splits is None else (d.splits == split).tolist()
                for d in used
            )
            identity["target_holdout"] = digest(list(masks))
        return identity

    def scaling_in_words(self) -> str:
        """Return how the features are standardised, for a caption."""
        return "" if "scale" in self.idle() else SCALES[self.scale]

    def rows_in_words(self, files: Files) -> str:
        """Return a caption's sentences on the rows that are trained on and scored."""
        return Protocol.of(self).scored_on()

    def idle(self) -> dict[str, str]:
        """Return the protocol's settings that the others leave without an effect."""
        protocol = Protocol.of(self)
        is_drawn = isinstance(protocol.target_holdout, float) and 0 < protocol.target_holdout < 1
        idle = {} if is_drawn else {"split_seed": "unless target_holdout is between 0 and 1"}
        if not protocol.target_labels:
            idle["target_labels_for"] = "while target_labels is 0"
        return idle

    def _task(self, source: Domain) -> Task:
        return "classes"

    def _family(self, task: Task, has_target: bool, features: int) -> Family:
        return "features"

    def _categories(self, domain: Domain) -> Mapping[str, list[str] | None]:
        """The columns of a table, if some of its features stand for categories."""
        return {}

    def _row_shape(self, domain: Domain) -> tuple[int, ...]:
        """The shape of a row in the files, if it is not flat there."""
        return ()

    def _picture_shape(self, domain: Domain) -> tuple[int, ...]:
        """The shape of a row if it can be drawn: a matrix, or one for each of 1 or 3 colours."""
        shape = self._row_shape(domain)
        is_picture = len(shape) == 2 or (len(shape) == 3 and {shape[0], shape[2]} & {1, 3})
        return shape if is_picture and math.prod(shape) == domain.x.shape[1] else ()

    def _file_names(self, domains: Mapping[str, Domain], chosen: _Chosen) -> Sequence[str]:
        """The names of these rows' image files, if the rows stand for any."""
        return ()

    def _divider(self, domains: Mapping[str, Domain], files: Files) -> Divider:
        protocol, has_target = Protocol.of(self), self.has_target(files)
        key = (protocol, has_target, *domains, *map(id, domains.values()))
        *_, last = domains.values()
        return last.once("divider", key, lambda: Divider(protocol, domains, has_target))

    def _shape(self, files: Files, seed: int) -> DataShape:
        """Return the shape that `build` would give, without scaling or joining any rows."""
        domains = self.used(files, seed)
        divider = self._divider(domains, files)
        division = divider.divide(seed)
        encoding, has_target = self._encoding(domains, divider, division), bool(division.target)
        known = self._known_features(domains, divider)
        features = next(iter(domains.values())).x.shape[1] if known is None else int(known.sum())
        return DataShape(
            self._family(encoding.task, has_target, features),
            encoding.task,
            features,
            encoding.outputs,
            has_target,
            train=tuple(len(part.train) for part in division.parts),
            validation=tuple(len(part.validation) for part in division.parts),
            test=tuple(len(part.test) for part in division.parts),
            held_out=bool(Protocol.of(self).target_holdout),
            has_latents=all(domains[part.origin].z is not None for part in division.parts),
            scaled_labels=encoding.scaling is not None,
            revealed=len(division.revealed),
            folds=len(division.sources) * self.leave_one_out,
            row_shape=self._row_shape(next(iter(domains.values()))),
        )

    def _encoding(
        self, domains: Mapping[str, Domain], divider: Divider, division: Division
    ) -> LabelEncoding:
        """Fit the encoding to the labels that training has."""
        origins = [part.origin for part in division.sources]
        if (task := self._task(first := domains[origins[0]])) != "classes":
            splits = ("train", "validation")
            fitted = [(p.origin, getattr(p, split)) for split in splits for p in division.sources]
            return LabelEncoding.of_values(task, _labels(domains, fitted))
        # Revealed rows add no class. Without a target, the scored rows count for every seed alike.
        known = set().union(*map(divider.classes, divider.sources or origins))
        target = division.target
        scored = set(domains[target.origin].y[target.test].tolist()) if target else set()
        return LabelEncoding.of_classes(known, scored, first.label_keys)

    def _fitted(self, domains: Mapping[str, Domain], divider: Divider) -> list[str]:
        """Return the domains to which the scaling, missing values and categories are fitted."""
        if self.train_on == "target" and divider.target:
            return [divider.target]
        without_target = self.scale in ("source", "none") or Protocol.of(self).target_holdout == 1
        return [name for name in domains if not (name == divider.target and without_target)]

    def _known_features(self, domains: Mapping[str, Domain], divider: Divider) -> Array | None:
        """Return a mask of the features, without the categories that no fitted row has.

        It is None if all features stay.
        """
        columns = self._categories(next(iter(domains.values())))
        names = list(domains) if self.train_on == "target" else self._fitted(domains, divider)
        if not any(columns.values()) or not (divider.hidden or len(names) < len(domains)):
            return None
        occurs = [domains[name].occurring(divider.unseen(name)) for name in names]
        widths = [1 if own is None else len(own) for own in columns.values()]
        is_numeric = np.repeat([own is None for own in columns.values()], widths)
        known = np.any([is_numeric, *occurs], axis=0)
        return None if known.all() else np.asarray(known)

    def _fit_scaling(
        self, domains: Mapping[str, Domain], divider: Divider
    ) -> tuple[dict[str, Domain], Scaling]:
        """Return the domains with their `_known_features`, and the scaling of each in order."""
        if (known := self._known_features(domains, divider)) is not None:
            columns, start = dict(self._categories(next(iter(domains.values())))), 0
            for name, own in columns.items():
                columns[name] = own and [
                    c for c, stays in zip(own, known[start:], strict=False) if stays
                ]
                start += 1 if own is None else len(own)
            domains = {n: replace(d, x=d.x[:, known], columns=columns) for n, d in domains.items()}
        divider.divide(0)  # This refuses a domain that has no row to fit.
        fitted = {name: i for i, name in enumerate(self._fitted(domains, divider))}
        seen = [(domains[name].x, divider.unseen(name)) for name in fitted]
        scaling = fit_scaling(seen, self.row_norm, self.scale)
        return dict(domains), scaling.of_domains([fitted.get(name, 0) for name in domains])


def _labels(domains: Mapping[str, Domain], chosen: _Chosen) -> Array:
    # A domain without labels may have another type, which would turn all labels into text.
    parts = [domains[name].y[ids] for name, ids in chosen]
    return np.concatenate([part for part in parts if len(part)] or parts[:1])


def _latents(domains: Mapping[str, Domain], chosen: _Chosen) -> Latents | None:
    parts = [z[ids] for name, ids in chosen if (z := domains[name].z) is not None]
    return Latents(np.concatenate(parts)) if len(parts) == len(chosen) else None


def _rows(files: Files, domains: Mapping[str, Domain], chosen: _Chosen, y: Array | None) -> Rows:
    """Join the chosen rows of each domain."""
    sizes = tuple(len(ids) for _, ids in chosen)
    last, last_ids = chosen[-1]
    if sum(sizes) == len(last_ids) and np.array_equal(last_ids, range(len(domains[last].y))):
        return Rows(domains[last].x, sizes, y)
    if isinstance(files, SharedTable):
        positions = np.concatenate([files.starts[name] + ids for name, ids in chosen])
        return RowsOfTable(files.x, positions, sizes, y)
    return Rows(np.concatenate([domains[name].x[ids] for name, ids in chosen]), sizes, y)
