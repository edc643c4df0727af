"""Turns the labels of real data into what a model is trained on. It is fitted on sources alone."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from study.core.data import UNKNOWN, Array, LabelScaling, Task
from study.core.errors import SettingError

_MAX_CLASSES = 10_000


@dataclass(frozen=True)
class LabelEncoding:
    """Numbers the classes, or standardises the values of a regression.

    Attributes:
        outputs: The number of classes, or of tasks.
        classes: The sources' classes, in order.
        unseen: The target's other classes. They are numbered after those.
    """

    task: Task
    outputs: int = 0
    classes: tuple[Any, ...] = ()
    unseen: tuple[Any, ...] = ()
    scaling: LabelScaling | None = None

    @classmethod
    def of_classes(
        cls, known: set[Any], scored: set[Any], keys: Mapping[str, str]
    ) -> "LabelEncoding":
        """Number the sources' classes, and then the other scored ones, in the order of `keys`."""
        if not 2 <= len(known) <= _MAX_CLASSES:
            problem = f"have {len(known):,} distinct labels. Use 2 to {_MAX_CLASSES:,} classes."
            raise SettingError("sources", problem)
        classes, unseen = (
            sorted(labels, key=lambda label: keys.get(label, label))
            for labels in (known, scored - known - {""})
        )
        if all(str(keys.get(label, label)).removeprefix("-").isdecimal() for label in classes):
            classes.sort(key=lambda label: int(keys.get(label, label)))
        return cls("classes", len(classes), tuple(classes), tuple(unseen))

    @classmethod
    def of_values(cls, task: Task, sources: Array) -> "LabelEncoding":
        """Fit it to the sources' labels (rows, tasks), for any other task."""
        if task == "none":
            return cls(task)
        if task == "binary":
            return cls(task, sources.shape[1])
        if (is_constant := np.ptp(sources, axis=0) == 0).any():
            value = sources[0, is_constant.argmax()]
            problem = f"have the label {value:g} in every row, which leaves nothing to predict."
            raise SettingError("sources", problem)
        return cls(task, sources.shape[1], scaling=LabelScaling(sources.mean(0), sources.std(0)))

    def apply(self, y: Array) -> Array | None:
        """Return class numbers (rows,), or values (rows, tasks), or None without a task."""
        if self.task == "classes":
            numbers = {label: i for i, label in enumerate(self.classes + self.unseen)}
            return np.array([numbers.get(label, UNKNOWN) for label in y.tolist()], np.int64)
        if self.scaling:
            return np.asarray((y - self.scaling.shift) / self.scaling.spread)
        return None if self.task == "none" else y
