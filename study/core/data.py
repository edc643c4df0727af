"""Data as the engine receives it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

Task = Literal["none", "classes", "regression", "binary"]
"""No labels, one class a row, several real labels a row, or several labels of 0 or 1."""

RowNorm = Literal["none", "l1", "l2"]

Family = Literal["domain_shift", "multitask", "features"]
"""What a method's defaults depend on."""


UNSEEN, UNKNOWN = -1, -2
"""The label of a target row whose class no source has, and of one that has no label."""


@dataclass(frozen=True)
class Rows:
    """Rows in the order of their domains: the sources, then the target.

    Attributes:
        x: (rows, features).
        sizes: The number of rows of each domain, which may be zero.
        y: (rows,) or (rows, tasks). In training rows it ends where the target's rows begin.
    """

    x: Array
    sizes: tuple[int, ...]
    y: Array | None = None

    @property
    def domain(self) -> Array:
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    def first(self, domains: int) -> "Rows":
        """The rows of the first `domains` domains, which must include all the labelled ones."""
        return Rows(self.x[: sum(self.sizes[:domains])], self.sizes[:domains], self.y)


@dataclass(frozen=True)
class Latents:
    """The true latents of the test rows, (rows, n). The last `n_s` change with the domain."""

    z: Array
    n_s: int = 0


@dataclass(frozen=True)
class Scaling:
    """x ↦ (x / ‖x‖ − shift) / spread, with `fill` for missing values. All (domains, features)."""

    row_norm: RowNorm
    fill: Array
    shift: Array
    spread: Array

    def apply(self, x: Array, domain: int) -> Array:
        x = unit_rows(x, self.row_norm)
        filled = np.where(np.isnan(x), self.fill[domain], x)
        return (filled - self.shift[domain]) / self.spread[domain]


def unit_rows(x: Array, row_norm: RowNorm) -> Array:
    if row_norm == "none":
        return x
    norms = np.linalg.norm(np.nan_to_num(x), int(row_norm[1]), axis=1, keepdims=True)
    return x / np.where(norms > 0, norms, 1)


@dataclass(frozen=True)
class FineTuning:
    """The images of rows whose x is a position in `paths`, and the backbone to train on them."""

    backbone: Any
    paths: Sequence[str]
    digests: Sequence[str]
    backbone_lr: float
    augment: str
    crop_scale: float
    mixed_precision: bool


@dataclass(frozen=True)
class DataShape:
    """What a method may know of its data before training. Different shapes split stacks."""

    family: Family
    task: Task
    features: int
    outputs: int
    has_target: bool
    train: tuple[int, ...]
    validation: tuple[int, ...]
    test: tuple[int, ...]
    finetune: bool = False

    @property
    def domains(self) -> int:
        return len(self.train)

    @property
    def sources(self) -> int:
        return self.domains - self.has_target


@dataclass(frozen=True)
class Dataset:
    """One run's data. Target labels and true latents are in `test` and `latents` alone.

    Attributes:
        classes: The name of each class.
        domains: The name of each domain.
        scaling: What was done to x as it was read.
        columns: What the kind needs to read a new file as it read the target's.
        target_rows: The names of the target's rows, where some of them need a predicted label.
    """

    family: Family
    task: Task
    outputs: int
    has_target: bool
    train: Rows
    validation: Rows
    test: Rows
    latents: Latents | None = None
    images: FineTuning | None = None
    classes: Sequence[str] = ()
    domains: Sequence[str] = ()
    scaling: Scaling | None = None
    columns: Mapping[str, list[str] | None] | None = None
    target_rows: Sequence[str | int] = ()

    def __post_init__(self) -> None:
        if self.has_target and self.validation.sizes[-1]:
            raise ValueError("Validation rows come from the sources alone.")
        labelled = sum(self.train.sizes[: self.shape.sources])
        if self.train.y is not None and len(self.train.y) != labelled:
            raise ValueError(f"Training labels must cover the {labelled} source rows and no more.")

    @cached_property
    def shape(self) -> DataShape:
        return DataShape(
            family=self.family,
            task=self.task,
            features=self.images.backbone.features if self.images else self.train.x.shape[1],
            outputs=self.outputs,
            has_target=self.has_target,
            train=self.train.sizes,
            validation=self.validation.sizes,
            test=self.test.sizes,
            finetune=self.images is not None,
        )
