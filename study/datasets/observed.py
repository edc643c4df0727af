"""The base class for real data: it scales features, divides the rows and encodes labels."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from pydantic import model_validator

from study.core.data import Array, Dataset, Latents, RowNorm, Rows, RowsOfTable, Scaling, Task
from study.core.errors import SettingError
from study.core.settings import digest
from study.datasets.base import DomainKind
from study.datasets.domain import Domain, Files
from study.datasets.encoding import LabelEncoding
from study.datasets.protocol import Protocol, ProtocolSettings
from study.datasets.scaling import Scale, fit_scaling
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
            sources, or `none`. With `target_holdout: 1` the default is `source`.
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

    def prepared(self, files: Files, seed: int) -> tuple[dict[str, Domain], Scaling | None]:
        """Return the domains in use after imputation and scaling, and the fitted scaling.

        No step of this reads a label, and no held-out row is fitted.
        """
        if isinstance(files, SharedTable):
            return files.prepared(self.in_use(files))
        raw = {name: self.raw(files, name, seed) for name in self.in_use(files)}
        scaling = self._fit_scaling(raw, files)
        return {
            name: replace(raw[name], x=scaling.apply(raw[name].x, i)) for i, name in enumerate(raw)
        }, scaling

    def build(self, files: Files, seed: int) -> Dataset:
        """Scale the domains, divide their rows as the protocol says, and encode the labels."""
        domains, scaling = self.prepared(files, seed)
        protocol = Protocol.of(self)
        sources, target, revealed = protocol.divide(domains, self.has_target(files), seed)
        parts = [*sources, target] if target else sources
        train, validation, test = (
            [(part.origin, getattr(part, split)) for part in parts]
            for split in ("train", "validation", "test")
        )
        count, last = len(sources), domains[parts[-1].origin]
        task, fitted = self._task(domains[sources[0].origin]), train[:count] + validation[:count]
        # Otherwise the number of classes would depend on the rows that the seed holds out.
        fitted += test if task == "classes" and not target else []
        encoding = LabelEncoding.fit(task, _labels(domains, fitted), _labels(domains, test))

        def rows(chosen: _Chosen, labelled: _Chosen) -> Rows:
            y = encoding.apply(_labels(domains, labelled)) if labelled else None
            return _rows(files, domains, chosen, y)

        is_known = np.concatenate([domains[name].known[ids] for name, ids in test])
        shown = [*((name, revealed[:0]) for name, _ in test[:-1]), (test[-1][0], revealed)]
        names = last.rows or range(1, len(last.y) + 1)
        return Dataset(
            family="features",
            task=encoding.task,
            outputs=encoding.outputs,
            has_target=target is not None,
            train=rows(train, train[:count]),
            validation=rows(validation, validation[:count]),
            test=rows(test, test if is_known.any() else ()),
            latents=_latents(domains, test),
            classes=[str(label) for label in encoding.classes],
            domains=[part.name for part in parts],
            scaling=scaling and scaling.of_domains([list(domains).index(n) for n, _ in train]),
            columns=last.columns,
            target_rows=[names[i] for i in target.test] if target and not is_known.all() else (),
            unseen=[str(label) for label in encoding.unseen],
            label_scaling=encoding.scaling,
            held_out=bool(protocol.target_holdout),
            revealed=rows(shown, shown) if len(revealed) else None,
            leave_one_out=protocol.leave_one_out,
        )

    def identity(self, files: Files) -> dict[str, Any]:
        """Return what goes into run ids, with the rows of a split that is held out."""
        identity = super().identity(files)
        if isinstance(Protocol.of(self).target_holdout, str):
            raw = {name: self.raw(files, name, 0) for name in self.in_use(files)}
            hidden = [mask.tolist() for mask in self._hidden(raw, files).values()]
            identity["target_holdout"] = digest(hidden)
        return identity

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

    def _hidden(self, domains: Mapping[str, Domain], files: Files) -> dict[str, Array]:
        """For each of these domains, a mask of the rows that are kept from training."""
        protocol, target = Protocol.of(self), self._target(files)
        return {name: protocol.hidden(name, domains[name], name == target) for name in domains}

    def _target(self, files: Files) -> str | None:
        return self.in_use(files)[-1] if self.has_target(files) else None

    def _fit_scaling(self, domains: Mapping[str, Domain], files: Files) -> Scaling:
        """Fit the scaling of these domains, in their order, to the rows that training sees."""
        hidden, target = self._hidden(domains, files), self._target(files)
        fitted = [name for name in domains if not (name == target and self.scale == "source")]
        if target and Protocol.of(self).train_on == "target":
            fitted = [target]
        # A domain without such rows is refused when the rows are divided.
        fitted = [name for name in fitted if not hidden[name].all()] or fitted
        seen = [
            domains[name].x[~hidden[name]] if hidden[name].any() else domains[name].x
            for name in fitted
        ]
        order = [fitted.index(name) if name in fitted else 0 for name in domains]
        return fit_scaling(seen, self.row_norm, self.scale).of_domains(order)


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
