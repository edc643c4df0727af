"""Defines the form in which a run's data reaches the training engine."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

Task = Literal["none", "classes", "regression", "binary"]
"""What each row is labelled with: nothing, one class, real values, or values of 0 or 1."""

RowNorm = Literal["none", "l1", "l2"]

PixelRange = tuple[float, float]
"""The values that become black and white, in images of more than 8 bits."""

Family = Literal["domain_shift", "multitask", "features"]
"""The broad type of the data, on which a method's default settings depend."""

SHARED_VALUES = 2**24
"""Data from files with more values than this is shared by all runs, and not copied for each."""

ONLY_STATISTICS = "statistics"
"""The value of `finetune` that trains no block, and only adapts the backbone's batch norms."""

UNSEEN, UNKNOWN = -1, -2
"""Special labels of target rows: `UNKNOWN` for none, and `UNSEEN` for a class that no source has.

Several such classes are told apart by numbering them after the sources' classes instead.
"""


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

    @property
    def features(self) -> int:
        """The number of features in a row."""
        return int(self.x.shape[1])

    def first(self, domains: int) -> "Rows":
        """Returns the rows of the first `domains` domains, which must include all labelled rows."""
        return Rows(self.x[: sum(self.sizes[:domains])], self.sizes[:domains], self.y)

    def take(self, ids: Array, sizes: tuple[int, ...], y: Array | None) -> "Rows":
        """Returns the rows at `ids`, divided into domains of these sizes and with these labels."""
        return Rows(self.x[ids], sizes, y)


class RowsOfTable(Rows):
    """Rows that are given by their `positions` in a large `table`, which many runs share.

    Training reads the table itself. Using `x` makes a copy of the rows.
    """

    table: Array
    positions: Array

    def __init__(
        self, table: Array, positions: Array, sizes: tuple[int, ...], y: Array | None
    ) -> None:
        vars(self).update(table=table, positions=positions, sizes=sizes, y=y)

    @cached_property
    def x(self) -> Array:
        """The features, of shape (rows, features)."""
        return self.table[self.positions]

    @property
    def features(self) -> int:
        """The number of features in a row."""
        return int(self.table.shape[1])

    def first(self, domains: int) -> Rows:
        """Returns the rows of the first `domains` domains, which must include all labelled rows."""
        sizes = self.sizes[:domains]
        return RowsOfTable(self.table, self.positions[: sum(sizes)], sizes, self.y)

    def take(self, ids: Array, sizes: tuple[int, ...], y: Array | None) -> Rows:
        """Returns the rows at `ids`, divided into domains of these sizes and with these labels."""
        return RowsOfTable(self.table, self.positions[ids], sizes, y)


@dataclass(frozen=True)
class Latents:
    """The true latent variables of the test rows, for data whose latents are known.

    Attributes:
        z: The latents, of shape (rows, latents). They may end before the target's test rows do.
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

    def undo(self, x: Array, domain: int | Array) -> Array:
        """Returns scaled rows in the data's own units. A row's norm cannot be restored."""
        return x * self.spread[domain] + self.shift[domain]

    def of_domains(self, order: list[int]) -> "Scaling":
        """Returns the scaling of the domains at these positions."""
        return Scaling(self.row_norm, self.fill[order], self.shift[order], self.spread[order])


@dataclass(frozen=True)
class LabelScaling:
    """The standardisation of regression labels, y ↦ (y − shift) / spread. Both are (tasks,)."""

    shift: Array
    spread: Array

    def undo(self, y: Array) -> Array:
        """Returns standardised labels or predictions (rows, tasks) in the data's own units."""
        return y * self.spread + self.shift


def feature_names(columns: Mapping[str, list[str] | None] | None, count: int) -> list[str]:
    """Names the features after a table's columns and their categories, or else numbers them."""
    names = [
        name if category is None else f"{name}={category}"
        for name, categories in (columns or {}).items()
        for category in ([None] if categories is None else categories)
    ]
    return names if len(names) == count else [str(i + 1) for i in range(count)]


def unit_rows(x: Array, row_norm: RowNorm) -> Array:
    """Divides each row by its norm. Missing values count as zero in the norm."""
    if row_norm == "none":
        return x
    norms = np.linalg.norm(np.nan_to_num(x), int(row_norm[1]), axis=1, keepdims=True)
    return x / np.where(norms > 0, norms, 1)


@dataclass(frozen=True)
class FineTuning:
    """A backbone to fine-tune, and its images. Each row's `x` is then an index into `paths`.

    Attributes:
        first_block: The first block that is trained, or "" if all are.
        views: With a `first_block`, the number of fixed versions of each image.
    """

    backbone: Any
    paths: Sequence[str]
    digests: Sequence[str]
    backbone_lr: float
    augment: str
    crop_scale: float
    mixed_precision: bool
    pixel_range: PixelRange | None = None
    first_block: str = ""
    views: int = 1

    @cached_property
    def frozen_blocks(self) -> str:
        """A hash of all that the runs of a stack must share, or "" if no block is frozen."""
        if not self.first_block:
            return ""
        settings = [
            getattr(self, f.name) for f in fields(self) if f.name not in ("backbone", "paths")
        ]
        shared = repr([self.backbone.fingerprint, self.backbone.size, *settings])
        return hashlib.sha256(shared.encode()).hexdigest()[:16]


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
        held_out: Whether the target's test rows are kept from training and from selection.
        has_latents: Whether the true latents are known, for scoring.
        scaled_labels: Whether the regression labels have been standardised.
        revealed: The number of target rows whose labels selection may read.
        folds: The number of sources that are each left out once, for selection.
        row_shape: The shape that a row has in the data's arrays, before it is made flat.
        frozen_blocks: If only a backbone's later blocks are trained, a hash of how that is done.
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
    held_out: bool = False
    has_latents: bool = False
    scaled_labels: bool = False
    revealed: int = 0
    folds: int = 0
    row_shape: tuple[int, ...] = ()
    frozen_blocks: str = ""

    def __post_init__(self) -> None:
        if math.prod(self.row_shape or [0]) != self.features:
            object.__setattr__(self, "row_shape", (self.features,))

    @property
    def domains(self) -> int:
        """The number of domains, including the target."""
        return len(self.train)

    @property
    def sources(self) -> int:
        """The number of source domains."""
        return self.domains - self.has_target

    @property
    def hides_target(self) -> bool:
        """Whether there is a target of which training sees no row: domain generalisation."""
        return self.has_target and not self.train[-1]


@dataclass(frozen=True)
class Dataset:
    """The data of one run. Target labels are only in `test`, and true latents only in `latents`.

    Attributes:
        classes: The name of each class.
        domains: The name of each domain.
        scaling: The scaling that was applied to the features.
        columns: What the data kind needs to read a new file in the same way as the target's.
        target_rows: The names of the target's rows, if some of them need a predicted label.
        unseen: The names of the target's classes that no source has. They follow `classes`.
        label_scaling: The standardisation that was applied to all regression labels.
        held_out: Whether the target's test rows are kept from training and from selection.
        revealed: Target rows whose labels selection may read. They are not in `test`.
        leave_one_out: Whether to train without each source too, and score on that source.
        row_shape: The shape that a row had before it was made flat, if it was not flat.
        picture_shape: If a row is an image's pixels, its height and width, with any colours before
            or after them.
        train_files: If the rows stand for image files, the name of each training row's.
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
    unseen: Sequence[str] = ()
    label_scaling: LabelScaling | None = None
    held_out: bool = False
    revealed: Rows | None = None
    leave_one_out: bool = False
    row_shape: tuple[int, ...] = ()
    picture_shape: tuple[int, ...] = ()
    train_files: Sequence[str] = ()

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
            features=self.images.backbone.features if self.images else self.train.features,
            outputs=self.outputs,
            has_target=self.has_target,
            train=self.train.sizes,
            validation=self.validation.sizes,
            test=self.test.sizes,
            finetune=self.images is not None,
            held_out=self.held_out,
            has_latents=self.latents is not None,
            scaled_labels=self.label_scaling is not None,
            revealed=sum(self.revealed.sizes) if self.revealed else 0,
            folds=(len(self.train.sizes) - self.has_target) * self.leave_one_out,
            row_shape=self.row_shape,
            frozen_blocks=self.images.frozen_blocks if self.images else "",
        )

    @cached_property
    def seen_target(self) -> Rows:
        """The target's training rows, which have no labels."""
        *sources, rows = self.train.sizes
        ids = sum(sources) + np.arange(rows)
        return self.train.take(ids, (*(0 for _ in sources), rows), None)
