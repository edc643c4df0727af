"""Defines the form in which a run's data reaches the training engine."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

Task = Literal["none", "classes", "regression", "binary"]
"""What each row is labelled with: nothing, one class, real values, or values of 0 or 1."""

RowNorm = Literal["none", "l1", "l2"]

Family = Literal["domain_shift", "multitask", "features"]
"""The broad type of the data, on which a method's default settings depend."""


UNSEEN, UNKNOWN = -1, -2
"""Special labels of target rows: `UNSEEN` for a class that no source has, `UNKNOWN` for none."""


@dataclass(frozen=True)
class Rows:
    """The rows of one split of the data, sorted by domain: first the sources, then the target.

    Attributes:
        x: The features, of shape (rows, features).
        sizes: The number of rows of each domain, which may be zero.
        y: The labels, of shape (rows,) or (rows, tasks). In the training split it covers the
            source rows only.
    """

    x: Array
    sizes: tuple[int, ...]
    y: Array | None = None

    @property
    def domain(self) -> Array:
        """The index of each row's domain, of shape (rows,)."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    def first(self, domains: int) -> "Rows":
        """Returns the rows of the first `domains` domains, which must include all labelled rows."""
        return Rows(self.x[: sum(self.sizes[:domains])], self.sizes[:domains], self.y)


@dataclass(frozen=True)
class Latents:
    """The true latent variables of the test rows, which only synthetic data has.

    Attributes:
        z: The latents, of shape (rows, latents).
        n_s: The number of latents that change with the domain. They are the last columns.
    """

    z: Array
    n_s: int = 0


@dataclass(frozen=True)
class Scaling:
    """The scaling of features, x ↦ (x / ‖x‖ − shift) / spread.

    Attributes:
        row_norm: The norm ‖x‖ that each row is divided by, if any.
        fill: What replaces missing values, of shape (domains, features).
        shift: What is subtracted, of shape (domains, features).
        spread: What the result is divided by, of shape (domains, features).
    """

    row_norm: RowNorm
    fill: Array
    shift: Array
    spread: Array

    def apply(self, x: Array, domain: int) -> Array:
        """Scales `x`, of shape (rows, features), with the statistics of one domain."""
        x = unit_rows(x, self.row_norm)
        filled = np.where(np.isnan(x), self.fill[domain], x)
        return (filled - self.shift[domain]) / self.spread[domain]


def unit_rows(x: Array, row_norm: RowNorm) -> Array:
    """Divides each row by its norm. Missing values count as zero in the norm."""
    if row_norm == "none":
        return x
    norms = np.linalg.norm(np.nan_to_num(x), int(row_norm[1]), axis=1, keepdims=True)
    return x / np.where(norms > 0, norms, 1)


@dataclass(frozen=True)
class FineTuning:
    """A backbone to fine-tune, and its images. Each row's `x` is then an index into `paths`."""

    backbone: Any
    paths: Sequence[str]
    digests: Sequence[str]
    backbone_lr: float
    augment: str
    crop_scale: float
    mixed_precision: bool


@dataclass(frozen=True)
class DataShape:
    """What a method may know about its data before training. Runs in a stack share one shape.

    Attributes:
        family: The broad type of the data.
        task: The type of the labels.
        features: The number of features in a row.
        outputs: The number of classes, or of tasks.
        has_target: Whether the last domain is a target, whose labels are hidden from training.
        train: The number of training rows in each domain.
        validation: The number of validation rows in each domain.
        test: The number of test rows in each domain.
        finetune: Whether the features come from an image backbone that is being trained.
    """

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
        """The number of domains, including the target."""
        return len(self.train)

    @property
    def sources(self) -> int:
        """The number of source domains."""
        return self.domains - self.has_target


@dataclass(frozen=True)
class Dataset:
    """The data of one run. Target labels are only in `test`, and true latents only in `latents`.

    Attributes:
        classes: The name of each class.
        domains: The name of each domain.
        scaling: The scaling that was applied to the features.
        columns: What the data kind needs to read a new file in the same way as the target's.
        target_rows: The names of the target's rows, if some of them need a predicted label.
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
            raise ValueError(
                "Validation rows must come from the sources, and none from the target."
            )
        labelled = sum(self.train.sizes[: self.shape.sources])
        if self.train.y is not None and len(self.train.y) != labelled:
            raise ValueError(f"Training labels must cover the {labelled} source rows and no more.")

    @cached_property
    def shape(self) -> DataShape:
        """The sizes of this data, without its values."""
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
